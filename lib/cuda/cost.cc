// The planner's cost model. Times are in cycles, fitted to what benchmarks/plans.cc measures on an
// H200 over random problems. Only the order that they give to the plans of one problem matters.
#include <algorithm>
#include <cmath>

#include "cuda/plan.h"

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

// Blocks share a multiprocessor as far as its registers go, and warps a quarter of it.
double direct_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const int gates = problem.cell.gates, depth = plan.layout.depth;
  const int warps = plan.layout.tile_threads / kWarp;
  const int fit = std::max(512 / (95 + 10 * gates * depth) * 4 / warps, 1);
  const int blocks = ceil_div(plan.tasks, concurrent), waves = ceil_div(blocks, fit);
  const int together = ceil_div(blocks, waves);
  const double step = 130 + 33 * depth + 20 * (together - 1) * warps +
                      gates * (18 * depth + 26 * plan.lanes) * ceil_div(together * warps, 4);
  return 8400 + waves * (310 * gates * depth + step * (problem.steps + 1.0));
}

// A step is a chain of product, pointwise maths and exchanges, unless one of them is kept busy.
double resident_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const ByPass by{problem.backward};
  const Layout& at = plan.layout;
  const CellInfo& cell = problem.cell;
  const bool scaled = problem.dtype == DType::kFloat32;
  const bool cluster = plan.family == Family::kCluster, grid = plan.family == Family::kGrid;
  const int chunks = at.chunks(), others = plan.tiles - 1;

  // Two warps share each tensor core, and one alone cannot fill it.
  const double load =
      std::max<double>(ceil_div(at.outputs / kChunk * plan.splits, 4) * at.depth, 1.5 * chunks);
  const double multiply = by(190, 90) + 250 * scaled + by(37, 42) * load * at.held / chunks +
                          195 * (chunks - at.held) + by(0, 40) * at.jobs;

  const int warps = at.tile_threads / kWarp, values = plan.lanes * cell.gates * (1 + cell.norms);
  const double pointwise =
      values * (by(31, 43) * ceil_div(warps, 4) + by(15, 14) * others * warps) +
      by(60, 100) * (at.folded_sources > source_batch(plan.family, problem.backward)) +
      10 * at.folded_sources * plan.lanes * problem.received_planes();

  const double bytes = problem.backward ? at.scattered_bytes : plan.team * at.plane_bytes;
  const double per_byte =
      grid ? 0.095 + by(0.00022, 0.00037) * concurrent * plan.team : cluster * by(0.118, 0.069);
  const double transfer = bytes * per_byte,
               latency = cluster * (by(150, 200) + 300 * scaled * others) + grid * by(1300, 2000);
  const double norms = cell.norms * (790 + cluster * by(200, 80) + grid * by(1040, 710) +
                                     by(0.15, 0.45) * at.share_bytes);
  const double clashes =
      others * (by(0.18, 0.6) * multiply + (grid ? by(400, 70) : by(0.25, 0) * transfer));

  const double rows = std::min<double>(problem.sequences(), concurrent * plan.tiles * plan.rows);
  const double memory = 0.0008 * rows * problem.width * size_of(problem.dtype) *
                        (2 * cell.gates + 3) * (1 + 0.08 * others);
  const double step = slowest({multiply + pointwise + transfer + latency + norms + clashes,
                               plan.tiles * multiply, plan.tiles * transfer, memory});
  return 11000 + 1150 * chunks * (1 + scaled) + grid * by(300, 1700) + step * (problem.steps + 1.0);
}

double streamed_cycles(const Problem& problem, const Plan& plan, int concurrent) {
  const ByPass by{problem.backward};
  const Layout& at = plan.layout;
  const bool scaled = problem.dtype == DType::kFloat32;
  const double chunks = at.chunks(), element = size_of(problem.dtype);
  const double products = plan.family == Family::kPlain
                              ? chunks * (1200 + 60 * plan.rows)
                              : chunks * (100 + by(3.5, 5.2) * plan.rows) + 2100 * scaled +
                                    by(2.2, 3.8) * (chunks - at.held) * concurrent * at.multiplying;
  const double multiply = by(2500, 500) + products + by(16, 5) * at.jobs * plan.rows * element;

  const int rows = std::min(plan.rows, std::max(problem.batch, 1)), norms = problem.cell.norms;
  const double rounds =
      norms
          ? ceil_div(rows, plan.team) * ceil_div(at.units, kRoleThreads * plan.lanes) * (1 + norms)
          : ceil_div(rows * ceil_div(at.units, kWarp * plan.lanes), plan.team * kMultipliers);
  const double partials = double(concurrent) * rows * plan.splits * at.outputs * element;
  const double pointwise =
      rounds * (by(3200, 2400) + by(43, 30) * plan.splits * problem.received_planes()) +
      by(0.0003, 0.0008) * partials;

  const double chain =
      (multiply + pointwise) * (1 + by(0.37, 0.56) * (plan.tiles - 1)) + by(300, 2900);
  return 2000 + 2000 * chunks * (1 + scaled) +
         slowest({chain, plan.tiles * multiply, plan.tiles * pointwise}) * problem.steps;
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
