#include "cpu/run.h"

#include <sys/mman.h>

#include <algorithm>

#include "core/check.h"
#include "cpu/workspace.h"

namespace haste::cpu {

// One build of kernels.cc each.
namespace portable {
void run(const Call&, Workers&);
void run_generated(const GeneratedCall&, const Loop&, Workers&);
}  // namespace portable
namespace avx2 {
void run(const Call&, Workers&);
void run_generated(const GeneratedCall&, const Loop&, Workers&);
}  // namespace avx2
namespace avx512 {
void run(const Call&, Workers&);
void run_generated(const GeneratedCall&, const Loop&, Workers&);
}  // namespace avx512

namespace {

struct Build {
  const char* name;
  void (*run)(const Call&, Workers&);
  void (*run_generated)(const GeneratedCall&, const Loop&, Workers&);
};

std::vector<Build> usable_builds() {
  std::vector<Build> builds;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512vl"))
    builds.push_back({"avx512", avx512::run, avx512::run_generated});
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    builds.push_back({"avx2", avx2::run, avx2::run_generated});
  }
#endif
  builds.push_back({"portable", portable::run, portable::run_generated});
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
int useful_threads(const Loop& loop) {
  constexpr double kWorkPerThread = 1 << 21, kWorkPerGate = 64;  // in multiply-adds
  const int gates = std::max({loop.sent, loop.received, 1});
  const double work = double(loop.sequences()) * loop.steps * loop.width *
                      (kWorkPerGate * gates + double(loop.sent) * loop.received * loop.width);
  const double parts = std::max<double>(loop.sequences(), loop.product_parts());
  return int(std::clamp(std::min(work / kWorkPerThread, parts), 1.0, double{kMaxThreads}));
}

// XLA maps large results afresh for each call, and faulting in small pages takes as long as a pass.
// This is only advice, so its failure does not matter.
void ask_for_huge_pages([[maybe_unused]] void* buffer, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 1 << 21;
  const auto start = reinterpret_cast<uintptr_t>(buffer), first = round_up(start, kHugePage);
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  if (buffer && first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

void ask_for_huge_pages(const Call& call) {
  const size_t plane = call.sequences() * call.steps * call.width * size_of(call.dtype);
  const auto advise = [&](void* buffer, int planes) { ask_for_huge_pages(buffer, planes * plane); };
  if (call.backward) {
    advise(call.projected, call.cell.gates), advise(call.product_gradient, call.cell.gates);
  } else {
    advise(call.output, 1), advise(call.previous, 1), advise(call.saved, call.cell.saved);
  }
}

// R is the first buffer, and the workspace the last.
Loop loop_of(const GeneratedCall& call) {
  const GeneratedStep& code = *call.code;
  void* const* buffers = call.buffers;
  return {code.dtype,
          call.groups,
          call.batch,
          call.steps,
          code.width,
          code.sent,
          code.received,
          code.carried,
          false,
          buffers ? buffers[0] : nullptr,
          buffers ? buffers[code.buffers - 1] : nullptr};
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Build& build : usable_builds()) names.push_back(build.name);
  return names;
}

size_t workspace_bytes(const Problem& problem) { return Workspace(loop_of(problem)).bytes(); }

std::string explain(const Problem& problem, std::string_view instruction_set) {
  return std::string(find_build(instruction_set).name) + " loop on up to " +
         std::to_string(useful_threads(loop_of(problem))) + " of XLA's threads";
}

void run(const Call& call, const Pool& pool, std::string_view instruction_set) {
  const Build& build = find_build(instruction_set);
  if (call.sequences() == 0) return;
  expect_workspace(call, workspace_bytes(call));
  ask_for_huge_pages(call);
  Workers workers(pool, useful_threads(loop_of(call)));
  build.run(call, workers);
}

size_t workspace_bytes(const GeneratedCall& call) { return Workspace(loop_of(call)).bytes(); }

void run(const GeneratedCall& call, const Pool& pool) {
  for (int i = call.code->operands; i < call.code->buffers - 1; ++i)
    ask_for_huge_pages(call.buffers[i], call.bytes_of(i));
  const Loop loop = loop_of(call);
  Workers workers(pool, useful_threads(loop));
  find_build("").run_generated(call, loop, workers);
}

}  // namespace haste::cpu
