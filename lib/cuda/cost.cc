// The planner's cost model. Times are in cycles of an H100, fitted to benchmarks/plans.cc.
#include <algorithm>

#include "cuda/plan.h"

namespace haste::cuda {
namespace {

constexpr double kCyclesPerMicrosecond = 1750;

double resident_step(const Problem& problem, const Plan& plan) {
  const Layout& at = plan.layout;
  const bool scaled = problem.dtype == DType::kFloat32;
  const int jobs = at.jobs;
  const double multiply = 200 + 100 * scaled + at.held * (55) + (at.chunks() - at.held) * 150 + jobs * 50;
  const double warps = at.tile_threads / kWarp;
  const double each = 120 + 45 * plan.lanes + at.folded_sources * (problem.backward ? 10 : 5 * problem.cell.gates);
  const double wire = problem.backward ? at.sources * round_up(plan.rows, 2) * at.units * size_of(problem.dtype)
                                       : at.operand_bytes;
  const double latency = plan.family == Family::kBlock ? 60 : plan.family == Family::kCluster ? 450 : 1200;
  const double transfer = plan.family == Family::kBlock ? 0 : wire / 16;
  const double chain = multiply + each * (1 + warps / 8) + transfer + latency +
                       problem.cell.norms * (600 + latency);
  return std::max({chain, plan.tiles * multiply, plan.tiles * transfer}) + 20 * plan.tiles;
}

double streamed_step(const Problem& problem, const Plan& plan) {
  const Layout& at = plan.layout;
  const double chunk = plan.family == Family::kPlain ? 800 : 40 + plan.rows * 4.5;
  const double multiply = 1500 + at.held * chunk + (at.chunks() - at.held) * std::max(chunk, 300.0);
  const double rounds = problem.cell.norms
      ? ceil_div(plan.rows, plan.team) * ceil_div(at.units, kRoleThreads * plan.lanes) * (1 + problem.cell.norms)
      : ceil_div(plan.rows * ceil_div(at.units, kWarp * plan.lanes), plan.team * kMultipliers);
  const double pointwise = 3500 + rounds * (1500 + 40 * plan.splits);
  return std::max({multiply + pointwise, plan.tiles * multiply, plan.tiles * pointwise});
}

}  // namespace

double estimate_microseconds(const Problem& problem, const Plan& plan, int concurrent) {
  const double step = plan.resident() ? resident_step(problem, plan) : streamed_step(problem, plan);
  const double start = 6000 + 500.0 * plan.layout.chunks();
  return ceil_div(plan.tasks, concurrent) * (start + step * problem.steps) / kCyclesPerMicrosecond;
}

}  // namespace haste::cuda
