#include "cuda/planner/planner.h"

#include <algorithm>
#include <climits>
#include <stdexcept>

#include "cuda/planner/cost.h"
#include "cuda/planner/direct_layout.h"
#include "cuda/planner/elementwise_layout.h"
#include "cuda/planner/resident_layout.h"
#include "cuda/planner/streamed_layout.h"

namespace haste::cuda {
namespace {

bool needs_plain(const Problem& problem, const Card& card) {
  // LayerNorm of a few values can magnify rounding errors many times.
  const bool fragile = problem.cell.norms && problem.hidden < kSlab;
  return card.architecture < 80 || problem.dtype == DType::kFloat64 ||
         (problem.dtype == DType::kFloat32 && (problem.exact || fragile));
}

// The rows of a tile are a multiple of this.
int row_grain(const Plan& plan) {
  if (plan.family == Family::kDirect) return DirectLayout::rows_for(1);
  return plan.streamed() ? StreamedLayout::kBandRows : 1;
}

class Search {
 public:
  Search(const Problem& problem, const Limits& limits)
      : problem_(problem), limits_(limits), workspace_(workspace_bytes(problem)) {
    problem_.steps = kTypicalSteps;
    problem_.groups = std::max(problem.groups, 1), problem_.batch = std::max(problem.batch, 1);
  }

  std::vector<Schedule> run() && {
    if (!problem_.cell.dense) {
      elementwise();
    } else if (needs_plain(problem_, limits_) || limits_.family == int(Family::kPlain)) {
      const int real_bytes = size_of(real_of(problem_.dtype));
      streamed(Family::kPlain, StreamedLayout::kPlainRowBytes / real_bytes, 1);
    } else {
      direct();
      resident();
      streamed(Family::kStreamed, StreamedLayout::kMostRows, 1);
      if (limits_.hopper) streamed(Family::kStreamed, StreamedLayout::kMostRows, 2);
    }
    return std::move(found_);
  }

 private:
  void elementwise() {
    Schedule schedule{};
    const Plan& plan =
        schedule.plan = {Family::kElementwise, 1, 1, 1, ElementwiseLayout::kLanes, 1, 1, false};
    const ElementwiseLayout layout(problem_, plan, limits_);
    schedule.tasks = ceil_div(problem_.sequences() * problem_.width / plan.lanes, layout.threads);
    schedule.teams = std::min<int64_t>(schedule.tasks, INT_MAX);
    schedule.threads = layout.threads, schedule.shared_bytes = layout.shared_bytes;
    if (schedule.shared_bytes <= limits_.shared_bytes) found_.push_back(schedule);
  }

  void direct() {
    for (int lanes : {1, 2}) {
      consider({Family::kDirect, 1, 1, DirectLayout::rows_for(lanes), lanes, 1, 1, false},
               limits_.multiprocessors);
    }
  }

  void resident() {
    const int slabs = ceil_div(problem_.width, kSlab);
    resident(Family::kBlock, 1, limits_.multiprocessors);
    for (int team = 2; team <= std::min(slabs, limits_.multiprocessors); ++team) {
      if (ceil_div(slabs, ceil_div(slabs, team)) != team) continue;  // A block would be empty.
      const int room = limits_.multiprocessors / team;
      if (team <= kMaxCluster)
        resident(Family::kCluster, team, std::min(room, limits_.clusters[team]));
      resident(Family::kGrid, team, room);
    }
  }

  void resident(Family family, int team, int room) {
    for (int lanes : {2, 4}) {
      for (int splits = 1; splits <= kMmaWarps; splits *= 2) {
        for (int tiles = 1; tiles <= ResidentLayout::kMostTiles; ++tiles) {
          for (int rows = 1; rows <= ResidentLayout::kMostRows; ++rows) {
            const bool full = problem_.batch % (tiles * rows) == 0;
            consider({family, team, tiles, rows, lanes, splits, 1, full}, room);
          }
        }
      }
    }
  }

