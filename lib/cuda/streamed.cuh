// The kernel for any size: the streamed and plain families. Operands and partial sums pass through
// the workspace, and the team meets twice per tile and step.
#pragma once

#include "cuda/plain_multiplier.cuh"
#include "cuda/streamed_multiplier.cuh"
#include "cuda/streamed_pointwise.cuh"

namespace haste::cuda {

template <class Pass>
__global__ __launch_bounds__(kBlockThreads, 1) void streamed_kernel(
    const __grid_constant__ Call call, const __grid_constant__ Plan plan, int64_t first_task) {
  using T = typename Pass::T;
  constexpr int kPointwiseRegisters = 96;
  const Team team(call, plan, first_task);
  const int warp = warp_index();
  if (warp < kMultipliers) {
    raise_registers<kPairRegisters - kPointwiseRegisters>();
    if (plan.family == Family::kPlain) {
      multiply_plainly<T, Pass::kBackward>(team, warp);
    } else if constexpr (kHasTensorKernels && sizeof(T) < 8) {
      StreamedMultiplier<T, Pass::kBackward>(team, warp).run();
    }
  } else {
    lower_registers<kPointwiseRegisters>();
    StreamedPointwise<Pass>(team, warp - kMultipliers).run();
  }
}

}  // namespace haste::cuda
