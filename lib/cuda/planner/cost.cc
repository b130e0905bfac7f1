#include "cuda/planner/cost.h"

#include <algorithm>
#include <cmath>

#include "cuda/planner/direct_layout.h"
#include "cuda/planner/resident_layout.h"
#include "cuda/planner/streamed_layout.h"

namespace haste::cuda {
namespace {

constexpr double kCyclesPerMicrosecond = 1980;

// The largest of some times, and a little more when others are close to it.
double slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 6);
  return std::pow(sum, 1.0 / 6);
}

// The bytes that one step of `rows` sequences moves to and from global memory.
double step_bytes(const Problem& problem, double rows) {
  return std::min<double>(problem.sequences(), rows) * problem.width * size_of(problem.dtype) *
         (2 * problem.cell.gates + 2.5);
}

// Blocks share a multiprocessor as far as its registers go, and warps share a quarter of it.
double direct_cycles(const Problem& problem, const DirectLayout& layout, const Schedule& schedule,
                     const Coefficients& k) {
  const int gates = problem.cell.gates, depth = layout.depth, lanes = schedule.plan.lanes;
  const int warps = layout.threads / kWarp, registers = 64 + 10 * gates * depth;
  const int fit = std::max(512 / registers * 4 / warps, 1);
  const int blocks = ceil_div(schedule.tasks, schedule.concurrent), waves = ceil_div(blocks, fit);
  const int together = ceil_div(blocks, waves);
  const bool scaled = problem.dtype == DType::kFloat32;

  const double work = gates * (k.direct_chunk * depth + k.direct_value * lanes);
  const double chain =
      k.direct_step + k.direct_depth * depth +
      scaled * (k.direct_scaled + k.direct_scaled_wide * (lanes - 1) * depth) +
      work * (1 + k.direct_crowding * (together - 1) * warps) +
      (k.direct_turn + k.direct_turn_work * work) * (ceil_div(together * warps, 4) - 1);
  const double step = slowest({chain, k.memory * step_bytes(problem, problem.sequences() / waves)});
  const double loading = (k.direct_load + k.direct_load_scaled * scaled) * gates * depth;
  return k.direct_launch + k.direct_block * (blocks - 1) +
         waves * (loading + step * (problem.steps + 1.0));
}

// A step is a chain of product, pointwise maths and exchanges, unless one of them is kept busy.
double resident_cycles(const Problem& problem, const ResidentLayout& layout,
                       const Schedule& schedule, const Coefficients& k) {
  const Plan& plan = schedule.plan;
  const CellInfo& cell = problem.cell;
  const bool scaled = problem.dtype == DType::kFloat32;
  const bool cluster = plan.family == Family::kCluster, grid = plan.family == Family::kGrid;
  const int chunks = layout.chunks(), others = plan.tiles - 1;
  const int blocks = schedule.concurrent * plan.team;

  // Two warps share each tensor core, and one alone cannot fill it.
  const int all_jobs = layout.outputs / kChunk * plan.splits;
  const double load = std::max<double>(ceil_div(all_jobs, 4) * layout.depth, 1.5 * chunks);
  const double multiply =
      k.mma + k.mma_scaled * scaled + k.mma_held * load * layout.held / chunks +
      k.mma_shared * (chunks - layout.held) + k.mma_job * layout.jobs + k.mma_depth * layout.depth +
      k.mma_lone * (layout.jobs == 1) * layout.depth +
      k.mma_sums * all_jobs * ceil_div(plan.rows, 2) * (problem.backward && !scaled ? 1 : 2);

  const int warps = layout.tile_threads / kWarp,
            values = plan.lanes * cell.gates * (1 + cell.norms);
  const double pointwise =
      values * (k.value * ceil_div(warps, 4) + k.value_of_others * others * warps) +
      k.source * layout.stored_sources * plan.lanes * problem.received_planes() + k.warp * warps +
      k.many_warps * (warps > 1) + k.ragged * !plan.full +
      k.odd_rows * (plan.rows > 1 && plan.rows % 2) +
      k.scaled_value * scaled * plan.lanes * problem.sent_planes() *
          ceil_div(plan.tiles * warps, 4);

  const double bytes = problem.backward ? layout.scattered_bytes : plan.team * layout.plane_bytes;
  const double per_byte =
      grid ? k.grid_byte + k.grid_byte_crowding * blocks : cluster * k.cluster_byte;
  const double polls = std::ceil(bytes / 16 / layout.kPollBatch / layout.tile_threads);
  const double transfer = bytes * per_byte + grid * k.grid_poll * (polls - 1);
  const double latency =
      cluster * (k.cluster_latency + k.cluster_block * plan.team + k.cluster_crowding * blocks) +
      grid * (k.grid_latency + k.grid_block * plan.team);
  const double norms = cell.norms * (k.norm + cluster * k.norm_cluster + grid * k.norm_grid +
                                     k.norm_byte * layout.share_bytes + k.norm_warp * warps);
  const double clashes =
      others * (k.clash * multiply + grid * k.clash_grid + k.clash_norm * norms + k.clash_tile);

  const double memory = k.memory *
                        step_bytes(problem, schedule.concurrent * plan.tiles * plan.rows) *
                        (1 + k.memory_tile * others);
  const double step = slowest({multiply + pointwise + transfer + latency + norms + clashes,
                               k.mma_busy * plan.tiles * multiply, plan.tiles * transfer, memory});
  const double loading = chunks * (k.load + scaled * (k.load_scaled + k.load_crowding * blocks));
  return k.launch + loading + grid * k.launch_grid + step * (problem.steps + 1.0);
}

