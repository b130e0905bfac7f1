// A plan says how a kernel divides a problem. The planner and the kernels both read this header.
//
// A team of blocks holds one copy of R and takes tiles * rows sequences of one group through all
// their steps. In each block, eight MMA warps multiply by R and the other warps do the cell's
// pointwise maths. Tiles take turns, so that both kinds of warp and the exchange between blocks
// overlap. Only in the direct family does each warp do both. docs/architecture.md has a glossary.
#pragma once

#include "core/problem.h"

namespace haste::cuda {

constexpr int kWarp = 32, kWarpgroup = 4 * kWarp;
constexpr int kMmaWarps = 8, kMmaThreads = kMmaWarps * kWarp;
constexpr int kPointwiseThreads = 256;  // the most that a block has

constexpr int kSlab = 16;   // units that travel together: the depth of one tensor core product
constexpr int kChunk = 32;  // R is held in square chunks of this side
constexpr int kChunkSlabs = kChunk / kSlab, kChunkBytes = kChunk * kChunk * 2;

constexpr size_t kAlignment = 256;  // of the parts of the workspace

enum class Family {
  kElementwise,  // There is no R, so every unit runs on its own.
  kDirect,       // R is in the registers of warps that also do the pointwise maths.
  kBlock,        // R is resident in one block.
  kCluster,      // R is resident in a cluster, whose blocks write to each other's shared memory.
  kGrid,         // R is resident in blocks of a cooperative grid, which exchange through L2.
  kStreamed,     // R is partly in shared memory, and the rest is read at every step.
  kPlain,        // As kStreamed, but without tensor cores.
};

// What a kernel's code depends on of the GPU.
struct Card {
  int architecture;  // the compute capability, as 75 for 7.5
  int hopper;        // 1 if it has wgmma and setmaxnreg, which only sm_90a does
  int shared_bytes;  // the most that a block may have
};

struct Plan {
  Family family;
  int team;         // blocks in a team
  int tiles, rows;  // tiles per team, and sequences per tile
  int lanes;        // neighbouring units per pointwise thread
  int splits;       // parts of each sum that different warps or blocks take
  int multicast;    // 2 if pairs of streamed blocks load their operand once for both, or else 1
  bool full;        // true if a resident kernel may assume that every row is a sequence

  constexpr bool resident() const { return family >= Family::kBlock && family <= Family::kGrid; }
  constexpr bool streamed() const { return family >= Family::kStreamed; }
  constexpr bool cooperative() const { return family >= Family::kGrid; }
};

// A kernel's second argument. A problem whose teams do not all fit on the GPU takes several
// launches.
struct Launch {
  int64_t first_task;  // the work of one team is a task
  int teams;           // that a full launch has
  int l2_stages;       // streamed: how many stages of a block's R are worth keeping in L2
};

}  // namespace haste::cuda
