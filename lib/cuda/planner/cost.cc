// The planner's cost model. Times are in cycles, fitted to what benchmarks/plans.cc measures on an
// H200 over random problems. Only the order that they give to the plans of one problem matters.
#include <algorithm>
#include <cmath>

#include "cuda/planner/plan.h"

namespace haste::cuda {
namespace {

constexpr double kCyclesPerMicrosecond = 1980;

// The largest of some times, and a little more when others are close to it.
double slowest(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += std::pow(time, 6);
  return std::pow(sum, 1.0 / 6);
}

// One coefficient for each pass.
struct ByPass {
  bool backward;
  double operator()(double forward_value, double backward_value) const {
    return backward ? backward_value : forward_value;
  }
};

// What a step's traffic with global memory takes, for all sequences that run at once.
double memory_cycles(const Problem& problem, double rows) {
  return 0.00063 * std::min<double>(problem.sequences(), rows) * problem.width *
         size_of(problem.dtype) * (2 * problem.cell.gates + 2.5);
}

// Blocks share a multiprocessor as far as its registers go, and warps a quarter of it.
double direct_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const int gates = problem.cell.gates, depth = plan.layout.depth;
  const int warps = plan.layout.tile_threads / kWarp;
  const int fit = std::max(512 / (95 + 10 * gates * depth) * 4 / warps, 1);
  const int blocks = ceil_div(plan.tasks, concurrent), waves = ceil_div(blocks, fit);
  const int together = ceil_div(blocks, waves);
  const bool scaled = problem.dtype == DType::kFloat32;
  const double own = gates * (13 * depth + 31 * plan.lanes);
  const double step = 120 + 37 * depth + scaled * (55 + 30 * (plan.lanes - 1) * depth) +
                      own * (1 + 0.03 * (together - 1) * warps) +
                      (46 + 0.85 * own) * (ceil_div(together * warps, 4) - 1);
  // A forward plan also serves inference, whose steps are an eighth shorter in this family alone.
  const double mean_step = slowest({step * ByPass{problem.backward}(15.0 / 16, 1),
                                    memory_cycles(problem, problem.sequences() / waves)});
  return 8300 + 930 * (blocks - 1) +
         waves * ((430 + 290 * scaled) * gates * depth + mean_step * (problem.steps + 1.0));
}

// A step is a chain of product, pointwise maths and exchanges, unless one of them is kept busy.
double resident_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const ByPass by{problem.backward};
  const Layout& at = plan.layout;
  const CellInfo& cell = problem.cell;
  const bool scaled = problem.dtype == DType::kFloat32;
  const bool cluster = plan.family == Family::kCluster, grid = plan.family == Family::kGrid;
  const bool cramped = !cell.norms && !plan.roomy();
  const int chunks = at.chunks(), others = plan.tiles - 1;

  // Two warps share each tensor core, and one alone cannot fill it.
  const double load =
      std::max<double>(ceil_div(at.outputs / kChunk * plan.splits, 4) * at.depth, 1.5 * chunks);
  const double multiply = by(210, 180) + by(220, 170) * scaled +
                          by(40, 37) * load * at.held / chunks + by(170, 160) * (chunks - at.held) +
                          by(0, 33) * at.jobs;

  const int warps = at.tile_threads / kWarp, values = plan.lanes * cell.gates * (1 + cell.norms);
  const double pointwise =
      values * (by(22, 38) * ceil_div(warps, 4) + by(9.7, 4.7) * others * warps) +
      by(40, 96) * (at.folded_sources > source_batch(plan.family, problem.backward)) +
      by(8.3, 7.5) * at.folded_sources * plan.lanes * problem.received_planes() +
      cramped * (by(48, 31) + by(250, 110) * scaled + by(250, 390) * grid);

