// The planner: a pure function from a problem and a GPU's limits to a way of running it.
//
// A team of blocks holds one copy of R and takes tiles * rows sequences of one group through all
// their steps. In each block, eight multiplier warps do the product and the other warps do the
// cell's pointwise maths. Tiles take turns, so that both kinds of warp and the exchange overlap.
// Only in the direct family does each warp do both.
#pragma once

#include <string>
#include <vector>

#include "core/problem.h"
#include "cuda/planner/limits.h"

namespace haste::cuda {

constexpr int kWarp = 32;
constexpr int kMmaWarps = 8;  // warps
constexpr int kRoleThreads = kMmaWarps * kWarp, kBlockThreads = 2 * kRoleThreads;
// A streamed block has four more warps: two fetch, and two mind the counters.
constexpr int kProducerThreads = 2 * kWarp, kStreamedThreads = kBlockThreads + 4 * kWarp;
constexpr int kPairRegisters = 65536 / kRoleThreads;  // of one thread of each role
constexpr int kTileHeader = 96;  // bytes before the operand: mbarriers, scales and barriers
constexpr int kElementwiseThreads = 64;

constexpr int kSlab = 16;   // units that travel together: the depth of one tensor core product
constexpr int kChunk = 32;  // R is held in square chunks of this side
constexpr int kChunkBytes = kChunk * kChunk * 2;

constexpr int kResidentRows = 8, kResidentTiles = 4;
constexpr int kStreamedRows = 128, kStreamedTiles = 6;
constexpr int kPlainRowBytes = 64;  // a tile of the plain family has this many bytes per unit
constexpr int kPanel = kMmaWarps * kSlab;  // outputs of one job of a streamed block

// Streamed pointwise threads take a span at a time: a warp's piece of a few rows or, if the cell
// has norms, a block's piece of one.
constexpr int span_rows(int norms) { return norms ? 1 : 4; }
constexpr int span_row_threads(int norms) { return norms ? kRoleThreads : kWarp / span_rows(0); }

// The steps by which inputs are fetched early.
constexpr int kResidentAhead = 4, kDirectAhead = 8, kElementwiseAhead = 12;

// In a direct block, a plane of a sequence is a few pieces long. Two lanes serve only short ones.
constexpr int kPiece = 32, kPieceBytes = 2 * kPiece;  // of the operand
constexpr int direct_pieces(int lanes) { return lanes == 1 ? 4 : 2; }
constexpr int direct_rows(int lanes) { return 2 * lanes; }
inline int pieces_of(const Problem& problem) { return ceil_div(problem.width, kPiece); }

// One sequence's part of a direct block's operand, and of a step's inputs with their control.
// Both are padded to put neighbouring sequences in different banks.
constexpr int direct_row_bytes(int planes, int pieces) {
  return round_up(planes, 2) * pieces * kPieceBytes + 2 * kSlab;
}
constexpr int direct_input_bytes(int planes, int pieces, int element_bytes) {
  return ((planes * element_bytes / 2 + 1) * pieces | 1) * kPieceBytes;
}
// Two copies of the operand, and as much again that is never read.
constexpr int direct_operand_bytes(int rows, int row_bytes) { return 2 * 2 * rows * row_bytes; }
constexpr int kDirectTableBytes = 4 * kMmaWarps * sizeof(float);  // see direct_scales.cuh

// A streamed product goes by stages of a few chunks, whose operands take turns in a few places.
constexpr int kStageChunks = 2, kStageSlabs = kStageChunks * kChunk / kSlab, kBandRows = 8;
constexpr int kStageBytes = kPanel * kStageChunks * kChunk * 2;  // of a block's R
constexpr int kStageScaleBytes = kStageSlabs * 2;                // of a row of float32 operand
constexpr int kMostPlaces = 8, kSlotMbarrierBytes = 16;

constexpr int kPollBatch = 8;       // vectors that a thread waits for at once
constexpr int kCounterBytes = 128;  // counters in global memory each have a cache line

// Where things are, in bytes. layout.cc has the details.
struct Layout {
  int units;         // per block; streamed: per row. A multiple of kSlab.
  int outputs;       // of a block's product, in whole chunks; streamed: of the team's
  int depth;         // chunks summed by one job; direct: pieces of a plane
  int jobs;          // of the busiest warp
  int multiplying;   // streamed: how many of the team's blocks have jobs
  int held;          // chunks of that warp that are in registers; streamed: in shared memory
  int kept;          // streamed: of its other chunks, how many L2 is asked to keep
  int places;        // streamed: stages of the operand that shared memory has room for
  int slab_bytes;    // of the operand
  int plane_bytes;   // of the operand: the slabs of `units`
  int tile_threads;  // direct and resident: pointwise threads of a tile

