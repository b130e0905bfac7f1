// The kernel for any size: the streamed and plain families. Operands and partial sums pass through
// the workspace. A counter guards each operand, and the sums are channel. On Hopper, blocks may be
// multicast: clusters of two that fetch their operand once for both.
#pragma once

#include "cuda/device/streamed/mma_warp.cuh"
#include "cuda/device/streamed/plain_warp.cuh"
#include "cuda/device/streamed/pointwise.cuh"

namespace haste::cuda {

template <class Pass, bool kStreams>
__global__ __launch_bounds__(kStreamedThreads,
                             1) void streamed_kernel(const __grid_constant__ Call call,
                                                     const __grid_constant__ Plan plan,
                                                     int64_t first_task) {
  using T = typename Pass::T;
  if constexpr (kHasTensorKernels || !kStreams) {
    const Team team(call, plan, first_task);
    if constexpr (kStreams) Pipeline::initialize(plan);
    // On Hopper, the last four warps give most of their registers to the others.
    const int warp = warp_index();
    const bool multiplies = team.rank < plan.layout.multiplying;
    if (warp < kMmaWarps) {
      if constexpr (kIsHopper && !kStreams) raise_registers<104>();
      if (!multiplies) return;
      if constexpr (kStreams) {
        StreamedMmaWarp<T, Pass::kBackward>(team, warp).run();
      } else {
        multiply_plainly<T, Pass::kBackward>(team, warp);
      }
    } else if (warp < 2 * kMmaWarps) {
      if constexpr (kIsHopper) raise_registers<kStreams ? 128 : 120>();
      StreamedPointwise<Pass, kStreams>(team, warp - kMmaWarps).run();
    } else {
      if constexpr (kIsHopper) lower_registers<32>();
      if (warp % 4 == 3) return release_operands<T, Pass::kBackward>(team);
      if (warp % 4 == 2) return watch_products<T>(team);
      if constexpr (kStreams) {
        if (multiplies) fetch_stages<T>(team);
      }
    }
  }
}

}  // namespace haste::cuda
