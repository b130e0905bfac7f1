// What the multipliers and the pointwise threads of a resident block share for one tile.
//
// Exchange n takes an operand from the pointwise threads to the multipliers, and the product back.
// One of the two crosses between blocks: forward all-gathers the operand, and backward scatters
// partial sums of the product. Inside a block, named barriers hand data over. In a cluster it is
// sent to mbarriers. In a grid it is left in L2 as channel, and the pointwise threads fetch it.
//
// One warp's instructions between two barriers are what a step waits for, so both sides work out
// their addresses before their loops.
#pragma once

#include "cuda/device/common/l2_channel.cuh"
#include "cuda/device/common/team.cuh"
#include "cuda/device/resident/scales.cuh"

namespace haste::cuda {

template <class T, bool kBackward>
struct ResidentTile {
  // Partial sums that may leave the block travel in the layer's dtype.
  using Wire = std::conditional_t<kBackward, T, float>;

  const Team& team;
  const Layout& at;
  int index;
  uint32_t memory;                 // shared
  int threads, pointwise_threads;  // of both roles, and the pointwise ones

  HASTE_DEVICE ResidentTile(const Team& team, int index)
      : team(team),
        at(team.plan.layout),
        index(index),
        memory(shared_address(shared_memory()) + index * at.tile_bytes),
        threads(kRoleThreads + at.tile_threads),
        pointwise_threads(at.tile_threads) {}

  // Call with the whole warp.
  HASTE_DEVICE void pin() {
    memory = uniform(memory), threads = uniform(threads),
    pointwise_threads = uniform(pointwise_threads);
  }

  HASTE_DEVICE bool in(Family family) const { return team.plan.family == family; }

  // racecheck reports races across named barriers that have none, so its build has them in memory.
  HASTE_DEVICE auto barrier(int which, int tile, int count) const {
#ifdef HASTE_RACECHECK
    return MemoryBarrier{references() + 32 + 8 * which + (tile - index) * at.tile_bytes, count};
#else
    return Barrier{1 + which * kResidentTiles + tile, count};
#endif
  }
  HASTE_DEVICE auto operand_barrier() const { return barrier(0, index, threads); }
  HASTE_DEVICE auto product_barrier() const { return barrier(1, index, threads); }
  HASTE_DEVICE auto pointwise_barrier() const { return barrier(2, index, pointwise_threads); }
  HASTE_DEVICE auto mma_barrier() const { return barrier(3, 0, kRoleThreads); }

  // Mailboxes 0 and 1 serve exchanges in turn. The next serve one norm each.
  static constexpr int kMbarriers = 2 + kMaxNorms;
  HASTE_DEVICE Mbarrier mbarrier(int which) const { return {memory + 8 * which}; }

  // Exchanges use two halves of a grid's channel in turn. Each half ends with the norms' shares.
  HASTE_DEVICE L2Channel channel(int n) const {
    char* const first = static_cast<char*>(team.call.workspace);
    return L2Channel(
        displace(first, (team.index * team.plan.tiles + index) * 2 + (n & 1), at.channel_bytes),
        n >> 1);
  }

  // The reference scale of each row: see resident_scales.cuh.
  HASTE_DEVICE uint32_t references() const { return memory + 8 * kMbarriers; }

  // Where one source's sum is. 16-bit sums interleave two rows, to fill a vector.
  HASTE_DEVICE int product_offset(int row, unsigned output) const {
    const int pair = row / 2 * at.pair_bytes;
    if constexpr (sizeof(Wire) == 2) return pair + output / 4 * 16 + row % 2 * 8 + output % 4 * 2;
    return pair + row % 2 * (at.pair_bytes / 2) + output * 4;
  }
};

}  // namespace haste::cuda
