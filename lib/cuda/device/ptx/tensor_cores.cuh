// Tensor core instructions, with 16-bit operands and float32 sums.
#pragma once

#include "cuda/device/ptx/arithmetic.cuh"

namespace haste::cuda {

// sums += a (16 x 16) * b (16 x 8).
template <class Half>
HASTE_INLINE void mma(float (&sums)[4], uint4 a, uint2 b) {
#define HASTE_MMA(type)                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<Half, Float16>) {
    HASTE_MMA("f16");
  } else {
    HASTE_MMA("bf16");
  }
#undef HASTE_MMA
}

// Four 8 x 8 matrices from shared memory. Each run of eight lanes gives the rows of one.
HASTE_INLINE uint4 load_matrices(uint32_t row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(row));
  return v;
}

// The sums of wgmma: four for each band of eight columns. Bands that it leaves alone take no
// registers.
using Bands = float[16][4];

// Starts sums += a (64 x 16) * b (16 x kRows) on Hopper, for the four warps of a warpgroup. `a` and
// `b` describe matrices in shared memory.
template <class Half, int kRows>
HASTE_INLINE void wgmma(Bands& sums, uint64_t a, uint64_t b) {
#define HASTE_BAND(n) "+f"(sums[n][0]), "+f"(sums[n][1]), "+f"(sums[n][2]), "+f"(sums[n][3])
#define HASTE_BANDS(n) HASTE_BAND(n), HASTE_BAND(n + 1), HASTE_BAND(n + 2), HASTE_BAND(n + 3)
#define HASTE_SUMS_8 "%0,%1,%2,%3"
#define HASTE_SUMS_16 HASTE_SUMS_8 ",%4,%5,%6,%7"
#define HASTE_SUMS_24 HASTE_SUMS_16 ",%8,%9,%10,%11"
#define HASTE_SUMS_32 HASTE_SUMS_24 ",%12,%13,%14,%15"
#define HASTE_SUMS_40 HASTE_SUMS_32 ",%16,%17,%18,%19"
#define HASTE_SUMS_48 HASTE_SUMS_40 ",%20,%21,%22,%23"
#define HASTE_SUMS_56 HASTE_SUMS_48 ",%24,%25,%26,%27"
#define HASTE_SUMS_64 HASTE_SUMS_56 ",%28,%29,%30,%31"
#define HASTE_SUMS_72 HASTE_SUMS_64 ",%32,%33,%34,%35"
#define HASTE_SUMS_80 HASTE_SUMS_72 ",%36,%37,%38,%39"
#define HASTE_SUMS_88 HASTE_SUMS_80 ",%40,%41,%42,%43"
#define HASTE_SUMS_96 HASTE_SUMS_88 ",%44,%45,%46,%47"
#define HASTE_SUMS_104 HASTE_SUMS_96 ",%48,%49,%50,%51"
#define HASTE_SUMS_112 HASTE_SUMS_104 ",%52,%53,%54,%55"
#define HASTE_SUMS_120 HASTE_SUMS_112 ",%56,%57,%58,%59"
#define HASTE_SUMS_128 HASTE_SUMS_120 ",%60,%61,%62,%63"
#define HASTE_WGMMA(rows, Type, name)                                             \
  if constexpr (kRows == rows && std::is_same_v<Half, Type>)                      \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32." name "." name \
               " {" HASTE_SUMS_##rows "}, %64, %65, 1, 1, 1, 0, 0;"               \
               : HASTE_BANDS(0), HASTE_BANDS(4), HASTE_BANDS(8), HASTE_BANDS(12)  \
               : "l"(a), "l"(b))
#define HASTE_BOTH_TYPES(rows)       \
  HASTE_WGMMA(rows, Float16, "f16"); \
  HASTE_WGMMA(rows, BFloat16, "bf16")
  HASTE_BOTH_TYPES(8);
  HASTE_BOTH_TYPES(16);
  HASTE_BOTH_TYPES(24);
  HASTE_BOTH_TYPES(32);
  HASTE_BOTH_TYPES(40);
  HASTE_BOTH_TYPES(48);
  HASTE_BOTH_TYPES(56);
  HASTE_BOTH_TYPES(64);
  HASTE_BOTH_TYPES(72);
  HASTE_BOTH_TYPES(80);
  HASTE_BOTH_TYPES(88);
  HASTE_BOTH_TYPES(96);
  HASTE_BOTH_TYPES(104);
  HASTE_BOTH_TYPES(112);
  HASTE_BOTH_TYPES(120);
  HASTE_BOTH_TYPES(128);
}

HASTE_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
HASTE_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last kPending commits of this warp.
template <int kPending>
HASTE_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from using a sum of wgmma before this point, which follows the wait for it.
HASTE_INLINE void hold_until_here(float& sum) { asm volatile("" : "+f"(sum)); }

}  // namespace haste::cuda
