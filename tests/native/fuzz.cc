// Runs random problems through a back end, without XLA, and compares each with the portable CPU
// kernels, which the Python tests hold to the accuracy rule. It is also what sanitizers run on.
//
//   haste_fuzz cpu|FAMILY PROBLEMS [seed=0] [hidden=600] [reruns=1] [poison=1]
//
// On a GPU each problem runs a random plan of the family, and reruns must give the same bits while
// a second stream runs the same plan on a copy.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <thread>

#include "cells/registry.h"
#include "cpu/run.h"
#include "fixture.h"
#ifdef HASTE_HAS_CUDA
#include "on_device.h"
#endif

using namespace haste;
using namespace haste::testing;

namespace {

std::map<std::string, int> settings = {{"seed", 0}, {"hidden", 600}, {"reruns", 1}, {"poison", 1}};

int spread(Random& random, int low, int high) {
  return int(std::exp(std::uniform_real_distribution<>(std::log(low), std::log(high + 1))(random)));
}

Problem random_problem(Random& random) {
  std::vector<std::string> cells;
  for_each_cell([&](auto cell, int) { cells.push_back(cell.kName); });
  const std::string cell = cells[random() % cells.size()];
  // LayerNorm of very few values magnifies rounding without bound.
  const int hidden = spread(random, find_cell(cell).norms ? 16 : 1, settings["hidden"]);
  const int groups = random() % 4 ? 1 : spread(random, 2, 4), batch = spread(random, 1, 150);
  Problem problem = make_problem(cell, DType(random() % 4), groups, batch, random() % 12, hidden);
  problem.exact = random() % 4 == 0, problem.relu = random() % 2;
  problem.per_sequence = random() % 2;
  if (random() % 2) problem.inner = 1;
  problem.control_width = std::array{0, kNarrowControl, problem.width}[random() % 3];
  if (random() % 4 == 0) problem.zoneout[0] = 0.25, problem.zoneout[1] = 0.125;
  return problem;
}

void run_on_cpu(Fixture& fixture, const std::string& instruction_set, int threads) {
  Call call = fixture.call();
  std::vector<char> workspace(call.workspace_bytes = cpu::workspace_bytes(call), -1);
  call.workspace = workspace.data();
  std::vector<std::thread> helpers;
  cpu::run(call, {threads, [&](std::function<void()> task) { helpers.emplace_back(task); }},
           instruction_set);
  for (std::thread& helper : helpers) helper.join();
}

// Returns what is wrong, if anything is.
std::string compare(const Fixture& actual, const Fixture& expected, bool tensor_cores) {
  const Problem& problem = actual.problem;
  const double units[] = {0x1p-8, 0x1p-11, tensor_cores ? 0x1p-11 : 0x1p-21, 0x1p-50};
  std::string faults;
  for (const auto& [name, array] : actual.arrays) {
    // Saved values jump at a gate of one half. The Python tests check them through the gradients.
    if (!array.output || name == "saved") continue;
    const auto got = actual.result(name), wanted = expected.result(name);
    double error = 0, size = 0, terms = 0;
    for (size_t i = 0; i < got.size(); ++i)
      error += std::pow(got[i] - wanted[i], 2), size += wanted[i] * wanted[i];
    for (const double term : expected.arrays.at(name).values()) terms += term * term;
    // Sums can cancel, so sizes below that of their terms, or of one ordinary value, do not count.
    const double relative =
        std::sqrt(error / std::max({size, terms, actual.magnitude * actual.magnitude}));
    if (!(relative <= 4 * units[int(problem.dtype)]))
      faults += " " + name + "=" + std::to_string(relative / units[int(problem.dtype)]);
  }
  return faults;
}

bool same_bits(const Fixture& a, const Fixture& b) {
  return std::all_of(a.arrays.begin(), a.arrays.end(), [&](const auto& entry) {
    return entry.second.bytes == b.arrays.at(entry.first).bytes;
  });
}

// A target runs a fixture in place and returns its faults, or says that it cannot take the problem.
struct CpuTarget {
  bool takes(const Problem&) const { return true; }

  std::string check(Fixture& fixture, const Fixture& expected, Random& random) const {
    const auto sets = cpu::instruction_sets();
    const std::string set = sets[random() % sets.size()];
    std::printf(" %s", set.c_str());
    Fixture threaded = fixture;
    run_on_cpu(fixture, set, 1);
    run_on_cpu(threaded, set, 2 + random() % 4);
    return compare(fixture, expected, false) +
           (same_bits(fixture, threaded) ? "" : " depends on threads");
  }
};

#ifdef HASTE_HAS_CUDA
struct CudaTarget {
  std::string family;

