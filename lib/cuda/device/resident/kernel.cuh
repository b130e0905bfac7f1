// The kernel that keeps all of R on the chip: the block, cluster and grid families.
#pragma once

#include "cuda/device/common/prefetcher.cuh"
#include "cuda/device/common/step_loop.cuh"
#include "cuda/device/resident/exchange.cuh"
#include "cuda/device/resident/mma_warp.cuh"

namespace haste::cuda {

// For four warps of a block whose threads all began with an equal share.
template <int kRegisters>
HASTE_DEVICE void set_registers() {
  if constexpr (kRegisters > kPairRegisters / 2) raise_registers<kRegisters>();
  if constexpr (kRegisters < kPairRegisters / 2) lower_registers<kRegisters>();
}

// kCramped is for a loop that has fewer registers than an equal share.
template <class Pass, Family kFamily, bool kLean, bool kCramped>
HASTE_DEVICE void run_pointwise(const Team& team, int warp) {
  const Layout& at = team.plan.layout;
  const int tile_warps = at.tile_threads / kWarp, tile = uniform(warp / tile_warps);
  constexpr bool kShelved = kCramped && needs_shelf<Pass>(kFamily, kLean);
  ResidentExchange<Pass, kFamily, kShelved> exchange(team, tile,
                                                     warp % tile_warps * kWarp + lane_index());
  const Place place = team.place(tile, exchange.row, team.rank * at.units + exchange.unit);
  const bool live =
      exchange.present && exchange.row < team.live_rows(tile) && place.unit < team.call.width;
  run_steps<kLean, Pass>(team.call, place, live, Prefetcher<Pass, kResidentAhead>(at.ring, warp),
                         exchange, Shelf<Pass, kShelved>(at.shelves, warp));
}

template <class Pass, bool kCramped>
HASTE_DEVICE void run_lean(const Team& team, int warp) {
  const Family family = team.plan.family;
  if (family == Family::kGrid)
    return run_pointwise<Pass, Family::kGrid, true, kCramped>(team, warp);
  if (kHasClusters && family == Family::kCluster)
    return run_pointwise<Pass, Family::kCluster, true, kCramped>(team, warp);
  run_pointwise<Pass, Family::kBlock, true, kCramped>(team, warp);
}

// Where the multipliers take registers from them, the pointwise warps have kRegisters each. If half
// of those are idle, the rest get theirs too, and loops that are compiled to use them.
template <class Pass, int kRegisters>
HASTE_DEVICE void choose_pointwise(const Team& team, int warp) {
  const bool busy = warp * kWarp < team.plan.pointwise_threads();
  constexpr bool kCramped = kRegisters < kPairRegisters / 2;
  if constexpr (kCramped) {
    constexpr int kFewest = 24;
    if (is_lean(team.call) && team.plan.roomy()) {
      if (warp >= kMmaWarps / 2) return set_registers<kFewest>();
      set_registers<2 * kRegisters - kFewest>();
      if (busy) run_lean<Pass, false>(team, warp);
      return;
    }
    set_registers<kRegisters>();
  }
  if (!busy) return;
  if (is_lean(team.call)) return run_lean<Pass, kCramped>(team, warp);
  if (team.plan.family == Family::kGrid)
    return run_pointwise<Pass, Family::kGrid, false, kCramped>(team, warp);
  run_pointwise<Pass, kBlockOrCluster, false, kCramped>(team, warp);
}

template <class Pass>
__global__ __launch_bounds__(kBlockThreads,
                             1) void resident_kernel(const __grid_constant__ Call call,
                                                     const __grid_constant__ Plan plan,
                                                     int64_t first_task) {
  if constexpr (kHasTensorKernels) {
    using Tile = ResidentTile<typename Pass::T, Pass::kBackward>;
    const Team team(call, plan, first_task);
    const bool cluster = plan.family == Family::kCluster;
    for (int i = threadIdx.x; i < plan.layout.ring / 16; i += kBlockThreads) {
      reinterpret_cast<uint4*>(shared_memory())[i] = {};
    }
    __syncthreads();
    if (kScaled<typename Pass::T> && threadIdx.x < plan.tiles * kResidentRows) {
      shared<uint32_t>(
          Tile(team, threadIdx.x / kResidentRows).references())[threadIdx.x % kResidentRows] =
          kFirstReference;
    }
#ifdef HASTE_RACECHECK
    if (threadIdx.x < plan.tiles) {
      const Tile tile(team, threadIdx.x);
      tile.operand_barrier().initialize(), tile.product_barrier().initialize();
      tile.pointwise_barrier().initialize();
      if (tile.index == 0) tile.mma_barrier().initialize();
    }
#endif
    if (cluster) {
      if (threadIdx.x < plan.tiles * Tile::kMbarriers) {
        Tile(team, threadIdx.x / Tile::kMbarriers)
            .mbarrier(threadIdx.x % Tile::kMbarriers)
            .initialize();
      }
      cluster_sync();
    } else {
      __syncthreads();
    }
    const int warp = warp_index();
    constexpr int kChunks =
        register_chunks(kIsHopper ? kManyChunks : kFewChunks, Pass::Cell::kNorms);
    constexpr int kPointwiseRegisters = kChunks == kFewChunks            ? kPairRegisters / 2
                                        : Pass::X::kLanes > kNarrowLanes ? 88
                                                                         : 80;
    if (warp < kMmaWarps) {
      set_registers<kPairRegisters - kPointwiseRegisters>();
      ResidentMmaWarp<typename Pass::T, Pass::kBackward, kChunks, Pass::X::kLanes>(team, warp)
          .run();
    } else {
      choose_pointwise<Pass, kPointwiseRegisters>(team, warp - kMmaWarps);
    }
    if (cluster) cluster_sync();
  }
}

}  // namespace haste::cuda
