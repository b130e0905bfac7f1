// The multiplier warps of the plain family. They work in Real, straight from global memory.
#pragma once

#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

template <class T, bool kBackward>
HASTE_DEVICE void multiply_plainly(const Team& team, int warp) {
  using Real = RealOf<T>;
  constexpr int kRows = kPlainRowBytes / sizeof(Real);
  const Layout& at = team.plan.layout;
  const Jobs jobs(team, warp);
  const Matrix<T, kBackward> matrix(team.call, team.group, at.units, 0);
  const auto fold = [](Quad<T> x, int distance) {
    return Quad<T>::each([&](int i) { return x.v[i] + __shfl_xor_sync(~0u, x.v[i], distance); });
  };
  for_each_product<T>(team, [&](const StreamedTile<T>& tile, int n) {
    if (threadIdx.x == 0) tile.await_release(n);
    mma_barrier().sync();
#pragma unroll 1
    for (int output = jobs.first_output; output < at.outputs; output += jobs.stride) {
      Quad<T> sums[kRows] = {};
#pragma unroll 1
      for (int chunk = 0; chunk < at.depth; ++chunk) {
        const int2 corner = Jobs::corner(output, jobs.first_input + chunk * kChunk, kSlab);
        const auto weights = matrix.patch(corner.x, corner.y);
        const Real* slab =
            displace(reinterpret_cast<Real*>(tile.operand()), corner.y / kSlab, at.slab_bytes);
        HASTE_UNROLL
        for (int row = 0; row < kRows; ++row) {
          if (row % kResidentRows == 0 && row >= team.plan.rows) break;
          const auto values = Quad<T>::load(slab + row * kSlab + lane_input());
          HASTE_UNROLL
          for (int i = 0; i < 16; ++i)
            sums[row].v[i % 4] += weights(i % 4, i / 4) * values.v[i / 4];
        }
      }
      const L2Channel channel =
          tile.partials(n, 0, jobs.split * at.outputs + output + lane_output());
      HASTE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Packet<T, 4> four;
        fold(fold(fold(sums[row], 1), 2), kWarp / 2).store(four.at);
        tile.post(channel, row, four,
                  lane_input() == 0 && lane_output() < kSlab && row < team.plan.rows);
      }
    }
    mma_barrier().sync();
    if (threadIdx.x == 0) tile.announce();
  });
}

}  // namespace haste::cuda
