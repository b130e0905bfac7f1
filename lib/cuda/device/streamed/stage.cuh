// One stage of a streamed product: two chunks' depth of R times as much of the operand, both in
// shared memory. Hopper multiplies with wgmma, and other GPUs with mma.
//
// Both sides are lists of slabs with 32 bytes per row. Rows 4 to 7 of every eight swap their
// halves, which is the hardware's 32-byte swizzle. R's rows are its outputs, 16 for each warp.
#pragma once

#include "cuda/device/streamed/pipeline.cuh"

namespace haste::cuda {

constexpr int kSlabRowBytes = kSlab * 2, kWarpSlabBytes = 16 * kSlabRowBytes;
constexpr int kBands = kPlan.rows / kLayout.kBandRows;

HASTE_INLINE int swizzled(unsigned row, unsigned unit) {
  return row * kSlabRowBytes + ((unit ^ row * 2 & 8) * 2);
}

// Where a warp's part of a slab is in a stage of R.
HASTE_INLINE int warp_offset(int warp, int slab) {
  return (slab * kMmaWarps + warp) * kWarpSlabBytes;
}

// Writes a lane's part of a stage, which it has read as a chunk at a Jobs::corner(). A warp's part
// has the even outputs first.
HASTE_INLINE void write_stage(char* stage, int warp, const Chunk& chunk) {
  const int output = lane_output() % kSlab, half = lane_output() / kSlab;
  HASTE_UNROLL
  for (int i = 0; i < 2 * kChunkSlabs; ++i) {
    const uint4 a = chunk.a[i / 2][i % 2];
    char* const to = stage + warp_offset(warp, half * kChunkSlabs + i / 2) +
                     swizzled(output / 2 + i % 2, lane_input());
    *reinterpret_cast<uint2*>(to) = {a.x, a.z};
    *reinterpret_cast<uint2*>(to + kWarpSlabBytes / 2) = {a.y, a.w};
  }
}

// Adds the product of the stages at two lines to the sums. Of each band of eight rows, lane 4g + q
// has outputs 2g and 2g + 1 of rows 2q and 2q + 1, by output. On Hopper this only starts the
// product: see wait_for_stages().
HASTE_INLINE void multiply_stage(Bands& sums, int warp, uint32_t weights, uint32_t operand) {
  constexpr int kSlabBytes = kPlan.rows * kSlabRowBytes;
  if constexpr (kCard.hopper) {
    const auto descriptor = [](uint32_t line) {
      constexpr uint64_t kSwizzle32 = uint64_t{3} << 62;
      constexpr uint64_t kEightRows = uint64_t{8 * kSlabRowBytes / kLineBytes} << 32;
      return kSwizzle32 | kEightRows | line;
    };
    weights += warp_offset(warp & -4, 0) / kLineBytes;
    wgmma_fence();
    HASTE_UNROLL
    for (int s = 0; s < kLayout.kStageSlabs; ++s) {
      wgmma<Half, kPlan.rows>(sums, descriptor(weights + warp_offset(0, s) / kLineBytes),
                              descriptor(operand + s * kSlabBytes / kLineBytes));
    }
    wgmma_commit();
  } else {
    const int lane = lane_index();
    weights = line_address(weights) + swizzled(lane % 16, lane / 16 * 8);
    operand = line_address(operand) + lane / 16 * kSlabBytes + swizzled(lane % 8, lane & 8);
    HASTE_UNROLL
    for (int s = 0; s < kLayout.kStageSlabs; s += kChunkSlabs) {
      const uint4 first = load_matrices(weights + warp_offset(warp, s));
      const uint4 second = load_matrices(weights + warp_offset(warp, s + 1));
      HASTE_UNROLL
      for (int band = 0; band < kBands; ++band) {
        const uint4 b =
            load_matrices(operand + s * kSlabBytes + band * kLayout.kBandRows * kSlabRowBytes);
        mma<Half>(sums[band], first, {b.x, b.y});
        mma<Half>(sums[band], second, {b.z, b.w});
      }
    }
  }
}

// Waits for all but the last kPending stages that this warp has started.
template <int kPending>
HASTE_INLINE void wait_for_stages() {
  if constexpr (kCard.hopper) wgmma_wait<kPending>();
}

HASTE_INLINE void wait_for_sums(Bands& sums) {
  wait_for_stages<0>();
  HASTE_UNROLL
  for (int i = 0; i < 4 * kBands; ++i) hold_until_here(sums[i / 4][i % 4]);
}

}  // namespace haste::cuda
