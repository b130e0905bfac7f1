// Refusal of problems that no back end takes.
#pragma once

#include <stdexcept>
#include <string>

#include "core/problem.h"

namespace haste {

// Returns `value` as an int, or throws if it is outside [low, high].
inline int in_range(const char* name, int64_t value, int64_t low, int64_t high) {
  if (value < low || value > high) {
    throw std::invalid_argument(std::string(name) + " is " + std::to_string(value) +
                                ", but must be from " + std::to_string(low) + " to " +
                                std::to_string(high));
  }
  return int(value);
}

// Fills in the sizes of a problem, within the library's limits.
inline void set_sizes(Problem& problem, int64_t groups, int64_t batch, int64_t steps,
                      int64_t hidden) {
  problem.groups = in_range("the number of parameter sets", groups, 0, kMaxSequences);
  problem.batch = in_range("the batch size", batch, 0, kMaxSequences);
  problem.steps = in_range("the number of steps", steps, 0, kMaxSteps);
  problem.hidden = in_range("the hidden size", hidden, 1, kMaxHidden);
  problem.width = round_up(problem.hidden, kWidthMultiple);
  in_range("the number of sequences", problem.sequences(), 0, kMaxSequences);
  in_range("sequences times steps", problem.sequences() * steps, 0, kMaxPositions);
}

inline void expect_workspace(const Call& call, size_t bytes) {
  if (call.workspace_bytes < bytes) {
    throw std::invalid_argument("the workspace has " + std::to_string(call.workspace_bytes) +
                                " bytes, but this call needs " + std::to_string(bytes));
  }
}

}  // namespace haste
