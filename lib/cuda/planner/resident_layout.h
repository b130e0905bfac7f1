// The sizes, registers and memory of the resident kernel: the block, cluster and grid families.
//
// Each block owns some units. Forward, it multiplies all of h into its own gates. Backward, it
// multiplies its own gates' gradients into all of h.
#pragma once

#include "cuda/planner/prefetch_layout.h"

namespace haste::cuda {

// Offsets and sizes are in bytes.
struct ResidentLayout {
  static constexpr int kMostRows = 8, kMostTiles = 4, kMostJobs = 8, kPrefetchedSteps = 4;
  static constexpr int kPollBatch = 8;     // vectors that a thread of a grid waits for at once
  static constexpr int kHeaderBytes = 96;  // a tile's mbarriers and reference scales
  static constexpr int kShareBytes = 16;   // one slab's share of one row's LayerNorm statistics

  bool fits = false;
  int units = 0;  // of a block, a multiple of kSlab

  // The product. A job sums `depth` chunks of R into kChunk outputs.
  int outputs = 0;  // of a block, in whole chunks
  int depth = 0;
  int jobs = 0;  // of the busiest MMA warp
  int held = 0;  // of that warp's chunks, how many are in registers and not in shared memory

  int tile_threads = 0;  // the pointwise threads of one tile
  int threads = 0;
  int launch_registers = 0, mma_registers = 0, pointwise_registers = 0;  // of each thread

  // The operand is a list of slabs, each with kSlab 16-bit values of every row. In a float32 layer
  // a slab ends with a tag for each row, which names its scale.
  int slab_bytes = 0;
  int plane_bytes = 0;  // the slabs of a block's units
  int operand_bytes = 0;

  // The product arrives as partial sums, [source][pair of rows][outputs]. A source is one split of
  // the sum, and backward also one block.
  int pair_bytes = 0, source_bytes = 0, sources = 0;
  int stored_sources = 0;   // in shared memory: a grid adds some up as it reads them from L2
  int scattered_bytes = 0;  // that a block receives at each backward step
  int share_bytes = 0;      // of one norm, from all blocks

  // A tile's shared memory. What may be written for the next step while it is still read for this
  // one has a second copy, a `flip` further on. Outboxes hold what a block is about to all-gather.
  int operand = kHeaderBytes, operand_flip = 0, product = 0, product_flip = 0;
  int shares = 0, outboxes = 0, tile_bytes = 0;

  // A block's shared memory: the tiles, the prefetched inputs, and the rest of R.
  PrefetchLayout prefetch;
  int inputs = 0, weights = 0, shared_bytes = 0;

  // A grid's workspace has two channels for each tile, which steps use in turn.
  int channel_bytes = 0;

  constexpr int chunks() const { return jobs * depth; }

  constexpr ResidentLayout(const Variant& variant, const Plan& plan, const Card& card)
      : prefetch(variant, plan.lanes, kPrefetchedSteps) {
    units = ceil_div(ceil_div(variant.width, kSlab), plan.team) * kSlab;
    const int all_units = units * plan.team, own_gates = units * variant.cell.gates;
    outputs = round_up(variant.backward ? all_units : own_gates, kChunk);
    depth = ceil_div(ceil_div(variant.backward ? own_gates : all_units, kChunk), plan.splits);
    jobs = ceil_div(outputs / kChunk * plan.splits, kMmaWarps);
    tile_threads = round_up(plan.rows * units / plan.lanes, kWarp);
    // These checks come early, as the sizes below could overflow for a plan that fails them.
    if (jobs > kMostJobs || depth > card.shared_bytes / kChunkBytes ||
        plan.tiles * tile_threads > kPointwiseThreads) {
      return;
    }
    size_exchange(variant, plan);
    if (plan.family == Family::kGrid) size_channels(variant, plan);
    divide_registers(variant, plan, card);
    place_in_shared_memory(variant, plan);
    fits = plan.tiles * tile_threads <= kPointwiseThreads;
  }

 private:
  constexpr void size_exchange(const Variant& variant, const Plan& plan) {
    constexpr int kSector = 32;
    const bool backward = variant.backward, grid = plan.family == Family::kGrid;
    const int element = size_of(variant.dtype);
    // An odd number of sectors spreads a warp's stores over the banks. An operand that is
    // all-gathered stays dense instead.
    const bool gathered = !backward && plan.team > 1;
    slab_bytes = ((plan.rows + (variant.dtype == DType::kFloat32)) | !gathered) * kSector;
    plane_bytes = units / kSlab * slab_bytes;
    operand_bytes = plan.splits * depth * kChunkSlabs * slab_bytes;

    // Backward's sums may leave the block, so they have the layer's dtype. Forward's are float32.
    pair_bytes = backward ? 2 * units * element : 2 * outputs * 4;
    if (!(backward && grid)) pair_bytes += kSector;
    source_bytes = ceil_div(plan.rows, 2) * pair_bytes;
    stored_sources = sources = plan.splits * (backward ? plan.team : 1);
    const int sent_rows = element == 2 || grid ? round_up(plan.rows, 2) : plan.rows;
    scattered_bytes = sources * sent_rows * units * element;
    share_bytes = variant.cell.norms ? plan.team * units / kSlab * plan.rows * kShareBytes : 0;
  }

