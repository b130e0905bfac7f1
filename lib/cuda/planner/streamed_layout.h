// The sizes and memory of the streamed kernel: the streamed and plain families.
//
// The product is cut into panels of outputs, and each sum into splits. A job is one split of one
// panel, and a block has one or a few jobs. It works through them in stages of two chunks.
#pragma once

#include "cuda/planner/plan.h"

namespace haste::cuda {

// Offsets and sizes are in bytes.
struct StreamedLayout {
  static constexpr int kMostRows = 128, kMostTiles = 6;
  static constexpr int kBandRows = 8;        // a tile's rows are a multiple of this
  static constexpr int kPlainRowBytes = 64;  // a plain tile has at most this many bytes per unit
  static constexpr int kPanel = kMmaWarps * kSlab;
  static constexpr int kStageChunks = 2, kStageSlabs = kStageChunks * kChunkSlabs;
  static constexpr int kStageBytes = kPanel * kStageChunks * kChunk * 2;  // of a block's R
  static constexpr int kStageScaleBytes = kStageSlabs * 2;  // of a row of a float32 operand
  static constexpr int kMostSlots = 8, kSlotMbarrierBytes = 16;
  static constexpr int kCounterBytes = 128;  // each counter in global memory has a cache line

  // Besides the MMA and pointwise warps, two warps are producers and two work the counters.
  static constexpr int kProducerThreads = 2 * kWarp;
  int threads = kMmaThreads + kPointwiseThreads + kWarpgroup;

  // A thread has fewer units where each takes many registers.
  static constexpr int lanes_for(const Variant& variant) {
    return variant.dtype == DType::kFloat64 || (variant.backward && variant.cell.norms) ? 2 : 4;
  }

  // What a pointwise thread keeps from step to step: its carry and, with norms, the product.
  static constexpr int carried_planes(const Variant& variant) {
    const CellInfo& cell = variant.cell;
    return cell.states + variant.backward * cell.vectors +
           (cell.norms > 0) * variant.received_planes();
  }

  int units = 0;        // of a row, a multiple of kSlab
  int outputs = 0;      // of the whole product
  int depth = 0;        // chunks that one job sums
  int jobs = 0;         // of the busiest block
  int multiplying = 0;  // blocks of a team that have jobs
  int slab_bytes = 0;   // kSlab values of each row of the operand
  int plane_bytes = 0;

  // Pointwise threads take a span at a time: a warp's piece of four rows or, if the cell has norms,
  // a block's piece of one row. A tile's spans form a table, through which a thread moves by these
  // steps. It takes `wrap_step` more rows whenever it passes the last column.
  int span_rows = 0, span_row_threads = 0;
  int columns = 0, column_step = 0, row_step = 0, wrap_step = 0;
  int rounds = 0;  // spans of the busiest thread

  // A thread with several spans keeps their carries in scratch memory. That is shared memory, as
  // [tile][round][plane][thread], or if it is too large the workspace, as [plane][row][units].
  bool pools = false;  // whether a thread sums the vectors' gradients of all its spans in registers
  int scratch_planes = 0;

  // Shared memory starts with the norms' shares. The pipeline has `operand_slots` stages of the
  // operand, and R has a ring of `weight_slots` stages.
  int mbarriers = kAlignment, inverses = mbarriers + kMostSlots * kSlotMbarrierBytes;
  int scratch = inverses + 2 * kMostRows * sizeof(float);
  int stage_scales = 0, operand = 0, operand_slots = 0, weights = 0, weight_slots = 0;
  int shared_bytes = scratch;

  // The workspace holds each tile's counters, operand, scales and partial sums, which start as
  // zeros. Then come each tile's scratch, and each block's packed R if it is streamed.
  size_t tile_operand = 2 * kCounterBytes, tile_scales = 0, tile_partials = 0, tile_bytes = 0;
  size_t tile_scratch_bytes = 0, packed_bytes = 0;

  constexpr int chunks() const { return jobs * depth; }
  constexpr int stages() const { return chunks() / kStageChunks; }

  // For a launch with this many tiles in all its teams.
  constexpr size_t scratch_at(size_t tiles) const { return tiles * tile_bytes; }
  constexpr size_t packed_at(size_t tiles) const {
    return tiles * (tile_bytes + tile_scratch_bytes);
  }

