#include "cpu/run.h"

#include <algorithm>

#include "core/check.h"
#include "cpu/workspace.h"

namespace haste::cpu {

// One build of kernels.cc each.
namespace portable {
void run(const Call&, Crew&);
}
namespace avx2 {
void run(const Call&, Crew&);
}
namespace avx512 {
void run(const Call&, Crew&);
}

namespace {

struct Build {
  const char* name;
  void (*run)(const Call&, Crew&);
};

std::vector<Build> usable_builds() {
  std::vector<Build> builds;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl")) builds.push_back({"avx512", avx512::run});
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    builds.push_back({"avx2", avx2::run});
  }
#endif
  builds.push_back({"portable", portable::run});
  return builds;
}

const Build& find_build(std::string_view name) {
  static const std::vector<Build> builds = usable_builds();
  for (const Build& build : builds) {
    if (name.empty() || name == build.name) return build;
  }
  throw std::invalid_argument("this CPU cannot run the instruction set '" + std::string(name) +
                              "'");
}

// As many threads as have enough to do to repay waking them.
int useful_threads(const Problem& problem) {
  constexpr double kWorkPerThread = 1 << 21, kWorkPerGate = 64;  // in multiply-adds
  const double work = double(problem.sequences()) * problem.steps * problem.cell.gates *
                      problem.width * (kWorkPerGate + problem.cell.dense * problem.width);
  const double parts = std::max<double>(problem.sequences(), product_parts(problem));
  return int(std::clamp(std::min(work / kWorkPerThread, parts), 1.0, double{kMaxThreads}));
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.push_back(build.name);
  return names;
}

size_t workspace_bytes(const Problem& problem) { return Workspace(problem).bytes(); }

std::string explain(const Problem& problem, std::string_view instruction_set) {
  return std::string(find_build(instruction_set).name) + " loop on up to " +
         std::to_string(useful_threads(problem)) + " of XLA's threads";
}

void run(const Call& call, const Pool& pool, std::string_view instruction_set) {
  const Build& build = find_build(instruction_set);
  if (call.sequences() == 0) return;
  expect_workspace(call, workspace_bytes(call));
  Crew crew(pool, useful_threads(call));
  build.run(call, crew);
}

}  // namespace haste::cpu
