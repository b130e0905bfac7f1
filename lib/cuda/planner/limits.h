// What the planner may use of a GPU.
#pragma once

#include <array>
#include <string_view>

#include "cuda/planner/plan.h"

namespace haste::cuda {

inline constexpr std::array kFamilyNames = {
    "elementwise", "direct", "block", "cluster", "grid", "streamed", "plain"};  // in Family's order

constexpr int kMaxCluster = 16;

struct Limits : Card {
  int multiprocessors;
  int l2_bytes;
  int clusters[kMaxCluster + 1];  // how many of each size run at once; zeros without clusters

  // Tests and tuning can fix these fields of the plan. -1 leaves the choice to the planner.
  int family = -1, team = -1, tiles = -1, rows = -1, lanes = -1, splits = -1, multicast = -1;
};

// An H100 SXM, for planning without a GPU.
constexpr Limits kHopper{
    {90, 1, 232448}, 132, 50 << 20, {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

// Applies settings such as "architecture=80,multiprocessors=108,family=grid", with which a GPU
// stands in for a smaller one. Another architecture turns off what that one lacks.
Limits restrict_limits(Limits limits, std::string_view settings);

}  // namespace haste::cuda
