// The kernel for the smallest R. Each warp holds R's part for one slab of units in registers, and
// takes its gates straight from the tensor cores' sums, so a step has a single barrier.
#pragma once

#include "cuda/device/direct/exchange.cuh"
#include "cuda/device/direct/prefetcher.cuh"

namespace haste::cuda {

extern "C" __global__ __launch_bounds__(kLayout.threads, 1) void haste_recurrence(
    const __grid_constant__ Call arguments, const __grid_constant__ Launch launch) {
  const Call call = specialised(arguments);
  const Team team(call, launch);
  DirectExchange exchange(team);
  run_steps(call, exchange.place, true, DirectPrefetcher(team, exchange.place), exchange);
}

}  // namespace haste::cuda
