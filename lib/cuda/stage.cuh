// One stage of a streamed product: a few chunks of R times as many of the operand, both in shared
// memory. Hopper multiplies with warpgroup instructions, and other GPUs with mma.
//
// Both sides are lists of slabs with 32 bytes per row. Rows 4 to 7 of every eight swap their
// halves, which is the hardware's 32-byte swizzle. R's rows are its outputs, in tiles of 16 for
// each warp.
#pragma once

#include "cuda/product.cuh"

namespace haste::cuda {

constexpr int kRowBytes = kSlab * 2, kTileBytes = 16 * kRowBytes;
constexpr int kStageSlabs = kStageChunks * kChunkSlabs;

HASTE_DEVICE int swizzled(unsigned row, unsigned unit) {
  return row * kRowBytes + ((unit ^ row * 2 & 8) * 2);
}

// Where a warp's tile is in a stage of R. Each slab has two.
HASTE_DEVICE int tile_offset(int warp, int slab, int tile) {
  return ((slab * 2 + tile) * kMultipliers + warp) * kTileBytes;
}

// Writes a lane's part of chunk c of a stage.
HASTE_DEVICE void write_chunk(char* stage, int warp, int c, const Chunk& chunk) {
  HASTE_UNROLL
  for (int i = 0; i < 2 * kChunkSlabs; ++i) {
    const uint4 a = chunk.a[i / 2][i % 2];
    char* const to = stage + tile_offset(warp, c * kChunkSlabs + i / 2, i % 2) +
                     swizzled(lane_index() / 4, lane_input());
    *reinterpret_cast<uint2*>(to) = {a.x, a.z},
    *reinterpret_cast<uint2*>(to + kTileBytes / 2) = {a.y, a.w};
  }
}

// The inverse scale of a streamed slab, or 0 for one of zeros. Scales go in wide steps, so that the
// slabs of a row mostly agree. The largest value ends up between 2^-1 and 2^15.
HASTE_DEVICE uint32_t coarse_inverse(Scale scale) {
  constexpr uint32_t kStep = 16 * kBinade;
  if (scale.largest == 0) return 0;
  return (max(scale.largest, 2 * kBinade) - 2 * kBinade) / kStep * kStep + 3 * kBinade;
}

// Starts sums[...].d[i] += a * b, for the four warps of a warpgroup.
template <class Half, int kRows>
HASTE_DEVICE void warpgroup_mma(Sums (&sums)[kStreamedRows / 8], int i, uint64_t a, uint64_t b) {
#define HASTE_BAND(n) \
  "+f"(sums[n].d[i][0]), "+f"(sums[n].d[i][1]), "+f"(sums[n].d[i][2]), "+f"(sums[n].d[i][3])
#define HASTE_SUMS_8 "%0,%1,%2,%3"
#define HASTE_SUMS_16 HASTE_SUMS_8 ",%4,%5,%6,%7"
#define HASTE_SUMS_24 HASTE_SUMS_16 ",%8,%9,%10,%11"
#define HASTE_SUMS_32 HASTE_SUMS_24 ",%12,%13,%14,%15"
#define HASTE_SUMS_40 HASTE_SUMS_32 ",%16,%17,%18,%19"
#define HASTE_SUMS_48 HASTE_SUMS_40 ",%20,%21,%22,%23"
#define HASTE_SUMS_56 HASTE_SUMS_48 ",%24,%25,%26,%27"
#define HASTE_SUMS_64 HASTE_SUMS_56 ",%28,%29,%30,%31"
#define HASTE_WGMMA(rows, Type, name)                                                       \
  if constexpr (kRows == rows && std::is_same_v<Half, Type>)                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #rows "k16.f32." name "." name           \
               " {" HASTE_SUMS_##rows "}, %32, %33, 1, 1, 1, 0, 0;"                         \
               : HASTE_BAND(0), HASTE_BAND(1), HASTE_BAND(2), HASTE_BAND(3), HASTE_BAND(4), \
                 HASTE_BAND(5), HASTE_BAND(6), HASTE_BAND(7)                                \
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
}

// Four 8 x 8 matrices, of which each eight lanes give the rows.
HASTE_DEVICE uint4 load_matrices(uint32_t row) {
  uint4 v;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(row));
  return v;
}

// Adds a stage's product to the sums. On Hopper this only starts it: see await_stages().
template <class T, int kRows>
HASTE_DEVICE void multiply_stage(Sums (&sums)[kStreamedRows / 8], int warp, uint32_t weights,
                                 uint32_t operand) {
  constexpr int kSlabBytes = kRows * kRowBytes;
  if constexpr (kIsHopper) {
    const auto descriptor = [](uint32_t address) {
      constexpr uint64_t kSwizzle32 = uint64_t{3} << 62,
                         kEightRows = uint64_t{8 * kRowBytes / 16} << 32;
      return kSwizzle32 | kEightRows | 1 << 16 | address / 16 % (1 << 14);
    };
    const uint64_t a = descriptor(weights + tile_offset(warp & -4, 0, 0)), b = descriptor(operand);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    HASTE_UNROLL
    for (int i = 0; i < 2 * kStageSlabs; ++i) {
      warpgroup_mma<HalfOf<T>, kRows>(sums, i % 2, a + tile_offset(0, i / 2, i % 2) / 16,
                                      b + i / 2 * kSlabBytes / 16);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  } else {
    const int lane = lane_index();
    weights += swizzled(lane % 16, lane / 16 * 8);
    operand += lane / 16 * kSlabBytes + swizzled(lane % 8, lane & 8);
    HASTE_UNROLL
    for (int s = 0; s < kStageSlabs; s += kChunkSlabs) {
      Chunk chunk;
      HASTE_UNROLL
      for (int i = 0; i < 4; ++i)
        chunk.a[i / 2][i % 2] = load_matrices(weights + tile_offset(warp, s + i / 2, i % 2));
      HASTE_UNROLL
      for (int band = 0; band < kRows / 8; ++band) {
        const uint4 b = load_matrices(operand + s * kSlabBytes + band * 8 * kRowBytes);
        sums[band].template add_slab<T>(chunk, 0, {b.x, b.y}),
            sums[band].template add_slab<T>(chunk, 1, {b.z, b.w});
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
HASTE_DEVICE void await_sums(Sums (&sums)[kStreamedRows / 8]) {
  await_stages<0>();
  HASTE_UNROLL
  for (int i = 0; i < kRows; ++i)
    asm volatile("" : "+f"(sums[i / 8].d[i / 4 % 2][i % 4]));  // no use before
}

}  // namespace haste::cuda
