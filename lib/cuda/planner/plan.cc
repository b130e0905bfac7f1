#include "cuda/planner/plan.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>

namespace haste::cuda {
namespace {

bool needs_plain(const Problem& problem, const Limits& limits) {
  // LayerNorm of a few values can magnify rounding errors many times.
  const bool fragile = problem.cell.norms && problem.hidden < kSlab;
  return limits.register_chunks == 0 || problem.dtype == DType::kFloat64 ||
         (problem.dtype == DType::kFloat32 && (problem.exact || fragile));
}

// The rows of a tile are a multiple of this.
int row_grain(Family family) {
  if (family == Family::kDirect) return direct_rows(1);
  return family == Family::kStreamed ? kBandRows : family == Family::kPlain ? kResidentRows : 1;
}

class Search {
 public:
  Search(const Problem& problem, const Limits& limits)
      : problem_(problem), limits_(limits), workspace_(workspace_bytes(problem)) {}

  std::vector<Plan> run() && {
    if (!problem_.cell.dense) {
      elementwise();
    } else if (needs_plain(problem_, limits_) || limits_.family == int(Family::kPlain)) {
      streamed(Family::kPlain, kPlainRowBytes / size_of(real_of(problem_.dtype)), 1);
    } else {
      direct();
      resident();
      streamed(Family::kStreamed, kStreamedRows, 1);
      if (limits_.register_chunks == kManyChunks && limits_.largest_cluster > 1)
        streamed(Family::kStreamed, kStreamedRows, 2);
    }
    return std::move(found_);
  }

 private:
  void elementwise() {
    Plan plan{};
    plan.family = Family::kElementwise, plan.lanes = kNarrowLanes;
    plan.team = plan.tiles = plan.rows = plan.splits = plan.multicast = 1;
    plan.tasks = ceil_div(problem_.sequences() * problem_.width / plan.lanes, kElementwiseThreads);
    plan.teams = std::min<int64_t>(plan.tasks, INT_MAX);
    lay_out(problem_, limits_, plan);
    found_.push_back(plan);
  }

  void direct() {
    if (problem_.cell.norms) return;
    for (int lanes = 1; lanes <= 2 && pieces_of(problem_) <= direct_pieces(lanes); ++lanes)
      consider(Family::kDirect, 1, 1, direct_rows(lanes), lanes, 1, limits_.multiprocessors);
  }

  void resident() {
    const int slabs = ceil_div(problem_.width, kSlab);
    for (int team = 1; team <= std::min(slabs, limits_.multiprocessors); ++team) {
      if (ceil_div(slabs, ceil_div(slabs, team)) != team) continue;  // a block would be empty
      if (team == 1) {
        resident(Family::kBlock, team, limits_.multiprocessors);
        continue;
      }
      const int fit = limits_.multiprocessors / team;
      if (team <= limits_.largest_cluster) {
        resident(Family::kCluster, team, std::min(fit, limits_.clusters[team]));
      }
      resident(Family::kGrid, team, fit);
    }
  }

  void resident(Family family, int team, int fit) {
    for (int lanes = kNarrowLanes; lanes <= (problem_.cell.norms ? kNarrowLanes : 4); lanes *= 2) {
      for (int splits = 1; splits <= kMmaWarps; splits *= 2) {
        for (int tiles = 1; tiles <= kResidentTiles; ++tiles) {
          for (int rows = 1; rows <= kResidentRows; ++rows) {
            consider(family, team, tiles, rows, lanes, splits, fit);
          }
        }
      }
    }
  }

  void streamed(Family family, int most_rows, int multicast) {
    constexpr int kMostSplits = 64;
    const int lanes =
        streamed_lanes(size_of(problem_.dtype), problem_.backward, problem_.cell.norms);
    const int units = round_up(problem_.width, kSlab);
    const int panels = ceil_div(problem_.received_planes() * units, kPanel * multicast);
    const int pieces = ceil_div(problem_.sent_planes() * units,
                                family == Family::kPlain ? kChunk : kStageChunks * kChunk);
    // Twins count as one block here.
    const int room = std::min(limits_.multiprocessors / multicast,
                              multicast > 1 ? limits_.clusters[multicast] : INT_MAX);
    for (int splits = 1; splits <= std::min({pieces, kMostSplits, room}); ++splits) {
      if (ceil_div(pieces, ceil_div(pieces, splits)) != splits) continue;
      const int team = splits * ceil_div(panels, ceil_div(panels, room / splits));
      for (int tiles = 1; tiles <= kStreamedTiles; ++tiles) {
        for (int rows = row_grain(family); rows <= most_rows; rows += row_grain(family)) {
          consider(family, team * multicast, tiles, rows, lanes, splits, room / team, multicast);
          // Multiprocessors that are left over can share the pointwise work.
          const int teams = std::min<int64_t>(room / team, tasks(tiles * rows));
          if (const int wider = room / teams; wider > team)
            consider(family, wider * multicast, tiles, rows, lanes, splits, teams, multicast);
        }
      }
    }
  }