  void streamed(Family family, int most_rows, int multicast) {
    using L = StreamedLayout;
    constexpr int kMostSplits = 64;
    const int lanes = L::lanes_for(problem_), units = round_up(problem_.width, kSlab);
    const int panels = ceil_div(problem_.received_planes() * units, L::kPanel * multicast);
    const int pieces = ceil_div(problem_.sent_planes() * units,
                                family == Family::kPlain ? kChunk : L::kStageChunks * kChunk);
    // In `room` and `team`, a pair of blocks that multicast counts as one.
    const int room = std::min(limits_.multiprocessors / multicast,
                              multicast > 1 ? limits_.clusters[multicast] : INT_MAX);
    for (int splits = 1; splits <= std::min({pieces, kMostSplits, room}); ++splits) {
      if (ceil_div(pieces, ceil_div(pieces, splits)) != splits) continue;
      const int team = splits * ceil_div(panels, ceil_div(panels, room / splits));
      for (int tiles = 1; tiles <= L::kMostTiles; ++tiles) {
        for (int rows = L::kBandRows; rows <= most_rows; rows += L::kBandRows) {
          Plan plan{family, team * multicast, tiles, rows, lanes, splits, multicast, false};
          consider(plan, room / team);
          // Multiprocessors that are left over can share the pointwise work.
          const int teams = std::min<int64_t>(room / team, tasks_of(plan));
          plan.team = room / teams * multicast;
          if (room / teams > team) consider(plan, teams);
        }
      }
    }
  }

  int64_t tasks_of(const Plan& plan) const {
    return int64_t{problem_.groups} * ceil_div(problem_.batch, plan.tiles * plan.rows);
  }

  bool is_allowed(const Plan& plan) const {
    const auto allows = [](int fixed, int value) { return fixed < 0 || fixed == value; };
    return allows(limits_.family, int(plan.family)) && allows(limits_.team, plan.team) &&
           allows(limits_.tiles, plan.tiles) && allows(limits_.rows, plan.rows) &&
           allows(limits_.lanes, plan.lanes) && allows(limits_.splits, plan.splits) &&
           allows(limits_.multicast, plan.multicast);
  }

  // Whether as many teams would do with fewer rows or tiles each.
  bool is_oversized(const Plan& plan) const {
    const int64_t teams = ceil_div(problem_.batch, plan.tiles * plan.rows);
    return teams * plan.tiles * (plan.rows - row_grain(plan)) >= problem_.batch ||
           teams * (plan.tiles - 1) * plan.rows >= problem_.batch;
  }

  // The GPU has room for `room` teams at once.
  void consider(const Plan& plan, int room) {
    if (room < 1 || !is_allowed(plan)) return;
    if (is_oversized(plan) && limits_.rows < 0 && limits_.tiles < 0) return;
    Schedule schedule{};
    schedule.plan = plan, schedule.tasks = tasks_of(plan);
    schedule.teams =
        std::min<int64_t>(schedule.tasks, plan.cooperative() ? room : INT_MAX / plan.team);
    if (!find_resources(schedule) || schedule.shared_bytes > limits_.shared_bytes) return;
    while (schedule.workspace_bytes > workspace_ && schedule.teams > 1) {
      schedule.teams /= 2;
      find_resources(schedule);
    }
    if (schedule.workspace_bytes > workspace_) return;
    schedule.concurrent = std::min(room, schedule.teams);
    schedule.microseconds =
        estimate_microseconds(problem_, limits_, schedule, kFitted[problem_.backward]);
    found_.push_back(schedule);
  }

