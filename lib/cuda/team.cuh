// A block's place in its team, and how blocks of a cooperative grid wait for each other.
#pragma once

#include "core/pass.h"
#include "cuda/plan.h"
#include "cuda/ptx.cuh"

namespace haste::cuda {

struct Team {
  const Call& call;
  const Plan& plan;
  int size, index, rank;  // of the team, its place in this launch, and the block's in it
  int group, first_row;

  HASTE_DEVICE Team(const Call& call, const Plan& plan, int64_t first_task)
      : call(call), plan(plan), size(uniform(plan.team)), index(blockIdx.x / plan.team), rank(blockIdx.x % plan.team) {
    const int rows = plan.tiles * plan.rows, per_group = ceil_div(call.batch, rows);
    const int task = int(first_task) + index;
    group = task / per_group, first_row = task % per_group * rows;
  }

  // How many of a tile's rows are sequences. May be negative.
  HASTE_DEVICE int live_rows(int tile) const {
    return min(plan.rows, call.batch - first_row - tile * plan.rows);
  }

  HASTE_DEVICE Place place(int tile, int row, int unit) const {
    return {group, group * call.batch + first_row + tile * plan.rows + row, unit};
  }

  // The tile's part of an array in the workspace that starts at `offset`.
  HASTE_DEVICE char* workspace(size_t offset, size_t tile_bytes, int tile) const {
    return static_cast<char*>(call.workspace) + offset + (index * plan.tiles + tile) * tile_bytes;
  }

  // Each tile has two counters, which start at zero.
  HASTE_DEVICE uint32_t* counter(int tile, int which) const {
    return reinterpret_cast<uint32_t*>(workspace(which * kCounterBytes, 2 * kCounterBytes, tile));
  }
};

// The threads of a block that work together on one side of a product.
struct Party {
  Barrier barrier;
  int thread;

  // Waits until every block of the team has released the counter `rounds` times.
  HASTE_DEVICE void await(const Team& team, const uint32_t* counter, uint32_t rounds) const {
    if (thread == 0) await_counter(counter, rounds * team.plan.team);
    barrier.sync();
  }

  // Releases the counter once everyone at `writers` has written.
  HASTE_DEVICE void release(Barrier writers, uint32_t* counter) const {
    writers.sync();
    if (thread == 0) release_counter(counter);
  }

  // Starts a copy of whole vectors from global to shared memory.
  HASTE_DEVICE void copy(char* to, const char* from, int bytes) const {
    const int stride = barrier.threads * 16;
#pragma unroll 1
    for (int first = thread * 16; first < bytes; first += 4 * stride) {
      HASTE_UNROLL
      for (int i = 0; i < 4; ++i) {
        copy_async<16>(to + first + i * stride, from + first + i * stride, first + i * stride < bytes);
      }
    }
  }
};

}  // namespace haste::cuda
