// Runs random problems through a back end, without XLA, and compares each with the portable CPU
// kernels, which the Python tests hold to the accuracy rule. It is also what sanitizers run on.
//
//   haste_fuzz cpu|FAMILY PROBLEMS [seed=0] [hidden=600] [reruns=1] [poison=1] [racecheck=0]
//   [limits=]
//
// On a GPU each problem runs a random plan of the family, and reruns must give the same bits while
// a second stream runs the same plan on a copy. `limits` makes the GPU stand in for another.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <thread>

#include "cells/registry.h"
#include "cpu/run.h"
#include "on_device.h"
#include "parallel.h"

using namespace haste;
using namespace haste::testing;

namespace {

std::map<std::string, std::string> settings = {{"seed", "0"},   {"hidden", "600"},  {"reruns", "1"},
                                               {"poison", "1"}, {"racecheck", "0"}, {"limits", ""}};

int setting(const char* name) { return std::stoi(settings.at(name)); }

int spread(Random& random, int low, int high) {
  return int(std::exp(std::uniform_real_distribution<>(std::log(low), std::log(high + 1))(random)));
}

Problem random_problem(Random& random) {
  std::vector<std::string> cells;
  for_each_cell([&](auto cell) { cells.push_back(cell.kName); });
  const std::string cell = cells[random() % cells.size()];
  // LayerNorm of very few values magnifies rounding without bound.
  int hidden = spread(random, find_cell(cell).norms ? 16 : 1, setting("hidden"));
  // Kernels leave out their checks of the edges where sizes are round.
  if (random() % 2) hidden = round_up(hidden, 16 << random() % 3);
  const int groups = random() % 4 ? 1 : spread(random, 2, 4), batch = spread(random, 1, 150);
  Problem problem = make_problem(cell, DType(random() % 4), groups, batch, random() % 12, hidden);
  problem.exact = random() % 4 == 0, problem.relu = random() % 2;
  problem.per_sequence = random() % 2;
  if (random() % 2) problem.inner = 1;
  problem.control_width = std::array{0, kNarrowControl, problem.width}[random() % 3];
  problem.narrow_vectors = random() % 2, problem.saves = random() % 5;
  for (int s = 0; s < problem.cell.states; ++s) {
    problem.has_history[s] = random() % 3 == 0;
    if (random() % 4 == 0) problem.set_zoneout(s, 0.25 / (1 + s));
  }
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
    std::printf("%s %s\n", summary(fixture.problem).c_str(), set.c_str());
    Fixture threaded = fixture;
    run_on_cpu(fixture, set, 1);
    run_on_cpu(threaded, set, 2 + random() % 4);
    return compare(fixture, expected, false) +
           (same_bits(fixture, threaded) ? "" : " depends on threads");
  }
};

struct CudaTarget {
  std::string family;
  const cuda::Device& device = cuda::device_at(0);

  cuda::Limits limits(const std::string& more) const {
    return restrict_limits(restrict_limits(device.limits, settings.at("limits")),
                           "family=" + family + more);
  }

  std::vector<cuda::Schedule> schedules(const Problem& problem, const cuda::Limits& limits) const {
    auto all = cuda::candidate_schedules(problem, limits);
    const auto other = [&](const cuda::Schedule& schedule) {
      return cuda::kFamilyNames[int(schedule.plan.family)] != family;
    };
    all.erase(std::remove_if(all.begin(), all.end(), other), all.end());
    return all;
  }

  bool takes(Problem problem) const {
    const bool forward = !schedules(problem, limits("")).empty();
    problem.backward = true;
    return forward && !schedules(problem, limits("")).empty();
  }

  std::string check(Fixture& fixture, const Fixture& expected, Random& random) const {
    const Problem& problem = fixture.problem;
    cuda::Limits allowed = limits(random() % 3 ? "" : ",multiprocessors=7,shared_bytes=101376");
    if (schedules(problem, allowed).empty()) allowed = limits("");
    const auto choices = schedules(problem, allowed);
    const cuda::Schedule schedule = choices[random() % choices.size()];
    cuda::Program program = program_of(problem, schedule.plan, device, allowed);
    if (setting("racecheck")) program.source.insert(0, "#define HASTE_RACECHECK\n");
    cuda::image_of(program);  // This compiles it, while other threads use the GPU.

    const GpuTurn turn(device);
    // This comes before the launch, so that it names a kernel that hangs or faults.
    std::printf("%s", summary(problem).c_str());
    for_each_field(schedule.plan,
                   [](const char* name, int value) { std::printf(" %s=%d", name, value); });
    std::puts(""), std::fflush(stdout);
    const cuda::LoadedPass pass(program, schedule, device);
    Fixture again = fixture;
    OnDevice first(fixture, setting("poison")), second(again, setting("poison"));
    first.run(pass);
    first.fetch_outputs();
    const bool tensor_cores = schedule.plan.family != cuda::Family::kPlain && problem.cell.dense;
    std::string faults = compare(fixture, expected, tensor_cores);
    for (int i = 0; i < setting("reruns") && faults.empty(); ++i) {
      first.run(pass), second.run(pass);
      second.fetch_outputs();
      if (!same_bits(fixture, again)) faults += " differs on a rerun";
    }
    return faults;
  }
};

// Returns how many passes of one random problem fail.
template <class Target>
int check_problem(const Target& target, int index) {
  std::seed_seq seed{setting("seed"), index};
  Random random(seed);
  Problem problem = random_problem(random);
  for (int tries = 0; !target.takes(problem); problem = random_problem(random)) {
    if (++tries == 1000)
      throw std::invalid_argument("this family takes no problem within the limits");
  }
  Options options{random() % 4 != 0, random() % 2 == 0};
  const auto fails = [&](Fixture& fixture) {
    Fixture expected = fixture;
    run_on_cpu(expected, "portable", 1);
    const std::string faults = target.check(fixture, expected, random);
    if (!faults.empty())
      std::printf("FAILED %s:%s\n", summary(fixture.problem).c_str(), faults.c_str());
    return int(!faults.empty());
  };
  const bool ranges = size_of(problem.dtype) > 2 && random() % 2;
  if (ranges && problem.relu && problem.cell.gates == 1)
    options.magnitude = std::exp2(random() % 40);
  Fixture forward(problem, options, random);
  const int failures = fails(forward);
  if (!problem.saves) return failures;
  problem.backward = true;
  if (ranges && options.magnitude == 1) options.magnitude = std::exp2(int(random() % 140) - 70);
  Fixture backward(problem, options, random);
  backward.follow(forward);
  return failures + fails(backward);
}

template <class Target>
int fuzz(const Target& target, int problems) {
  std::atomic<int> failures = 0;
  parallel_for(problems, [&](int index) { failures += check_problem(target, index); });
  std::printf("%d problems, %d failures\n", problems, int(failures));
  return failures > 0;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return std::puts("usage: haste_fuzz cpu|FAMILY PROBLEMS [name=value ...]"), 2;
  for (int i = 3; i < count; ++i) {
    const std::string text = arguments[i];
    const size_t sign = text.find('=');
    settings.at(text.substr(0, sign)) = text.substr(sign + 1);
  }
  const std::string target = arguments[1];
  const int problems = std::stoi(arguments[2]);
  return target == "cpu" ? fuzz(CpuTarget{}, problems) : fuzz(CudaTarget{target}, problems);
}
