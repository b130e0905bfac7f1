// Times many plans of each problem. fit_costs.py draws the problems, and fits the planner's cost
// model to the result.
//
//   echo "lstm bfloat16 1 64 128 512" | haste_plans BEST OTHERS
//
// Each input line is a cell, a dtype, the groups, batch, steps and hidden size, and optionally
// limits such as family=grid,tiles=2. The output is a CSV of both passes of training, under the
// BEST plans by the model's estimate and OTHERS more at random.
#include <algorithm>
#include <iostream>
#include <sstream>

#include "on_device.h"
#include "parallel.h"

using namespace haste;
using namespace haste::testing;

namespace {

struct Request {
  Problem problem;
  std::string limits;
};

std::vector<Request> read_requests(std::istream& lines) {
  std::vector<Request> requests;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string cell, dtype, limits;
    int groups, batch, steps, hidden;
    words >> cell >> dtype >> groups >> batch >> steps >> hidden;
    const auto* type = std::find(std::begin(kDTypeNames), std::end(kDTypeNames), dtype);
    if (!words || type == std::end(kDTypeNames))
      throw std::invalid_argument("cannot read: " + line);
    words >> limits;
    Problem problem = make_problem(cell, DType(type - kDTypeNames), groups, batch, steps, hidden);
    for (const bool backward : {false, true}) {
      problem.backward = backward;
      requests.push_back({problem, limits});
    }
  }
  return requests;
}

// The others are among those that the model thinks at most this much slower than its best.
constexpr double kSlowest = 1.6;

std::vector<cuda::Schedule> choose(std::vector<cuda::Schedule> all, size_t best, size_t others,
                                   Random& random) {
  std::sort(all.begin(), all.end(),
            [](auto& a, auto& b) { return a.microseconds < b.microseconds; });
  while (all.size() > best && all.back().microseconds > kSlowest * all[0].microseconds)
    all.pop_back();
  std::shuffle(all.begin() + std::min(best, all.size()), all.end(), random);
  all.resize(std::min(all.size(), best + others));
  return all;
}

void time_plans(const Request& request, const cuda::Device& device, size_t best, size_t others) {
  const Problem& problem = request.problem;
  const cuda::Limits limits = restrict_limits(device.limits, request.limits);
  Random random(problem.hidden + problem.batch);
  const auto schedules = choose(cuda::candidate_schedules(problem, limits), best, others, random);
  std::vector<cuda::Program> programs;
  for (const cuda::Schedule& schedule : schedules)
    cuda::image_of(programs.emplace_back(program_of(problem, schedule.plan, device, limits)));
  Fixture fixture(problem, {}, random);

  const GpuTurn turn(device);
  const OnDevice memory(fixture, false);
  std::string columns = summary(problem);
  std::replace(columns.begin(), columns.end(), ' ', ',');
  for (size_t i = 0; i < schedules.size(); ++i) {
    const cuda::Plan& plan = schedules[i].plan;
    std::cout << columns << ',' << cuda::kFamilyNames[int(plan.family)];
    for_each_field(plan, [](const char*, int value) { std::cout << ',' << value; });
    std::cout << ',' << memory.microseconds({programs[i], schedules[i], device}) << std::endl;
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 3) return std::cerr << "usage: haste_plans BEST OTHERS < problems\n", 2;
  const cuda::Device& device = cuda::device_at(0);
  std::cerr << "clusters at once, by size from 2:";
  for (int size = 2; size <= cuda::kMaxCluster; ++size)
    std::cerr << ' ' << device.limits.clusters[size];
  std::cerr << '\n';
  std::cout << "cell,dtype,pass,groups,batch,steps,hidden,family";
  for_each_field(cuda::Plan{}, [](const char* name, int) { std::cout << ',' << name; });
  std::cout << ",microseconds" << std::endl;
  const std::vector<Request> requests = read_requests(std::cin);
  parallel_for(requests.size(), [&](int i) {
    time_plans(requests[i], device, std::stoul(arguments[1]), std::stoul(arguments[2]));
  });
}