double streamed_cycles(const Problem& problem, const StreamedLayout& layout,
                       const Schedule& schedule, const Coefficients& k) {
  const Plan& plan = schedule.plan;
  const bool scaled = problem.dtype == DType::kFloat32;
  const double chunks = layout.chunks(), element = size_of(problem.dtype);
  const double teams = schedule.concurrent, blocks = teams * layout.multiplying;
  const double streamed = chunks - layout.weight_slots * layout.kStageChunks;
  const double missed = std::max(streamed - schedule.l2_stages * layout.kStageChunks, 0.0);

  // A product waits for tensor cores or for copies. Teams of one group read the same part of R,
  // and L2 keeps only some of it.
  const double lists = std::min<double>(teams, problem.groups) * layout.multiplying;
  const double copies = k.copy_operand * blocks * chunks * plan.rows / plan.multicast +
                        k.copy_weights * blocks * streamed +
                        lists * (k.copy_distinct * streamed + k.copy_missed * missed);
  const double stages = chunks * (k.stage + k.stage_row * plan.rows + k.stage_scaled * scaled +
                                  k.stage_multicast * (plan.multicast - 1)) +
                        k.stage_streamed * streamed +
                        k.stage_starved * streamed /
                            std::max(std::min(layout.operand_slots, layout.weight_slots) - 1, 1);
  const double products = plan.family == Family::kPlain
                              ? chunks * (k.plain_chunk + k.plain_row * plan.rows)
                              : slowest({stages, copies});
  const double multiply = k.product + products + k.emit * layout.jobs * plan.rows * element;

  const int rows = std::min(plan.rows, problem.batch);
  const double far_planes = (layout.tile_scratch_bytes > 0) * layout.scratch_planes;
  const double pointwise =
      layout.rounds * (k.span + k.span_norm * problem.cell.norms + k.span_far * far_planes +
                       k.span_source * plan.splits * problem.received_planes() * element);

  // A tile's traffic through L2, which slows as the memory of all tiles crowds the cache.
  const double sums = teams * rows * plan.splits * layout.outputs * element;
  const double traffic =
      (k.l2_sums * sums + k.l2_inputs * step_bytes(problem, teams * rows) + k.l2_copies * copies) *
      (1 + k.l2_crowding * layout.packed_at(size_t(schedule.teams) * plan.tiles));

  const double clashes = (plan.tiles - 1) * (k.clash_span * pointwise + k.clash_l2 * traffic);
  const double chain = multiply + pointwise + k.chain_l2 * traffic + clashes + k.chain +
                       k.chain_block * plan.team + k.chain_multicast * (plan.multicast - 1);
  const double busy = plan.tiles * (multiply + k.busy_l2 * traffic + k.busy_span * pointwise);
  return k.streamed_launch + chunks * (k.pack + k.pack_scaled * scaled) +
         slowest({chain, busy}) * problem.steps;
}

}  // namespace

double estimate_microseconds(const Problem& problem, const Card& card, const Schedule& schedule,
                             const Coefficients& k) {
  const Plan& plan = schedule.plan;
  if (plan.family == Family::kDirect)
    return direct_cycles(problem, {problem, plan, card}, schedule, k) / kCyclesPerMicrosecond;
  const double cycles = plan.resident()
                            ? resident_cycles(problem, {problem, plan, card}, schedule, k)
                            : streamed_cycles(problem, {problem, plan, card}, schedule, k);
  return ceil_div(schedule.tasks, schedule.concurrent) * cycles / kCyclesPerMicrosecond;
}

}  // namespace haste::cuda