  // Resident, in each tile's shared memory.
  int operand, operand_bytes, product, product_bytes, source_bytes, pair_bytes, sources;
  int operand_flip, product_flip;  // from each to its second copy; 0 if it has none
  int scattered_bytes;             // that a block receives backward
  int folded_sources;              // what is left of the sources once a grid has collected them
  int outbox, shares, share_bytes, tile_bytes;

  // Streamed. A tile's spans are a table, and a thread goes through its own by these steps.
  int columns, column_step, row_step, wrap_step;
  int rounds;          // spans of the busiest thread
  int scratch_planes;  // that a span keeps from step to step
  bool pools;  // a thread adds up the vectors' gradients of all its spans, and keeps them itself

  // In the block's shared memory.
  int mbarriers, inverses, stage_scales, scratch, ring, shelves, weights, shared_bytes;

  // In each tile's part of the workspace.
  size_t channel_bytes, scales, partials, scratch_bytes;
  // In the workspace.
  size_t zeroed_bytes, tiles_at, packed_at, packed_bytes, workspace_bytes;

  HASTE_INLINE int chunks() const { return jobs * depth; }
};

struct Plan {
  Family family;
  int team;             // blocks in a team
  int tiles, rows;      // tiles per team, and sequences per tile
  int lanes;            // neighbouring units per pointwise thread
  int splits;           // parts of each sum that different warps or blocks take
  int multicast;        // streamed: 2 if pairs of blocks share their fetches of the operand, or 1
  int64_t tasks;        // teams that the whole problem needs
  int teams;            // of those, how many one launch takes
  double microseconds;  // estimated
  Layout layout;

  HASTE_INLINE bool resident() const { return family >= Family::kBlock && family <= Family::kGrid; }
  HASTE_INLINE int pointwise_threads() const { return tiles * layout.tile_threads; }
  // Whether half of the pointwise warps are idle, and can give their registers to the rest.
  HASTE_INLINE bool roomy() const { return pointwise_threads() <= kRoleThreads / 2; }
  HASTE_INLINE bool cooperative() const { return family >= Family::kGrid; }
};

template <class F>
void for_each_field(const Plan& plan, F&& f) {
  f("family", kFamilyNames[int(plan.family)]);
  f("team", plan.team);
  f("tiles", plan.tiles);
  f("rows", plan.rows);
  f("lanes", plan.lanes);
  f("splits", plan.splits);
  f("multicast", plan.multicast);
  f("tasks", plan.tasks);
  f("teams", plan.teams);
  f("shared_bytes", plan.layout.shared_bytes);
  f("workspace_bytes", plan.layout.workspace_bytes);
  f("microseconds", plan.microseconds);
}

// How many chunks of R a resident warp holds in registers. Hopper can give the multipliers some of
// the pointwise warps' registers, unless norms need them.
constexpr int kFewChunks = 5, kManyChunks = 8;
constexpr int register_chunks(int most, int norms) {
  return norms ? smaller(most, kFewChunks) : most;
}

// The lanes that the kernels are compiled for. Resident cells without norms also have four.
constexpr int kNarrowLanes = 2;
constexpr int streamed_lanes(int element_bytes, bool backward, int norms) {
  return element_bytes == 8 || (backward && norms) ? kNarrowLanes : 4;
}

// Wide pointwise threads leave a warp with more than two jobs registers for one chunk less.
constexpr int held_chunks(int register_chunks, int lanes, int jobs) {
  return register_chunks - (register_chunks == kManyChunks && lanes > kNarrowLanes && jobs > 2);
}

// How many jobs a resident warp can have. Only even numbers above four are compiled.
constexpr int most_jobs(bool backward, int lanes) {
  return backward && lanes == kNarrowLanes ? 8 : 4;
}
constexpr int compiled_jobs(int jobs) { return jobs > 4 ? round_up(jobs, 2) : jobs; }

// A resident block adds partial sums in batches of this many, and keeps zeros for the rest of one.
constexpr int source_batch(Family family, bool backward) {
  const bool is_team = family == Family::kCluster || family == Family::kGrid;
  return (is_team ? 2 : 1) * (backward ? 2 : 1);
}

// One warp's share of one step in the ring of prefetched inputs: planes, scales and control.
constexpr int ring_slot_bytes(int planes, int value_bytes, bool scales) {
  return kWarp * (planes * value_bytes + scales * kMaxNorms * int(sizeof(float)) + kNarrowControl);
}

// Enough for the problem and for any smaller batch, on any GPU.
size_t workspace_bytes(const Problem& problem);

// Fills in the layout of a plan whose other fields are set.
void lay_out(const Problem& problem, const Limits& limits, Plan& plan);

// The time of a laid-out plan, of which `concurrent` teams run at once.
double estimate_microseconds(const Problem& problem, const Plan& plan, int concurrent);

// Every plan that fits the limits, and the fastest of them. make_plan throws if there is none.
std::vector<Plan> candidate_plans(const Problem& problem, const Limits& limits);
Plan make_plan(const Problem& problem, const Limits& limits);

std::string describe(const Plan& plan);

}  // namespace haste::cuda
