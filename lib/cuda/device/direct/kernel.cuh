// The kernel for the smallest R. Each warp holds R's part for one slab of units in registers, and
// takes its gates straight from the tensor cores' sums, so a step has a single barrier.
#pragma once

#include "cuda/device/common/step_loop.cuh"
#include "cuda/device/direct/exchange.cuh"
#include "cuda/device/direct/prefetcher.cuh"

namespace haste::cuda {

template <class Pass, int kDepth>
__global__ __launch_bounds__(kRoleThreads, 1) void direct_kernel(const __grid_constant__ Call call,
                                                                 const __grid_constant__ Plan plan,
                                                                 int64_t first_task) {
  if constexpr (kHasTensorKernels) {
    const Team team(call, plan, first_task);
    DirectExchange<Pass, kDepth> exchange(team);
    const DirectPrefetcher<Pass, kDepth> ring(team, exchange.place);
    // Training and inference each get a loop. In one loop, the branch around the saved values would
    // keep their stores from overlapping the product.
    if (!is_lean(call)) {
      run_steps<false, Pass>(call, exchange.place, true, ring, exchange);
    } else if (Pass::kBackward || call.saved) {
      run_steps<true, Pass>(call, exchange.place, true, ring, exchange);
    } else {
      run_steps<true, Pass>(call, exchange.place, true, ring, exchange);
    }
  }
}

}  // namespace haste::cuda
