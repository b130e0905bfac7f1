#include "cuda/runtime/run.h"

#include <algorithm>
#include <tuple>

#include "core/check.h"
#include "cuda/runtime/memo.h"
#include "cuda/runtime/source.h"

namespace haste::cuda {
namespace {

unsigned cluster_size(const Plan& plan) {
  return plan.family == Family::kCluster ? plan.team : plan.multicast;
}

}  // namespace

Program program_of(const Variant& variant, const Plan& plan, const Device& device,
                   const Card& card) {
  return device.program(kernel_source(variant, plan, card), card);
}

LoadedPass::LoadedPass(const Program& program, const Schedule& schedule, const Device& device)
    : schedule_(schedule),
      device_(device.handle),
      kernel_(program, kKernelName, device.handle, schedule.shared_bytes,
              cluster_size(schedule.plan) > 1) {}

void LoadedPass::run(const Call& call, Stream stream) const {
  expect_workspace(call, schedule_.workspace_bytes);
  const ContextScope scope(device_);
  const Plan& plan = schedule_.plan;
  for (int64_t first = 0; first < schedule_.tasks; first += schedule_.teams) {
    if (plan.cooperative()) {
      check(driver().cuMemsetD8Async(call.workspace, 0, schedule_.zeroed_bytes, stream),
            "clear the workspace");
    }
    // Clusters and cooperative launches both start a team's blocks together, so no block waits for
    // one that cannot start.
    const unsigned blocks = std::min<int64_t>(schedule_.teams, schedule_.tasks - first) * plan.team;
    const LaunchShape shape{blocks, unsigned(schedule_.threads), unsigned(schedule_.shared_bytes),
                            cluster_size(plan), plan.cooperative()};
    kernel_.launch(shape, stream, call, Launch{first, schedule_.teams, schedule_.l2_stages});
  }
}

// XLA calls this before every execution, so the key is quick to make.
const LoadedPass& load_pass(const Problem& problem, int ordinal, std::string_view limits) {
  std::array<int, 20> numbers{ordinal, problem.groups, problem.batch};
  size_t used = 3;
  for_each_field(problem, [&](const char*, int value) { numbers.at(used++) = value; });
  static auto& passes =
      *new Memo<std::tuple<decltype(numbers), const char*, std::string>, LoadedPass>;
  return passes.get({numbers, problem.cell.source, std::string(limits)}, [&] {
    const Device& device = device_at(ordinal);
    const Limits allowed = restrict_limits(device.limits, limits);
    const Schedule schedule = best_schedule(problem, allowed);
    return LoadedPass(program_of(problem, schedule.plan, device, allowed), schedule, device);
  });
}

}  // namespace haste::cuda