  constexpr StreamedLayout(const Variant& variant, const Plan& plan, const Card& card) {
    const bool plain = plan.family == Family::kPlain;
    units = round_up(variant.width, kSlab);
    outputs = variant.received_planes() * units;
    depth = ceil_div(ceil_div(variant.sent_planes() * units, kChunk), plan.splits);
    if (!plain) depth = round_up(depth, kStageChunks);
    const int panels = ceil_div(outputs, kPanel * plan.multicast);
    jobs = ceil_div(panels, plan.team / plan.multicast / plan.splits);
    multiplying = ceil_div(panels, jobs) * plan.splits * plan.multicast;
    slab_bytes = plan.rows * kSlab * (plain ? size_of(real_of(variant.dtype)) : 2);
    plane_bytes = units / kSlab * slab_bytes;

    const int scale_bytes =
        !plain && variant.dtype == DType::kFloat32 ? plan.rows * kStageScaleBytes : 0;
    divide_spans(variant, plan);
    place_scratch(variant, plan, card);
    if (!plain) place_stages(card, scale_bytes);

    const size_t all_chunks = size_t(plan.splits) * depth;
    tile_scales = tile_operand + all_chunks * kChunkSlabs * slab_bytes;
    tile_partials = round_up(tile_scales + all_chunks / kStageChunks * scale_bytes, kAlignment);
    tile_bytes = tile_partials + size_t(plan.splits) * outputs * plan.rows * size_of(variant.dtype);
  }

 private:
  // With norms, a block goes along its rows. Otherwise each warp stays in one column, unless there
  // are more columns than warps.
  constexpr void divide_spans(const Variant& variant, const Plan& plan) {
    const int warps = plan.team * kPointwiseThreads / kWarp;
    span_rows = variant.cell.norms ? 1 : 4;
    span_row_threads = variant.cell.norms ? kPointwiseThreads : kWarp / span_rows;
    const int table_rows = plan.rows / span_rows;
    columns = ceil_div(units, span_row_threads * plan.lanes);
    if (variant.cell.norms) {
      column_step = 1, wrap_step = plan.team;
      rounds = ceil_div(table_rows, plan.team) * columns;
    } else if (columns > warps) {
      column_step = warps, wrap_step = span_rows;
      rounds = ceil_div(table_rows * columns, warps);
    } else {
      row_step = warps / columns * span_rows;
      rounds = ceil_div(table_rows, warps / columns);
    }
  }

  constexpr void place_scratch(const Variant& variant, const Plan& plan, const Card& card) {
    pools = variant.backward && !variant.per_sequence && row_step > 0;
    scratch_planes = carried_planes(variant) - pools * variant.cell.vectors;
    const size_t unit_bytes = scratch_planes * size_of(real_of(variant.dtype));
    const size_t spans = size_t(plan.tiles) * rounds;
    // A thread's only carry stays in registers, unless norms need those.
    const size_t bytes =
        (spans > 1 || variant.cell.norms) * spans * kPointwiseThreads * plan.lanes * unit_bytes;
    if (bytes <= size_t(card.shared_bytes) / 7 * 3) {
      shared_bytes += bytes;
    } else {
      tile_scratch_bytes = unit_bytes * plan.rows * units;
    }
  }

  // Divides the rest of shared memory between the operand and R.
  constexpr void place_stages(const Card& card, int scale_bytes) {
    const int operand_bytes = kStageSlabs * slab_bytes, slot_bytes = operand_bytes + scale_bytes;
    const int free = card.shared_bytes - shared_bytes - kAlignment;
    // All of R stays if that leaves the operand a few slots. Otherwise each copy of a stage of the
    // operand comes with one of R, so a slot is of use only beside one of R's.
    const int spare = (free - int64_t{stages()} * kStageBytes) / slot_bytes;
    const int paired =
        smaller(free / (slot_bytes + kStageBytes), card.shared_bytes / 3 / slot_bytes + 1);
    operand_slots = smaller(larger(spare >= kMostSlots / 2 ? spare : paired, 2), kMostSlots);
    stage_scales = shared_bytes;
    operand = round_up(stage_scales + operand_slots * scale_bytes, kAlignment);
    weights = operand + operand_slots * operand_bytes;
    weight_slots = smaller(larger((card.shared_bytes - weights) / kStageBytes, 2), stages());
    shared_bytes = weights + weight_slots * kStageBytes;
    packed_bytes = weight_slots < stages() ? size_t(stages()) * kStageBytes : 0;
  }
};

}  // namespace haste::cuda
