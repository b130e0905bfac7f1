// What the warps of the streamed kernel share: a tile's memory in the workspace, and its signals.
//
// For each product, the pointwise threads of all blocks write the operand and raise a counter. The
// blocks that have jobs wait for that, multiply, and write their partial sums to an L2 channel.
#pragma once

#include "cuda/device/common/l2_channel.cuh"
#include "cuda/device/common/product.cuh"
#include "cuda/device/common/team.cuh"
#include "cuda/planner/streamed_layout.h"

namespace haste::cuda {

constexpr StreamedLayout kLayout{kVariant, kPlan, kCard};
constexpr bool kPlain = kPlan.family == Family::kPlain;

// The named barriers. Each tile has two more: see Tile.
HASTE_INLINE NamedBarrier mma_barrier() { return {1, kMmaThreads}; }
HASTE_INLINE NamedBarrier pointwise_barrier() { return {2, kPointwiseThreads}; }
// The MMA warps arrive here once they have packed R, and the producers wait.
HASTE_INLINE NamedBarrier packed_barrier() { return {3, kMmaThreads + kLayout.kProducerThreads}; }

struct Tile {
  const Team& team;
  int index;

  HASTE_INLINE char* memory() const { return team.workspace(0, kLayout.tile_bytes, index); }
  HASTE_INLINE char* operand() const { return memory() + kLayout.tile_operand; }
  // Of a float32 operand: the CoarseScale of each slab, as [stage][row][slab].
  HASTE_INLINE char* scales() const { return memory() + kLayout.tile_scales; }
  HASTE_INLINE char* scratch() const {
    const size_t all_tiles = size_t(team.launch.teams) * kPlan.tiles;
    return team.workspace(all_tiles * kLayout.tile_bytes, kLayout.tile_scratch_bytes, index);
  }

  // The partial sums of product n, as [split][slab of outputs][row][kSlab], from `output` on, which
  // is counted over all splits.
  using Vector = std::conditional_t<sizeof(T) == 2, uint64_t, uint4>;
  HASTE_INLINE L2Channel partials(int n, int row, uint32_t output) const {
    return L2Channel(memory() + kLayout.tile_partials, n)
        .from((output / kSlab * kPlan.rows + row) * kSlab + output % kSlab, sizeof(T));
  }

  // Stores four sums, which have the bits of T, `row` rows after the start of `partials`.
  template <class Four>
  static HASTE_INLINE void store_sums(L2Channel partials, int row, const Four& sums, bool exists) {
    HASTE_UNROLL
    for (int i = 0; i < sizeof(Four) / sizeof(Vector); ++i) {
      partials.store(row * kSlab * sizeof(T) + i * sizeof(Vector),
                     reinterpret_cast<const Vector*>(&sums)[i], exists);
    }
  }

  // Both start at zero, and each block raises them once for each product.
  HASTE_INLINE uint32_t* operand_counter() const { return reinterpret_cast<uint32_t*>(memory()); }
  HASTE_INLINE uint32_t* product_counter() const {
    return reinterpret_cast<uint32_t*>(memory() + kLayout.kCounterBytes);
  }

  // Waits until every block has released its part of the operand of product n.
  HASTE_INLINE void wait_for_operand(int n) const {
    wait_for_counter(operand_counter(), (n + 1u) * kPlan.team);
  }

  // Says that this block has read all of the operand, which may now be replaced, and is about to
  // store its sums. Polling for them sooner would only slow the writers.
  HASTE_INLINE void announce_product() const { increment_relaxed(product_counter()); }

  // The pointwise threads arrive at the first once they have written their part of the operand, and
  // wait at the second until every block has announced its product.
  HASTE_INLINE NamedBarrier operand_barrier() const {
    return {4 + index, kPointwiseThreads + kWarp};
  }
  HASTE_INLINE NamedBarrier product_barrier() const {
    return {4 + kLayout.kMostTiles + index, kPointwiseThreads + kWarp};
  }
};

// A block takes one split of some panels: its jobs. Each of its MMA warps has a slab of a panel's
// outputs. Blocks that multicast take the same split of neighbouring panels, of which the last may
// lie beyond the outputs.
struct Jobs {
  static constexpr int kPanel = kLayout.kPanel, kPanelsAtOnce = kLayout.multiplying / kPlan.splits;
  static constexpr int kStride = kPanelsAtOnce * kPanel;  // outputs from one job to the next
  int count, split, first_output, first_input;

  HASTE_INLINE Jobs(const Team& team, int warp) {
    constexpr int kPanels = ceil_div(+kLayout.outputs, +kPanel);
    const int pair = team.rank / kPlan.multicast,
              pair_panel = pair / kPlan.splits * kPlan.multicast;
    count = kLayout.jobs == 1 ? 1 : uniform(ceil_div(kPanels - pair_panel, +kPanelsAtOnce));
    split = uniform(pair % kPlan.splits), first_input = split * kLayout.depth * kChunk;
    first_output = uniform((pair_panel + team.rank % kPlan.multicast) * kPanel + warp * kSlab);
  }

  // Where a lane's patches of R begin. The upper half of a warp would have the next slab's
  // outputs, and takes the inputs `depth` further on instead.
  static HASTE_INLINE int2 corner(int output, int input, int depth) {
    const int half = lane_output() / kSlab;
    return {output - half * kSlab, input + half * depth};
  }
};

// Whether a pass multiplies what it opens with. Otherwise that is zeros.
HASTE_INLINE bool opens(const Call& call) { return !kBackward && call.carry_in[0]; }

// Calls f(tile, n) for product n of each tile. Nothing needs that of forward's last h.
template <class F>
HASTE_INLINE void for_each_product(const Team& team, F f, int extra = 0) {
  const int count = team.call.steps + opens(team.call) - !kBackward + extra;
#pragma unroll 1
  for (int n = 0; n < count; ++n) {
#pragma unroll 1
    for (int index = 0; index < kPlan.tiles; ++index) f(Tile{team, index}, n);
  }
}

}  // namespace haste::cuda