  std::vector<cuda::Plan> plans(const Problem& problem, const std::string& more = "") const {
    auto all = cuda::candidate_plans(
        problem, restrict_limits(cuda::current_limits(), "family=" + family + more));
    const auto other = [&](const cuda::Plan& plan) {
      return cuda::kFamilyNames[int(plan.family)] != family;
    };
    all.erase(std::remove_if(all.begin(), all.end(), other), all.end());
    return all;
  }

  bool takes(Problem problem) const {
    const bool forward = !plans(problem).empty();
    problem.backward = true;
    return forward && !plans(problem).empty();
  }

  std::string check(Fixture& fixture, const Fixture& expected, Random& random) const {
    auto choices =
        plans(fixture.problem, random() % 3 ? "" : ",multiprocessors=7,shared_bytes=101376");
    if (choices.empty()) choices = plans(fixture.problem);
    const cuda::Plan plan = choices[random() % choices.size()];
    cuda::for_each_field(plan, [](const char* name, auto value) {
      if constexpr (std::is_same_v<decltype(value), int>) std::printf(" %s=%d", name, value);
    });
    std::fflush(stdout);
    Fixture again = fixture;
    OnDevice first(fixture, settings["poison"]), second(again, settings["poison"]);
    cudaStream_t streams[2];
    for (auto& stream : streams) cuda::check(cudaStreamCreate(&stream), "create a stream");
    cuda::run(first.call, plan, streams[0]);
    first.fetch_outputs();
    std::string faults = compare(fixture, expected,
                                 plan.family != cuda::Family::kPlain && fixture.problem.cell.dense);
    for (int i = 0; i < settings["reruns"] && faults.empty(); ++i) {
      cuda::run(first.call, plan, streams[0]), cuda::run(second.call, plan, streams[1]);
      second.fetch_outputs();
      if (!same_bits(fixture, again)) faults += " differs on a rerun";
    }
    for (auto stream : streams) cuda::check(cudaStreamDestroy(stream), "destroy a stream");
    return faults;
  }
};
#endif

template <class Target>
int fuzz(const Target& target, int problems) {
  int failures = 0;
  Random random(settings["seed"]);
  for (int done = 0; done < problems;) {
    Problem problem = random_problem(random);
    if (!target.takes(problem)) continue;
    Options options{random() % 4 != 0, random() % 3 == 0, random() % 2 == 0, random() % 5 != 0};
    const auto check = [&](Fixture& fixture) {
      std::printf("%s", summary(fixture.problem).c_str());
      Fixture expected = fixture;
      run_on_cpu(expected, "portable", std::thread::hardware_concurrency());
      const std::string faults = target.check(fixture, expected, random);
      std::printf(faults.empty() ? " ok\n" : " FAILED:%s\n", faults.c_str());
      failures += !faults.empty();
    };
    const bool ranges = size_of(problem.dtype) > 2 && random() % 2;
    if (ranges && problem.relu && problem.cell.gates == 1)
      options.magnitude = std::exp2(random() % 40);
    Fixture forward(problem, options, random);
    check(forward);
    if (options.saves) {
      problem.backward = true;
      if (ranges && options.magnitude == 1) options.magnitude = std::exp2(int(random() % 140) - 70);
      Fixture backward(problem, options, random);
      backward.follow(forward);
      check(backward);
    }
    ++done;
  }
  std::printf("%d problems, %d failures\n", problems, failures);
  return failures > 0;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return std::puts("usage: haste_fuzz cpu|FAMILY PROBLEMS [name=value ...]"), 2;
  for (int i = 3; i < count; ++i) {
    const std::string setting = arguments[i];
    const size_t sign = setting.find('=');
    settings.at(setting.substr(0, sign)) = std::stoi(setting.substr(sign + 1));
  }
  const std::string target = arguments[1];
  if (target == "cpu") return fuzz(CpuTarget{}, std::stoi(arguments[2]));
#ifdef HASTE_HAS_CUDA
  return fuzz(CudaTarget{target}, std::stoi(arguments[2]));
#else
  return std::puts("this build has no CUDA kernels"), 2;
#endif
}