  const double bytes = problem.backward ? at.scattered_bytes : plan.team * at.plane_bytes;
  const double per_byte =
      grid ? 0.043 + by(0.000091, 0.00023) * concurrent * plan.team : cluster * by(0.098, 0.07);
  const double rereads = grid * (std::ceil(bytes / 16 / kPollBatch / at.tile_threads) - 1);
  const double transfer = bytes * per_byte + by(700, 790) * rereads,
               latency = cluster * by(170, 130) + grid * by(1200, 1500);
  const double norms = cell.norms * (740 + cluster * by(450, 270) + grid * by(1200, 890) +
                                     by(0.089, 0.17) * at.share_bytes);
  const double clashes = others * (by(0.2, 0.81) * multiply + grid * by(36, 9.3));

  const double memory =
      memory_cycles(problem, concurrent * plan.tiles * plan.rows) * (1 + 0.4 * others);
  const double step = slowest({multiply + pointwise + transfer + latency + norms + clashes,
                               plan.tiles * multiply, plan.tiles * transfer, memory});
  const double packing = chunks * (1300 + scaled * (1300 + 14.0 * concurrent * plan.team));
  return 12000 + packing + grid * by(290, 2400) + step * (problem.steps + 1.0);
}

double streamed_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const ByPass by{problem.backward};
  const Layout& at = plan.layout;
  const bool scaled = problem.dtype == DType::kFloat32;
  const double chunks = at.chunks(), element = size_of(problem.dtype);
  const double blocks = double(concurrent) * at.multiplying, streamed = chunks - at.held;

  // A product waits for tensor cores or for fetches. Teams of one group fetch the same part of R,
  // and L2 keeps only some of it.
  const double copies = double(std::min(concurrent, problem.groups)) * at.multiplying;
  const double operand = blocks * chunks * plan.rows / plan.multicast;
  const double fetches = 0.012 * operand + 1.5 * blocks * streamed +
                         copies * (0.39 * streamed + 0.63 * std::max(streamed - at.kept, 0.0));
  const double products = plan.family == Family::kPlain
                              ? chunks * (600 + 30 * plan.rows)
                              : slowest({chunks * (63 + 1.3 * plan.rows) + 11 * streamed, fetches});
  const double multiply = 510 + products + 2.8 * at.jobs * plan.rows * element;

  const int rows = std::min(plan.rows, std::max(problem.batch, 1)), norms = problem.cell.norms;
  const double far_planes = (at.scratch_bytes > 0) * at.scratch_planes;
  const double pointwise = at.rounds * (by(2300, 2600) + 2100 * norms + 70 * far_planes +
                                        26 * plan.splits * problem.received_planes() * element);

  // A tile's traffic through L2, which slows as the memory of all tiles crowds the cache.
  const double sums = double(concurrent) * rows * plan.splits * at.outputs * element;
  const double traffic =
      (by(0.00021, 0.00029) * sums + by(0.18, 0.24) * memory_cycles(problem, concurrent * rows) +
       0.054 * fetches) *
      (1 + 2.9e-8 * at.packed_at);

  const double clashes = (plan.tiles - 1) * (0.15 * pointwise + 0.13 * traffic);
  const double chain = multiply + pointwise + 1.2 * traffic + clashes + 2700 +
                       230 * problem.backward * (plan.multicast - 1);
  return 12000 + chunks * (1200 + 3000 * scaled) +
         slowest({chain, plan.tiles * (multiply + 0.95 * traffic + 0.93 * pointwise)}) *
             problem.steps;
}

}  // namespace

double estimate_microseconds(const Problem& problem, const Plan& plan, int concurrent) {
  if (plan.family == Family::kDirect)
    return direct_cycles(problem, plan, concurrent) / kCyclesPerMicrosecond;
  const double cycles =
      (plan.resident() ? resident_cycles : streamed_cycles)(problem, plan, concurrent);
  return ceil_div(plan.tasks, concurrent) * cycles / kCyclesPerMicrosecond;
}

}  // namespace haste::cuda
