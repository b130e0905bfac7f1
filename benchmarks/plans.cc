// Times many plans of each problem, to fit the planner's cost model and to see what it misses.
//
//   echo "lstm bfloat16 1 64 128 512" | haste_plans BEST OTHERS [LIMITS]
//
// Each input line is a cell, a dtype, and the groups, batch, steps and hidden size. The output is a
// CSV of both passes under the BEST plans by the model's estimate and OTHERS more at random.
#include <algorithm>
#include <iostream>

#include "on_device.h"

using namespace haste;
using namespace haste::testing;

namespace {

double microseconds(const Call& call, const cuda::Plan& plan) {
  static cudaEvent_t start, stop;
  if (!start) cudaEventCreate(&start), cudaEventCreate(&stop);
  float best = 1e9;
  cuda::run(call, plan, nullptr);
  for (int i = 0; i < 2; ++i) {
    cudaEventRecord(start);
    cuda::run(call, plan, nullptr);
    cudaEventRecord(stop);
    cuda::check(cudaEventSynchronize(stop), "run the kernel");
    float elapsed;
    cudaEventElapsedTime(&elapsed, start, stop);
    best = std::min(best, elapsed);
  }
  return 1000 * best;
}

void time_plans(const Problem& problem, const cuda::Limits& limits, size_t best, size_t others) {
  Random random;
  auto plans = cuda::candidate_plans(problem, limits);
  if (plans.empty()) return;
  std::sort(plans.begin(), plans.end(),
            [](auto& a, auto& b) { return a.microseconds < b.microseconds; });
  const double slowest = 2.5 * plans[0].microseconds;
  while (plans.size() > best && plans.back().microseconds > slowest) plans.pop_back();
  std::shuffle(plans.begin() + std::min(best, plans.size()), plans.end(), random);
  plans.resize(std::min(plans.size(), best + others));

  Fixture fixture(problem, {}, random);
  const OnDevice device(fixture, false);
  std::string columns = summary(problem);
  std::replace(columns.begin(), columns.end(), ' ', ',');
  for (const cuda::Plan& plan : plans) {
    std::cout << columns;
    cuda::for_each_field(plan, [](const char*, auto value) { std::cout << ',' << value; });
    std::cout << ',' << microseconds(device.call, plan) << std::endl;
  }
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return std::cerr << "usage: haste_plans BEST OTHERS [LIMITS] < problems\n", 2;
  const cuda::Limits limits =
      restrict_limits(cuda::current_limits(), count > 3 ? arguments[3] : "");
  std::cerr << "clusters at once, by size from 2:";
  for (int size = 2; size <= limits.largest_cluster; ++size)
    std::cerr << ' ' << limits.clusters[size];
  std::cerr << '\n';
  std::cout << "cell,dtype,pass,groups,batch,steps,hidden";
  cuda::for_each_field({}, [](const char* name, auto) { std::cout << ',' << name; });
  std::cout << ",measured\n";
  std::string cell, dtype;
  for (int groups, batch, steps, hidden;
       std::cin >> cell >> dtype >> groups >> batch >> steps >> hidden;) {
    const auto type =
        DType(std::find(std::begin(kDTypeNames), std::end(kDTypeNames), dtype) - kDTypeNames);
    Problem problem = make_problem(cell, type, groups, batch, steps, hidden);
    for (const bool backward : {false, true}) {
      problem.backward = backward;
      time_plans(problem, limits, std::stoul(arguments[1]), std::stoul(arguments[2]));
    }
  }
}
