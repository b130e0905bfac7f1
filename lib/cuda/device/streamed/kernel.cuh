// The kernel for any size: the streamed and plain families. Operands and partial sums pass through
// the workspace, as tile.cuh describes. Each block has five kinds of warp:
//   eight MMA warps, which multiply
//   eight pointwise warps
//   two producers, which copy the operand and R to shared memory
//   one that waits for the product counter, and one that raises the operand counter
#pragma once

#include "cuda/device/streamed/mma_warp.cuh"
#include "cuda/device/streamed/plain_warp.cuh"
#include "cuda/device/streamed/pointwise.cuh"
#include "cuda/device/streamed/producer.cuh"

namespace haste::cuda {

// A release waits for the block's writes to land, so a warp that has nothing else to do makes it.
// Forward also writes an operand after its last step.
HASTE_INLINE void release_operands(const Team& team) {
  const auto release = [&](const Tile& tile, int) {
    tile.operand_barrier().sync();
    if (lane_index() == 0) increment_release(tile.operand_counter());
    __syncwarp();
  };
  for_each_product(team, release, !kBackward);
}

// With a warp to watch for products, one that is ready costs the pointwise threads no wait.
HASTE_INLINE void watch_products(const Team& team) {
  for_each_product(team, [&](const Tile& tile, int n) {
    if (lane_index() == 0) wait_for_counter(tile.product_counter(), (n + 1u) * kLayout.multiplying);
    __syncwarp();
    tile.product_barrier().arrive();
  });
}

// On Hopper, the last four warps give most of their registers to the others.
template <int kRegisters>
HASTE_INLINE void take_registers() {
  constexpr int kAtLaunch = 96;
  set_registers<kAtLaunch, kCard.hopper ? kRegisters : kAtLaunch>();
}

extern "C" __global__ __launch_bounds__(kLayout.threads, 1) void haste_recurrence(
    const __grid_constant__ Call arguments, const __grid_constant__ Launch launch) {
  // Norms need more for the pointwise warps, which the MMA warps can spare unless the tile is tall.
  constexpr int kMmaRegisters = kPlain ? 104 : Cell::kNorms && kPlan.rows <= 80 ? 80 : 96;
  constexpr int kLightRegisters = 32;
  const Call call = specialised(arguments);
  const Team team(call, launch);
  if constexpr (!kPlain) Pipeline::initialize();
  const int warp = warp_index();
  const bool multiplies = kLayout.multiplying == kPlan.team || team.rank < kLayout.multiplying;
  if (warp < kMmaWarps) {
    take_registers<kMmaRegisters>();
    if (!multiplies) return;
    if constexpr (kPlain) {
      run_plain_warp(team, warp);
    } else {
      MmaWarp(team, warp).run();
    }
  } else if (warp < kMmaWarps + kPointwiseThreads / kWarp) {
    take_registers<224 - kMmaRegisters>();
    Pointwise(team, warp - kMmaWarps).run();
  } else {
    take_registers<kLightRegisters>();
    if (warp % 4 == 3) return release_operands(team);
    if (warp % 4 == 2) return watch_products(team);
    if constexpr (!kPlain) {
      if (multiplies) run_producer(team);
    }
  }
}

}  // namespace haste::cuda
