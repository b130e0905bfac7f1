// The kernel that keeps all of R on the chip: the block, cluster and grid families.
#pragma once

#include "cuda/device/common/prefetcher.cuh"
#include "cuda/device/resident/exchange.cuh"
#include "cuda/device/resident/mma_warp.cuh"

namespace haste::cuda {

// Clears the tiles' shared memory, and sets up their scales and barriers.
HASTE_INLINE void initialize_tiles(const Team& team) {
  for (int i = threadIdx.x * 16; i < kLayout.inputs; i += kLayout.threads * 16)
    *shared<uint4>(shared_address() + i) = {};
  __syncthreads();
  const Tile tile = Tile::first(team).after(threadIdx.x / kLayout.kMostRows);
  const int row = threadIdx.x % kLayout.kMostRows;
  if (tile.index < kPlan.tiles) {
    if (kScaled) shared<uint32_t>(tile.references())[row] = kFirstReference;
    if (kCluster && row < Tile::kMbarriers) tile.mbarrier(row).initialize();
#ifdef HASTE_RACECHECK
    if (row == 0) tile.operand_barrier().initialize(), tile.product_barrier().initialize();
    if (row == 0) tile.pointwise_barrier().initialize();
    if (threadIdx.x == 0) tile.mma_barrier().initialize();
#endif
  }
  kCluster ? cluster_sync() : __syncthreads();
}

HASTE_INLINE void run_pointwise_warp(const Team& team, int warp) {
  constexpr int kTileWarps = kLayout.tile_threads / kWarp;
  // Warps that only fill up a warpgroup have given away their registers, and have nothing to do.
  if (warp >= kPlan.tiles * kTileWarps) return;
  // An exchange between blocks is slowed by loads that are waiting for DRAM, however early they
  // are. A cluster's forward pass has a whole step for them, and other tiles fill the wait.
  constexpr bool kThroughL2 = kPlan.tiles == 1 && (kGrid || kScatters);
  const Tile tile = Tile::first(team).after(kPlan.tiles > 1 ? uniform(warp / kTileWarps) : 0);
  ResidentExchange exchange(team, tile, warp % kTileWarps * kWarp + lane_index());
  run_steps(team.call, exchange.place, exchange.live,
            Prefetcher<kLayout.kPrefetchedSteps, kThroughL2>(kLayout.inputs, warp), exchange);
}

extern "C" __global__ __launch_bounds__(kLayout.threads, 1) void haste_recurrence(
    const __grid_constant__ Call arguments, const __grid_constant__ Launch launch) {
  const Call call = specialised(arguments);
  const Team team(call, launch);
  initialize_tiles(team);
  const int warp = warp_index();
  if (warp < kMmaWarps) {
    set_registers<kLayout.launch_registers, kLayout.mma_registers>();
    run_mma_warp(team, warp);
  } else {
    set_registers<kLayout.launch_registers, kLayout.pointwise_registers>();
    run_pointwise_warp(team, warp - kMmaWarps);
  }
  // No block may leave while another can still write to its shared memory.
  if (kCluster) cluster_sync();
}

}  // namespace haste::cuda
