// What the MMA warps and the pointwise threads of a resident block share for one tile.
//
// Exchange n takes an operand from the pointwise threads to the MMA warps, and the product back.
// One of the two crosses between blocks: forward all-gathers the operand, and backward scatters
// partial sums of the product. Inside a block, named barriers hand data over. In a cluster it is
// stored straight into the other blocks' shared memory, where mbarriers count it. In a grid it goes
// through a channel in L2, which the pointwise threads poll.
//
// One warp's instructions between two barriers are what a step waits for, so both sides work out
// their addresses before their loops.
#pragma once

#include "cuda/device/common/l2_channel.cuh"
#include "cuda/device/common/team.cuh"
#include "cuda/planner/resident_layout.h"

namespace haste::cuda {

constexpr ResidentLayout kLayout{kVariant, kPlan, kCard};
constexpr bool kCluster = kPlan.family == Family::kCluster, kGrid = kPlan.family == Family::kGrid;
constexpr bool kGathers = !kBackward && kPlan.team > 1, kScatters = kBackward && kPlan.team > 1;

// The type of partial sums. Those that may leave the block have the layer's dtype.
using Partial = std::conditional_t<kBackward, T, float>;

struct Tile {
  // The first two mbarriers serve exchanges in turn. The next serve one norm each.
  static constexpr int kMbarriers = 2 + kMaxNorms;

  int index;
  uint32_t memory;  // its address in shared memory
  char* channels;   // a grid's, in the workspace

  static HASTE_INLINE Tile first(const Team& team) {
    return {0, shared_address(), team.workspace(0, 2 * kLayout.channel_bytes, 0)};
  }

  HASTE_INLINE Tile after(int tiles) const {
    return {index + tiles, memory + tiles * kLayout.tile_bytes,
            channels + tiles * 2 * kLayout.channel_bytes};
  }

  HASTE_INLINE Mbarrier<Scope::kCluster> mbarrier(int which) const { return {memory + 8 * which}; }

  // The reference scale of each row: see scales.cuh.
  HASTE_INLINE uint32_t references() const { return memory + 8 * kMbarriers; }

  // The operand of exchange n, and the product.
  HASTE_INLINE uint32_t operand(int n) const {
    return memory + kLayout.operand + (n & 1) * kLayout.operand_flip;
  }
  HASTE_INLINE uint32_t product(int n) const {
    return memory + kLayout.product + (n & 1) * kLayout.product_flip;
  }

  // Where a sum is in one source's part of the product. 16-bit sums interleave two rows, so that an
  // MMA lane's sums fill a vector.
  static HASTE_INLINE int sum_offset(int row, unsigned output) {
    const int pair = row / 2 * kLayout.pair_bytes;
    if (sizeof(Partial) == 2) return pair + output / 4 * 16 + row % 2 * 8 + output % 4 * 2;
    return pair + row % 2 * (kLayout.pair_bytes / 2) + output * 4;
  }

  // Exchanges use a grid's two channels in turn. Each ends with the norms' shares.
  HASTE_INLINE L2Channel channel(int n) const {
    return {channels + (n & 1) * kLayout.channel_bytes, n >> 1};
  }

  HASTE_INLINE auto barrier(int kind, int tile, int threads) const {
#ifdef HASTE_RACECHECK
    return CheckableBarrier{references() + 32 + 8 * kind + (tile - index) * kLayout.tile_bytes,
                            threads};
#else
    return NamedBarrier{1 + kind * kLayout.kMostTiles + tile, threads};
#endif
  }
  // Both kinds of warp meet at the first two, and each kind has one of its own.
  HASTE_INLINE auto operand_barrier() const {
    return barrier(0, index, kMmaThreads + kLayout.tile_threads);
  }
  HASTE_INLINE auto product_barrier() const {
    return barrier(1, index, kMmaThreads + kLayout.tile_threads);
  }
  HASTE_INLINE auto pointwise_barrier() const { return barrier(2, index, kLayout.tile_threads); }
  HASTE_INLINE auto mma_barrier() const { return barrier(3, 0, kMmaThreads); }

  HASTE_INLINE void sync_pointwise() const {
    // racecheck does not see that one lane's later arrival stands for its whole warp.
    kLayout.tile_threads == kWarp && !kRacecheck ? __syncwarp() : pointwise_barrier().sync();
  }
};

}  // namespace haste::cuda
