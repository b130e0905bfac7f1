#include "cpu/run.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/check.h"
#include "cpu/workspace.h"

namespace haste::cpu {

// One build of kernels.cc each.
namespace portable {
void run(const Call&, Workers&);
}
namespace avx2 {
void run(const Call&, Workers&);
}
namespace avx512 {
void run(const Call&, Workers&);
}

namespace {

struct Build {
  const char* name;
  void (*run)(const Call&, Workers&);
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

// XLA maps large results afresh for each call, and faulting in small pages takes as long as a pass.
// This is only advice, so its failure does not matter.
void ask_for_huge_pages([[maybe_unused]] const Call& call) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 1 << 21;
  const size_t plane = call.sequences() * call.steps * call.width * size_of(call.dtype);
  const auto advise = [&](void* buffer, int planes) {
    const auto start = reinterpret_cast<uintptr_t>(buffer), first = round_up(start, kHugePage);
    const uintptr_t end = (start + planes * plane) / kHugePage * kHugePage;
    if (buffer && first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
  };
  if (call.backward) {
    advise(call.projected, call.cell.gates), advise(call.product_gradient, call.cell.gates);
  } else {
    advise(call.output, 1), advise(call.previous, 1), advise(call.saved, call.cell.saved);
  }
#endif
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
  ask_for_huge_pages(call);
  Workers workers(pool, useful_threads(call));
  build.run(call, workers);
}

}  // namespace haste::cpu
