// What the planner may use of a GPU.
#pragma once

#include <array>
#include <string_view>

namespace haste::cuda {

enum class Family {
  kElementwise,  // no R: every unit runs on its own
  kDirect,       // R in the registers of warps that also do the pointwise maths
  kBlock,        // R resident in one block
  kCluster,      // R resident in a cluster, which exchanges through shared memory
  kGrid,         // R resident in blocks of a cooperative grid, which exchange through L2
  kStreamed,     // R partly in shared memory and partly read at every step
  kPlain,        // like kStreamed, but without tensor cores
};
constexpr std::array kFamilyNames = {"elementwise", "direct",   "block", "cluster",
                                     "grid",        "streamed", "plain"};

constexpr int kMaxCluster = 16;

// Members are all ints, so that limits compare as bytes.
struct Limits {
  int multiprocessors;
  int shared_bytes;     // of one block
  int register_chunks;  // of R that a warp holds at least; 0 without tensor core kernels
  int largest_cluster;  // 1 without clusters
  int l2_bytes;
  int shelves;                    // 1 if the resident kernels need room for them: see shelf.cuh
  int clusters[kMaxCluster + 1];  // how many of each size run at once

  // Tests and tuning can fix these fields of the plan. -1 leaves the choice to the planner.
  int family = -1, team = -1, tiles = -1, rows = -1, lanes = -1, splits = -1, multicast = -1;
};

// An H100 SXM, for planning without a GPU.
constexpr Limits kHopper{
    132, 232448, 8, 16, 50 << 20, 1, {0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7}};

// Applies settings such as "multiprocessors=108,largest_cluster=1,family=grid". The first five
// members can only be lowered.
Limits restrict_limits(Limits limits, std::string_view settings);

}  // namespace haste::cuda
