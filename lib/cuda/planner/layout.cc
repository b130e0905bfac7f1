// The memory of each family of kernels.
//
// The operand of a product is a list of slabs, which hold kSlab values of each row of the tile. In
// a resident float32 layer, each slab ends with a tag for each row.
#include <algorithm>

#include "cuda/planner/plan.h"

namespace haste::cuda {
namespace {

constexpr int kSector = 32, kShareBytes = 16;
constexpr size_t kAlignment = 256;

int input_planes(const Problem& problem) {
  const CellInfo& cell = problem.cell;
  return problem.backward ? cell.saved + 1 + cell.reads_previous : cell.gates;
}

int ring_bytes(const Problem& problem, const Plan& plan, int ahead, int threads) {
  return threads / kWarp * ahead *
         ring_slot_bytes(input_planes(problem), plan.lanes * size_of(problem.dtype),
                         problem.backward && problem.cell.norms);
}

// What a streamed pointwise thread keeps: its carry and, with norms, the product.
size_t scratch_planes(const Problem& problem) {
  const CellInfo& cell = problem.cell;
  return cell.states + problem.backward * cell.vectors +
         (cell.norms > 0) * problem.received_planes();
}

// The operand, the table of scales, and the ring of inputs.
void lay_out_direct(const Problem& problem, Plan& plan) {
  Layout& at = plan.layout;
  at.tile_threads = ceil_div(problem.width, kSlab) * kWarp;
  at.depth = pieces_of(problem);
  at.ring = direct_operand_bytes(plan.rows, direct_row_bytes(problem.sent_planes(), at.depth)) +
            kDirectTableBytes;
  at.shared_bytes =
      at.ring + kDirectAhead * plan.rows *
                    direct_input_bytes(input_planes(problem), at.depth, size_of(problem.dtype));
}

// Forward, a block multiplies all of h into its own gates. Backward, it multiplies its own gates'
// gradients into all of h. Partial sums arrive as [source][pair of rows][units].
void lay_out_resident(const Problem& problem, const Limits& limits, Plan& plan) {
  Layout& at = plan.layout;
  const bool backward = problem.backward, cluster = plan.family == Family::kCluster;
  const bool grid = plan.family == Family::kGrid;
  const bool local_operand = backward || plan.family == Family::kBlock;
  at.units = ceil_div(ceil_div(problem.width, kSlab), plan.team) * kSlab;
  const int all_units = at.units * plan.team, own_gates = at.units * problem.cell.gates;
  at.outputs = round_up(backward ? all_units : own_gates, kChunk);
  at.depth = ceil_div(ceil_div(backward ? own_gates : all_units, kChunk), plan.splits);
  at.jobs = compiled_jobs(ceil_div(at.outputs / kChunk * plan.splits, kMmaWarps));
  const bool lone_job = at.outputs / kChunk * plan.splits < 2 * kMmaWarps;  // of some warp
  if (lone_job) at.depth = round_up(at.depth, 2);
  at.tile_threads = round_up(plan.rows * at.units / plan.lanes, kWarp);
  if (at.jobs > most_jobs(backward, plan.lanes) || at.depth > limits.shared_bytes / kChunkBytes ||
      at.tile_threads > kRoleThreads) {
    at.shared_bytes = limits.shared_bytes + 1;
    return;
  }
  const int most_held = register_chunks(limits.register_chunks, problem.cell.norms);
  at.held = std::min(at.chunks(), held_chunks(most_held, plan.lanes, at.jobs));

  // An odd number of sectors spreads a warp's stores over the banks.
  at.slab_bytes =
      (plan.rows + (problem.dtype == DType::kFloat32)) * kSector | local_operand * kSector;
  at.plane_bytes = at.units / kSlab * at.slab_bytes;
  at.operand_bytes = plan.splits * at.depth * (kChunk / kSlab) * at.slab_bytes;
  at.pair_bytes = backward ? 2 * at.units * size_of(problem.dtype) : 2 * at.outputs * 4;
  if (!(backward && grid)) at.pair_bytes += kSector;
  at.source_bytes = ceil_div(plan.rows, 2) * at.pair_bytes;
  at.sources = plan.splits * (backward ? plan.team : 1);
  at.folded_sources = at.sources;
  if (grid) {
    // Threads without units join in, until one batch each collects the channel.
    const int vectors = (backward ? at.sources * at.source_bytes : plan.team * at.plane_bytes) / 16;
    const int wanted = round_up(ceil_div(vectors, kPollBatch), kWarp),
              source_vectors = at.source_bytes / 16;
    at.tile_threads =
        std::max(at.tile_threads, std::min(wanted, kRoleThreads / plan.tiles / kWarp * kWarp));
    if (backward) {
      at.tile_threads = std::max(at.tile_threads, round_up(source_vectors, kWarp));
      at.folded_sources =
          std::min(at.tile_threads / source_vectors, ceil_div(at.sources, kPollBatch));
    }
  }
  at.product_bytes =
      round_up(at.folded_sources, source_batch(plan.family, backward)) * at.source_bytes;
  const int wire_rows = size_of(problem.dtype) == 2 || grid ? round_up(plan.rows, 2) : plan.rows;
  at.scattered_bytes = at.sources * wire_rows * at.units * size_of(problem.dtype);
  at.share_bytes = problem.cell.norms ? all_units / kSlab * plan.rows * kShareBytes : 0;

  // Multipliers load two chunks of operand ahead, which after the last one are of no use.
  const int operand_space = at.operand_bytes + 4 * at.slab_bytes;
  // What may be written for the next step while it is still read for this one has two copies.
  at.operand_flip = (cluster || (grid && backward)) * operand_space;
  at.product_flip = (cluster && backward) * at.product_bytes;
  at.operand = kTileHeader;
  at.product = at.operand + operand_space + at.operand_flip;
  at.shares = at.product + at.product_bytes + at.product_flip;
  at.outbox = at.shares + problem.cell.norms * at.share_bytes;
  const int outboxes =
      plan.team > 1 ? 1 + problem.cell.norms : 0;  // the operand's, then each norm's
  at.tile_bytes = round_up(at.outbox + outboxes * at.plane_bytes, 128);
  at.ring = plan.tiles * at.tile_bytes;
  at.shelves = at.ring + ring_bytes(problem, plan, kResidentAhead, plan.pointwise_threads());
  const int shelved = limits.shelves && !problem.cell.norms ? problem.cell.vectors : 0;
  at.weights = at.shelves + shelved * plan.pointwise_threads() * plan.lanes * sizeof(float);
  at.shared_bytes = at.weights + (at.chunks() - at.held) * kMmaWarps * kChunkBytes;

  if (!grid) return;
  at.channel_bytes = round_up(size_t(plan.team) * (backward ? at.scattered_bytes : at.plane_bytes) +
                                  problem.cell.norms * at.share_bytes,
                              kAlignment);
  at.workspace_bytes = at.zeroed_bytes = size_t(plan.teams) * plan.tiles * 2 * at.channel_bytes;
}

// With norms, a block goes along its rows. Otherwise each warp stays in one column, unless there
// are more columns than warps.
void lay_out_spans(const Problem& problem, Plan& plan) {
  Layout& at = plan.layout;
  const int norms = problem.cell.norms, warps = plan.team * kMmaWarps;
  const int rows = ceil_div(std::clamp(problem.batch, 1, plan.rows), span_rows(norms));
  at.columns = ceil_div(at.units, span_row_threads(norms) * plan.lanes);
  if (norms) {
    at.column_step = 1, at.wrap_step = plan.team;
    at.rounds = ceil_div(rows, plan.team) * at.columns;
  } else if (at.columns > warps) {
    at.column_step = warps, at.wrap_step = span_rows(norms);
    at.rounds = ceil_div(rows * at.columns, warps);
  } else {
    at.row_step = warps / at.columns * span_rows(norms);
    at.rounds = ceil_div(rows, warps / at.columns);
  }
}

// Scratch is in shared memory as [tile][round][plane][thread] if it leaves enough room there, and
// else in the workspace as [plane][row][units]. A lone carry stays in registers.
void lay_out_scratch(const Problem& problem, const Limits& limits, Plan& plan) {
  Layout& at = plan.layout;
  at.pools = problem.backward && !problem.per_sequence && at.row_step > 0;
  at.scratch_planes = scratch_planes(problem) - at.pools * problem.cell.vectors;
  const size_t unit_bytes = at.scratch_planes * size_of(real_of(problem.dtype));
  const size_t spans = size_t(plan.tiles) * at.rounds;
  const size_t bytes =
      (spans > 1 || problem.cell.norms) * spans * kRoleThreads * plan.lanes * unit_bytes;
  at.scratch = at.shared_bytes;
  if (bytes <= size_t(limits.shared_bytes) / 7 * 3) {
    at.shared_bytes += bytes;
  } else {
    at.scratch_bytes = unit_bytes * plan.rows * at.units;
  }
}

// Divides the rest of shared memory between places for the operand and slots for R.
void lay_out_stages(const Limits& limits, int scale_bytes, int copies, Layout& at) {
  const int stages = at.chunks() / kStageChunks, operand_bytes = kStageSlabs * at.slab_bytes;
  const int free = limits.shared_bytes - at.shared_bytes - kAlignment;
  const int place = operand_bytes + scale_bytes;
  // All of R stays if that leaves a few places. Otherwise a place is of use only beside a slot.
  const int spare = (free - int64_t{stages} * kStageBytes) / place;
  const int paired = std::min(free / (place + kStageBytes), limits.shared_bytes / 3 / place + 1);
  at.places = std::clamp(spare >= kMostPlaces / 2 ? spare : paired, 2, kMostPlaces);
  at.stage_scales = at.shared_bytes;
  at.operand = round_up(at.stage_scales + at.places * scale_bytes, kAlignment);
  at.weights = at.operand + at.places * operand_bytes;
  const int slots = std::min(std::max((limits.shared_bytes - at.weights) / kStageBytes, 2), stages);
  at.held = slots * kStageChunks;
  at.shared_bytes = at.weights + slots * kStageBytes;
  at.packed_bytes = slots < stages ? size_t(stages) * kStageBytes : 0;
  // L2 has two halves that both cache what is read, and the other buffers need room too.
  const int room = limits.l2_bytes / 5 * 2 / kStageBytes / (copies * at.multiplying);
  at.kept = stages - slots <= room ? at.chunks() : room * kStageChunks;
}

// A job multiplies `depth` chunks of the operand into one panel.
void lay_out_streamed(const Problem& problem, const Limits& limits, Plan& plan) {
  Layout& at = plan.layout;
  const bool plain = plan.family == Family::kPlain;
  at.units = round_up(problem.width, kSlab);
  at.outputs = problem.received_planes() * at.units;
  at.depth = ceil_div(ceil_div(problem.sent_planes() * at.units, kChunk), plan.splits);
  if (!plain) at.depth = round_up(at.depth, kStageChunks);
  const int panels = ceil_div(at.outputs, kPanel * plan.multicast);
  at.jobs = ceil_div(panels, plan.team / plan.multicast / plan.splits);
  at.multiplying = ceil_div(panels, at.jobs) * plan.splits * plan.multicast;
  at.slab_bytes = plan.rows * kSlab * (plain ? size_of(real_of(problem.dtype)) : 2);
  at.plane_bytes = at.units / kSlab * at.slab_bytes;

  // A launch packs R once for each group that its teams are in.
  const int groups = std::max(problem.groups, 1), per_group = plan.tasks / groups;
  const int copies = std::min(ceil_div(plan.teams - 1, per_group) + 1, groups);
  const int scale_bytes =
      !plain && problem.dtype == DType::kFloat32 ? plan.rows * kStageScaleBytes : 0;
  at.mbarriers = kAlignment;  // after the norms' shares
  at.inverses = at.mbarriers + kMostPlaces * kSlotMbarrierBytes;
  at.shared_bytes = at.inverses + 2 * kStreamedRows * sizeof(float);
  lay_out_spans(problem, plan);
  lay_out_scratch(problem, limits, plan);
  if (!plain) lay_out_stages(limits, scale_bytes, copies, at);

  const size_t chunks = size_t(plan.splits) * at.depth;
  at.scales = chunks * (kChunk / kSlab) * at.slab_bytes;
  at.partials = round_up(at.scales + chunks / kStageChunks * scale_bytes, kAlignment);
  at.channel_bytes =
      at.partials + size_t(plan.splits) * at.outputs * plan.rows * size_of(problem.dtype);

  // The workspace holds all counters, operands and partial sums, which start as zeros, then each
  // tile's scratch, then the packed R that is streamed.
  const size_t tiles = size_t(plan.teams) * plan.tiles;
  at.tiles_at = tiles * 2 * kCounterBytes;
  at.zeroed_bytes = at.tiles_at + tiles * at.channel_bytes;
  at.packed_at = at.zeroed_bytes + tiles * at.scratch_bytes;
  at.workspace_bytes = at.packed_at + copies * at.multiplying * at.packed_bytes;
}

}  // namespace

void lay_out(const Problem& problem, const Limits& limits, Plan& plan) {
  plan.layout = {};
  if (plan.family == Family::kElementwise) {
    plan.layout.shared_bytes = ring_bytes(problem, plan, kElementwiseAhead, kElementwiseThreads);
  } else if (plan.family == Family::kDirect) {
    lay_out_direct(problem, plan);
  } else if (plan.resident()) {
    lay_out_resident(problem, limits, plan);
  } else {
    lay_out_streamed(problem, limits, plan);
  }
}

// The planner keeps within this, and a streamed plan of one team and one small tile always does.
size_t workspace_bytes(const Problem& problem) {
  constexpr size_t kMostRows = 512, kMostGroups = 8, kMostChannelBytes = 64 << 20;
  if (!problem.cell.dense) return kAlignment;
  const size_t groups = std::max(problem.groups, 1), gates = problem.cell.gates;
  const size_t units = round_up(problem.width, kStageChunks * kChunk),
               element = size_of(problem.dtype);
  const size_t rows = std::min(groups * round_up(std::max(problem.batch, 1), kBandRows), kMostRows);
  const size_t splits = std::clamp<size_t>(units / 128, 1, 8);
  const size_t row =
      units * (splits * gates * element + (problem.sent_planes() + 1 + scratch_planes(problem)) *
                                              size_of(real_of(problem.dtype)));
  const size_t channel =
      problem.backward * std::min(rows * units * units * element / 8, kMostChannelBytes);
  const size_t packed =
      round_up(problem.received_planes() * units, kPanel) * problem.sent_planes() * units * 2;
  return rows * (row + 2 * kCounterBytes) + channel +
         std::min(groups, kMostGroups) * (packed + packed / 8);
}

}  // namespace haste::cuda
