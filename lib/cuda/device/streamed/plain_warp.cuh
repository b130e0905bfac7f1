// The plain family's stand-in for the MMA warps. They work in Real, straight from global memory.
#pragma once

#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

HASTE_INLINE void run_plain_warp(const Team& team, int warp) {
  const Jobs jobs(team, warp);
  const Matrix<kLayout.units> matrix(team.call, team.group, 0);
  const auto fold = [](Quad x, int distance) {
    return Quad::each([&](int i) { return x.v[i] + __shfl_xor_sync(~0u, x.v[i], distance); });
  };
  for_each_product(team, [&](const Tile& tile, int n) {
    if (threadIdx.x == 0) tile.wait_for_operand(n);
    mma_barrier().sync();
#pragma unroll 1
    for (int output = jobs.first_output; output < kLayout.outputs; output += jobs.kStride) {
      Quad sums[kPlan.rows] = {};
#pragma unroll 1
      for (int chunk = 0; chunk < kLayout.depth; ++chunk) {
        const int2 corner = Jobs::corner(output, jobs.first_input + chunk * kChunk, kSlab);
        const auto weights = matrix.patch(corner.x, corner.y);
        const Real* slab =
            displace(reinterpret_cast<Real*>(tile.operand()), corner.y / kSlab, kLayout.slab_bytes);
        HASTE_UNROLL
        for (int row = 0; row < kPlan.rows; ++row) {
          const Quad values = Quad::load(slab + row * kSlab + lane_input());
          HASTE_UNROLL
          for (int i = 0; i < 16; ++i)
            sums[row].v[i % 4] += weights(i % 4, i / 4) * values.v[i / 4];
        }
      }
      const L2Channel partials =
          tile.partials(n, 0, jobs.split * kLayout.outputs + output + lane_output());
      HASTE_UNROLL
      for (int row = 0; row < kPlan.rows; ++row) {
        Packet<T, 4> four;
        fold(fold(fold(sums[row], 1), 2), kWarp / 2).store(four.at);
        tile.store_sums(partials, row, four, lane_input() == 0 && lane_output() < kSlab);
      }
    }
    mma_barrier().sync();
    if (threadIdx.x == 0) tile.announce_product();
  });
}

}  // namespace haste::cuda
