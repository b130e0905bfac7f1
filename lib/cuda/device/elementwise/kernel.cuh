// The kernel for cells without a recurrent matrix: one pass over memory.
#pragma once

#include "cuda/device/common/prefetcher.cuh"
#include "cuda/device/common/step_loop.cuh"
#include "cuda/planner/elementwise_layout.h"

namespace haste::cuda {

constexpr ElementwiseLayout kLayout{kVariant, kPlan, kCard};

struct NoExchange : ExchangeDefaults {
  HASTE_INLINE void send(const X*) {}
  HASTE_INLINE void receive(X*) {}
};

extern "C" __global__ __launch_bounds__(kLayout.threads) void haste_recurrence(
    const __grid_constant__ Call arguments, const __grid_constant__ Launch launch) {
  constexpr int kRowThreads = kWidth / X::kLanes;
  const Call call = specialised(arguments);
  const int64_t item = (launch.first_task + blockIdx.x) * kLayout.threads + threadIdx.x;
  // Threads past the end repeat the last sequence's addresses, and write nothing.
  const int sequence = smaller(item / kRowThreads, call.sequences() - 1);
  const Place place{sequence / call.batch, sequence, int(item % kRowThreads) * X::kLanes};
  NoExchange exchange;
  run_steps(call, place, item / kRowThreads == sequence,
            Prefetcher<kLayout.kPrefetchedSteps>(0, threadIdx.x / kWarp), exchange);
}

}  // namespace haste::cuda
