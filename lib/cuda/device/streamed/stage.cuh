// One stage of a streamed product: a few chunks of R times as many of the operand, both in shared
// memory. Hopper multiplies with warpgroup instructions, and other GPUs with mma.
//
// Both sides are lists of slabs with 32 bytes per row. Rows 4 to 7 of every eight swap their
// halves, which is the hardware's 32-byte swizzle. R's rows are its outputs, in a tile of 16
// for each warp.
#pragma once

#include "cuda/device/common/product.cuh"
#include "cuda/device/streamed/pipeline.cuh"

namespace haste::cuda {

constexpr int kRowBytes = kSlab * 2, kTileBytes = 16 * kRowBytes;

HASTE_DEVICE int swizzled(unsigned row, unsigned unit) {
  return row * kRowBytes + ((unit ^ row * 2 & 8) * 2);
}

// Where a warp's tile is in a stage of R.
HASTE_DEVICE int tile_offset(int warp, int slab) { return (slab * kMmaWarps + warp) * kTileBytes; }

// Writes a lane's part of a stage, which it has read as a chunk at a Jobs::corner(). A tile has the
// even outputs first.
HASTE_DEVICE void write_stage(char* stage, int warp, const Chunk& chunk) {
  const int output = lane_output() % kSlab, half = lane_output() / kSlab;
  HASTE_UNROLL
  for (int i = 0; i < 2 * kChunkSlabs; ++i) {
    const uint4 a = chunk.a[i / 2][i % 2];
    char* const to = stage + tile_offset(warp, half * kChunkSlabs + i / 2) +
                     swizzled(output / 2 + i % 2, lane_input());
    *reinterpret_cast<uint2*>(to) = {a.x, a.z};
    *reinterpret_cast<uint2*>(to + kTileBytes / 2) = {a.y, a.w};
  }
}

// Of each band of rows, lane 4g + q has outputs 2g and 2g + 1 of rows 2q and 2q + 1, by output.
using Bands = float[kStreamedRows / kBandRows][4];

// Starts sums += a * b, for the four warps of a warpgroup.
template <class Half, int kRows>
HASTE_DEVICE void warpgroup_mma(Bands& sums, uint64_t a, uint64_t b) {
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
#define HASTE_BOTH_TYPES(rows)      \
  HASTE_WGMMA(rows, __half, "f16"); \
  HASTE_WGMMA(rows, __nv_bfloat16, "bf16")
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

// Four 8 x 8 matrices, of which each eight lanes give the rows.
HASTE_DEVICE uint4 load_matrices(uint32_t row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(row));
  return v;
}

// Adds the product of the stages at two lines to the sums. On Hopper this only starts it: see
// await_stages().
template <class T, int kRows>
HASTE_DEVICE void multiply_stage(Bands& sums, int warp, uint32_t weights, uint32_t operand) {
  constexpr int kSlabBytes = kRows * kRowBytes;
  if constexpr (kIsHopper) {
    const auto descriptor = [](uint32_t line) {
      constexpr uint64_t kSwizzle32 = uint64_t{3} << 62,
                         kEightRows = uint64_t{8 * kRowBytes / kLineBytes} << 32;
      return kSwizzle32 | kEightRows | line;
    };
    weights += tile_offset(warp & -4, 0) / kLineBytes;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    HASTE_UNROLL
    for (int s = 0; s < kStageSlabs; ++s)
      warpgroup_mma<HalfOf<T>, kRows>(sums, descriptor(weights + tile_offset(0, s) / kLineBytes),
                                      descriptor(operand + s * kSlabBytes / kLineBytes));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  } else {
    const int lane = lane_index();
    weights = line_address(weights) + swizzled(lane % 16, lane / 16 * 8);
    operand = line_address(operand) + lane / 16 * kSlabBytes + swizzled(lane % 8, lane & 8);
    HASTE_UNROLL
    for (int s = 0; s < kStageSlabs; s += kChunkSlabs) {
      const uint4 first = load_matrices(weights + tile_offset(warp, s));
      const uint4 second = load_matrices(weights + tile_offset(warp, s + 1));
      HASTE_UNROLL
      for (int band = 0; band < kRows / kBandRows; ++band) {
        const uint4 b = load_matrices(operand + s * kSlabBytes + band * kBandRows * kRowBytes);
        mma<HalfOf<T>>(sums[band], first, {b.x, b.y});
        mma<HalfOf<T>>(sums[band], second, {b.z, b.w});
      }
    }
  }
}

// Waits for all but the last kPending stages that this warp has started.
template <int kPending>
HASTE_DEVICE void await_stages() {
  if constexpr (kIsHopper)
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

template <int kRows>
HASTE_DEVICE void await_sums(Bands& sums) {
  await_stages<0>();
  HASTE_UNROLL
  for (int i = 0; i < kRows / 2; ++i) asm volatile("" : "+f"(sums[i / 4][i % 4]));  // no use before
}

}  // namespace haste::cuda