  int64_t tasks(int rows) const {
    return int64_t{std::max(problem_.groups, 1)} * ceil_div(std::max(problem_.batch, 1), rows);
  }

  // `fit` teams can be on the GPU at once.
  void consider(Family family, int team, int tiles, int rows, int lanes, int splits, int fit,
                int multicast = 1) {
    const auto allows = [](int fixed, int value) { return fixed < 0 || fixed == value; };
    if (fit < 1 || !allows(limits_.family, int(family)) || !allows(limits_.team, team) ||
        !allows(limits_.tiles, tiles) || !allows(limits_.rows, rows) ||
        !allows(limits_.lanes, lanes) || !allows(limits_.splits, splits) ||
        !allows(limits_.multicast, multicast)) {
      return;
    }
    Plan plan{family, team, tiles, rows, lanes, splits, multicast, 0, 0, 0, {}};
    const int batch = std::max(problem_.batch, 1), grain = row_grain(family);
    const int per_group = ceil_div(batch, tiles * rows);
    const bool oversized = per_group * int64_t{tiles} * (rows - grain) >= batch ||
                           per_group * int64_t{tiles - 1} * rows >= batch;
    if (oversized && limits_.rows < 0 && limits_.tiles < 0) return;
    plan.tasks = tasks(tiles * rows);
    plan.teams = std::min<int64_t>(plan.tasks, plan.cooperative() ? fit : INT_MAX / team);
    lay_out(problem_, limits_, plan);
    while (plan.layout.workspace_bytes > workspace_ && plan.teams > 1) {
      plan.teams /= 2;
      lay_out(problem_, limits_, plan);
    }
    const Layout& layout = plan.layout;
    if (layout.workspace_bytes > workspace_ || layout.shared_bytes > limits_.shared_bytes ||
        plan.pointwise_threads() > kRoleThreads) {
      return;
    }
    plan.microseconds = estimate_microseconds(problem_, plan, std::min(fit, plan.teams));
    found_.push_back(plan);
  }

  const Problem& problem_;
  const Limits& limits_;
  size_t workspace_;
  std::vector<Plan> found_;
};

Plan fastest_plan(const Problem& problem, const Limits& limits) {
  const std::vector<Plan> plans = candidate_plans(problem, limits);
  if (plans.empty())
    throw std::invalid_argument("no kernel fits this problem within the GPU's limits");
  return *std::min_element(plans.begin(), plans.end(), [](const Plan& a, const Plan& b) {
    return a.microseconds < b.microseconds;
  });
}

}  // namespace

std::vector<Plan> candidate_plans(const Problem& problem, const Limits& limits) {
  if (limits.multiprocessors < 1) return {};
  return Search(problem, limits).run();
}

// The search takes longer than a small kernel does, so its results are remembered.
Plan make_plan(const Problem& problem, const Limits& limits) {
  constexpr size_t kRemembered = 1 << 12, kSizes = 9;
  using Key = std::array<int, kSizes + sizeof(Limits) / sizeof(int)>;
  static std::mutex mutex;
  static std::map<Key, Plan> plans;
  Key key{problem.cell.index, int(problem.dtype),   problem.backward,
          problem.exact,      problem.per_sequence, problem.groups,
          problem.batch,      problem.steps,        problem.hidden};
  std::memcpy(&key[kSizes], &limits, sizeof(Limits));
  const std::lock_guard lock(mutex);
  if (const auto known = plans.find(key); known != plans.end()) return known->second;
  if (plans.size() == kRemembered) plans.clear();
  return plans.emplace(key, fastest_plan(problem, limits)).first->second;
}

std::string describe(const Plan& plan) {
  const auto text = [](int64_t number) { return std::to_string(number); };
  const std::string name = std::string(kFamilyNames[int(plan.family)]) + " kernel";
  if (plan.family == Family::kElementwise) return name + ", as the cell has no recurrent matrix";
  if (plan.family == Family::kDirect)
    return name + ": " + text(plan.tasks) + " block(s), each with all of R in registers";
  const Layout& layout = plan.layout;
  const std::string held = text(100 * layout.held / layout.chunks()) + "% of R ";
  const std::string why =
      plan.resident() ? "R fits on the chip, with " + held + "in registers"
      : plan.family == Family::kStreamed
          ? held + "stays in shared memory"
          : "tensor cores lack the precision that this needs, or this GPU has no kernels for them";
  return name + ": " + text(plan.tasks) + " team(s) of " + text(plan.team) +
         " block(s), each with " + text(plan.tiles) + " tile(s) of " + text(plan.rows) +
         " sequence(s); " + why;
}

}  // namespace haste::cuda
