// The planner: a pure function from a problem and a GPU's limits to a way of running it.
//
// It does not look at the number of steps, so one kernel serves sequences of every length. Nor does
// it look at options such as `saves`, so training and inference add in the same order.
#pragma once

#include <string>
#include <vector>

#include "cuda/planner/limits.h"

namespace haste::cuda {

// A plan, and what the host needs to launch it for a problem.
struct Schedule {
  Plan plan;
  int64_t tasks;              // teams that the whole problem needs
  int teams;                  // of those, how many one launch takes
  int concurrent;             // and how many the GPU runs at once
  int threads, shared_bytes;  // of a block
  int l2_stages;              // see Launch
  size_t zeroed_bytes;        // at the start of the workspace, before each launch
  size_t workspace_bytes;
  double microseconds;  // estimated, for kTypicalSteps
};

// Plans are ranked for sequences of this length, which weighs loading R against the steps.
constexpr int kTypicalSteps = 128;

// Calls f(name, value) for the numbers that tell a family's plans apart.
template <class F>
void for_each_field(const Plan& plan, F&& f) {
  f("team", plan.team), f("tiles", plan.tiles), f("rows", plan.rows), f("lanes", plan.lanes);
  f("splits", plan.splits), f("multicast", plan.multicast);
}

// Enough for the problem and for any smaller batch, on any GPU.
size_t workspace_bytes(const Problem& problem);

// Every schedule that fits the limits, and the fastest of them, which throws if there is none.
std::vector<Schedule> candidate_schedules(const Problem& problem, const Limits& limits);
Schedule best_schedule(const Problem& problem, const Limits& limits);

// One line for users, which says what the kernel does with R.
std::string describe(const Problem& problem, const Card& card, const Schedule& schedule);

}  // namespace haste::cuda