  constexpr void size_channels(const Variant& variant, const Plan& plan) {
    const int received = variant.backward ? scattered_bytes : plan.team * plane_bytes;
    // Threads without units join in, until each has one batch of vectors to poll.
    const int wanted = round_up(ceil_div(received / 16, kPollBatch), kWarp);
    const int most = kPointwiseThreads / plan.tiles / kWarp * kWarp;
    tile_threads = larger(tile_threads, smaller(wanted, most));
    if (variant.backward) {
      const int source_vectors = source_bytes / 16;
      tile_threads = larger(tile_threads, round_up(source_vectors, kWarp));
      stored_sources = smaller(tile_threads / source_vectors, ceil_div(sources, kPollBatch));
    }
    const int posted = variant.backward ? plan.team * scattered_bytes : received;
    channel_bytes = round_up(posted + variant.cell.norms * share_bytes, kAlignment);
  }

  // About how many registers a pointwise thread needs for a loop without spills.
  constexpr int pointwise_need(const Variant& variant, const Plan& plan) const {
    const CellInfo& cell = variant.cell;
    const int planes = cell.states + cell.vectors + variant.input_planes() + cell.gates;
    const int polling = plan.family == Family::kGrid ? 16 : 0;
    return round_up(52 + polling + 8 * cell.norms + plan.lanes * (planes - 3 + 4 * cell.norms), 8);
  }

  // Every warp of a block starts with the same number of registers. On Hopper, warpgroups can then
  // trade them, so the MMA warps take what the pointwise warps do not need.
  constexpr void divide_registers(const Variant& variant, const Plan& plan, const Card& card) {
    constexpr int kChunkRegisters = kChunkBytes / 4 / kWarp, kMost = 232;
    // Besides R, an MMA thread holds its sums, the operand, addresses and any scales.
    const int working = 40 + 2 * jobs + 8 * (variant.dtype == DType::kFloat32);
    threads = kMmaThreads + plan.tiles * tile_threads;
    const int warpgroups = ceil_div(threads, kWarpgroup), pointwise_warpgroups = warpgroups - 2;
    const int equal = 65536 / kWarpgroup / warpgroups / 8 * 8, all = equal * warpgroups;
    const int wanted = round_up(working + chunks() * kChunkRegisters, 8);
    const int need = pointwise_need(variant, plan);
    launch_registers = mma_registers = pointwise_registers = equal;
    if (card.hopper && (wanted > equal || need > equal)) {
      const int spare = (all - pointwise_warpgroups * need) / 2 / 8 * 8;
      mma_registers = larger(smaller(smaller(wanted, spare), kMost), round_up(working, 8) + 16);
      pointwise_registers =
          smaller((all - 2 * mma_registers) / pointwise_warpgroups / 8 * 8, kMost);
    }
    if (mma_registers != equal) threads = warpgroups * kWarpgroup;
    // Chunks that are in shared memory need a few registers to pass through.
    held = wanted <= mma_registers ? chunks() : (mma_registers - working - 8) / kChunkRegisters;
  }

  constexpr void place_in_shared_memory(const Variant& variant, const Plan& plan) {
    const bool cluster = plan.family == Family::kCluster, grid = plan.family == Family::kGrid;
    const int norms = variant.cell.norms, product_bytes = stored_sources * source_bytes;
    operand_flip = (cluster || (grid && variant.backward)) * operand_bytes;
    product = operand + operand_bytes + operand_flip;
    product_flip = (cluster && variant.backward) * product_bytes;
    shares = product + product_bytes + product_flip;
    outboxes = shares + norms * share_bytes;  // the operand's, and then one for each norm
    tile_bytes = round_up(outboxes + (plan.team > 1) * (1 + norms) * plane_bytes, 128);
    inputs = plan.tiles * tile_bytes;
    weights = inputs + plan.tiles * tile_threads / kWarp * prefetch.warp_bytes();
    shared_bytes = weights + (chunks() - held) * kMmaWarps * kChunkBytes;
  }
};

}  // namespace haste::cuda
