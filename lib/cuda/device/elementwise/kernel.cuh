// The kernel for cells without a recurrent matrix: one pass over memory.
#pragma once

#include "cuda/device/common/prefetcher.cuh"
#include "cuda/device/common/step_loop.cuh"

namespace haste::cuda {

struct NoExchange : ExchangeDefaults {
  HASTE_DEVICE void send(const void*) {}
  HASTE_DEVICE void receive(void*) {}
};

template <class Pass>
__global__ __launch_bounds__(kElementwiseThreads) void elementwise_kernel(
    const __grid_constant__ Call call, const __grid_constant__ Plan, int64_t first_task) {
  const int64_t item = (first_task + blockIdx.x) * kElementwiseThreads + threadIdx.x;
  const int per_row = call.width / Pass::X::kLanes;
  const int sequence = min(item / per_row, call.sequences() - 1);
  const Place place{sequence / call.batch, sequence, int(item % per_row) * Pass::X::kLanes};
  const Prefetcher<Pass, kElementwiseAhead> ring(0, threadIdx.x / kWarp);
  const bool live = item / per_row == sequence;
  NoExchange exchange;
  is_lean(call) ? run_steps<true, Pass>(call, place, live, ring, exchange)
                : run_steps<false, Pass>(call, place, live, ring, exchange);
}

}  // namespace haste::cuda