  // Fills in what a launch takes. Returns false if the kernel cannot run this plan.
  bool find_resources(Schedule& schedule) const {
    const Plan& plan = schedule.plan;
    const size_t tiles = size_t(schedule.teams) * plan.tiles;
    if (plan.family == Family::kDirect) {
      const DirectLayout layout(problem_, plan, limits_);
      schedule.threads = layout.threads, schedule.shared_bytes = layout.shared_bytes;
      return layout.fits;
    }
    if (plan.resident()) {
      const ResidentLayout layout(problem_, plan, limits_);
      schedule.threads = layout.threads, schedule.shared_bytes = layout.shared_bytes;
      schedule.workspace_bytes = schedule.zeroed_bytes = tiles * 2 * layout.channel_bytes;
      return layout.fits;
    }
    const StreamedLayout layout(problem_, plan, limits_);
    schedule.threads = layout.threads, schedule.shared_bytes = layout.shared_bytes;
    // A launch packs R once for each group that its teams are in.
    const int per_group = schedule.tasks / problem_.groups;
    const int copies = std::min(ceil_div(schedule.teams - 1, per_group) + 1, problem_.groups);
    const int lists = copies * layout.multiplying;
    schedule.zeroed_bytes = layout.scratch_at(tiles);
    schedule.workspace_bytes = layout.packed_at(tiles) + lists * layout.packed_bytes;
    // L2 has two halves that both cache what is read, and the other buffers need room too.
    const int room = limits_.l2_bytes / 5 * 2 / layout.kStageBytes / lists;
    schedule.l2_stages = layout.stages() - layout.weight_slots <= room ? layout.stages() : room;
    return true;
  }

  Problem problem_;
  const Limits& limits_;
  size_t workspace_;
  std::vector<Schedule> found_;
};

}  // namespace

// The search keeps within this, and a streamed plan of one team and one small tile always does.
size_t workspace_bytes(const Problem& problem) {
  using L = StreamedLayout;
  constexpr size_t kMostRows = 512, kMostGroups = 8, kMostChannelBytes = 64 << 20;
  if (!problem.cell.dense) return kAlignment;
  const size_t groups = std::max(problem.groups, 1), gates = problem.cell.gates;
  const size_t units = round_up(problem.width, L::kStageChunks * kChunk);
  const size_t element = size_of(problem.dtype), real = size_of(real_of(problem.dtype));
  const size_t rows =
      std::min(groups * round_up(std::max(problem.batch, 1), L::kBandRows), kMostRows);
  const size_t splits = std::clamp<size_t>(units / 128, 1, 8);
  const size_t row = units * (splits * gates * element +
                              (problem.sent_planes() + 1 + L::carried_planes(problem)) * real);
  const size_t channels =
      problem.backward * std::min(rows * units * units * element / 8, kMostChannelBytes);
  const size_t packed =
      round_up(problem.received_planes() * units, L::kPanel) * problem.sent_planes() * units * 2;
  return rows * (row + 2 * L::kCounterBytes) + channels +
         std::min(groups, kMostGroups) * (packed + packed / 8);
}

std::vector<Schedule> candidate_schedules(const Problem& problem, const Limits& limits) {
  if (limits.multiprocessors < 1) return {};
  return Search(problem, limits).run();
}

Schedule best_schedule(const Problem& problem, const Limits& limits) {
  const std::vector<Schedule> all = candidate_schedules(problem, limits);
  if (all.empty())
    throw std::invalid_argument("no kernel fits this problem within the GPU's limits");
  return *std::min_element(all.begin(), all.end(), [](const Schedule& a, const Schedule& b) {
    return a.microseconds < b.microseconds;
  });
}

std::string describe(const Problem& problem, const Card& card, const Schedule& schedule) {
  const auto text = [](int64_t number) { return std::to_string(number); };
  const Plan& plan = schedule.plan;
  const std::string name = std::string(kFamilyNames[int(plan.family)]) + " kernel";
  if (plan.family == Family::kElementwise) return name + ", as the cell has no recurrent matrix";
  if (plan.family == Family::kDirect)
    return name + ": " + text(schedule.tasks) + " block(s), each with all of R in registers";
  std::string why =
      "tensor cores lack the precision that this needs, or this GPU has no kernels for them";
  if (plan.resident()) {
    const ResidentLayout layout(problem, plan, card);
    why = "R fits on the chip, with " + text(100 * layout.held / layout.chunks()) +
          "% of R in registers";
  } else if (plan.family == Family::kStreamed) {
    const StreamedLayout layout(problem, plan, card);
    why = text(100 * layout.weight_slots / layout.stages()) + "% of R stays in shared memory";
  }
  return name + ": " + text(schedule.tasks) + " team(s) of " + text(plan.team) +
         " block(s), each with " + text(plan.tiles) + " tile(s) of " + text(plan.rows) +
         " sequence(s); " + why;
}

}  // namespace haste::cuda
