// The kernel that keeps all of R on the chip: the block, cluster and grid families.
#pragma once

#include "cuda/resident_link.cuh"
#include "cuda/resident_multiplier.cuh"
#include "cuda/walk.cuh"

namespace haste::cuda {

// Hopper moves registers from the pointwise warps to the multipliers.
template <class Pass>
constexpr int kPointwiseRegisters = Pass::X::kLanes > kNarrowLanes || Pass::Cell::kNorms ? 88 : 72;

template <class Pass, Family kFamily>
HASTE_DEVICE void run_pointwise(const Team& team, int warp) {
  const Layout& at = team.plan.layout;
  const int tile_warps = at.tile_threads / kWarp, tile = uniform(warp / tile_warps);
  ResidentLink<Pass, kFamily> link(team, tile, warp % tile_warps * kWarp + lane_index());
  const Place place = team.place(tile, link.row, team.rank * at.units + link.unit);
  const bool live = link.present && link.row < team.live_rows(tile) && place.unit < team.call.width;
  walk<kFamily != kAnyFamily>(team.call, place, live, InputRing<Pass, kResidentAhead>(at.ring, warp), link);
}

// The fastest steps get loops of their own. Those with norms or in a grid would gain too little.
template <class Pass>
HASTE_DEVICE void choose_pointwise(const Team& team, int warp) {
  if (warp * kWarp >= team.plan.tiles * team.plan.layout.tile_threads) return;
  if constexpr (Pass::Cell::kNorms == 0) {
    const Family family = is_lean(team.call) ? team.plan.family : kAnyFamily;
    if (family == Family::kBlock) return run_pointwise<Pass, Family::kBlock>(team, warp);
    if (kHasClusters && family == Family::kCluster) return run_pointwise<Pass, Family::kCluster>(team, warp);
  }
  run_pointwise<Pass, kAnyFamily>(team, warp);
}

template <class Pass>
__global__ __launch_bounds__(kBlockThreads, 1) void resident_kernel(
    const __grid_constant__ Call call, const __grid_constant__ Plan plan, int64_t first_task) {
  if constexpr (kHasTensorKernels) {
    using Tile = ResidentTile<typename Pass::T, Pass::kBackward>;
    const Team team(call, plan, first_task);
    const bool cluster = plan.family == Family::kCluster;
    for (int i = threadIdx.x; i < plan.layout.ring / 16; i += kBlockThreads) {
      reinterpret_cast<uint4*>(shared_memory())[i] = {};
    }
    __syncthreads();
    if (cluster) {
      if (threadIdx.x < plan.tiles * Tile::kMailboxes) {
        Tile(team, threadIdx.x / Tile::kMailboxes).mailbox(threadIdx.x % Tile::kMailboxes).initialize();
      }
      cluster_sync();
    }
    const int warp = warp_index();
    if (warp < kMultipliers) {
      raise_registers<kPairRegisters - kPointwiseRegisters<Pass>>();
      ResidentMultiplier<typename Pass::T, Pass::kBackward, Pass::Cell::kNorms>(team, warp).run();
    } else {
      lower_registers<kPointwiseRegisters<Pass>>();
      choose_pointwise<Pass>(team, warp - kMultipliers);
    }
    if (cluster) cluster_sync();
  }
}

}  // namespace haste::cuda
