// A block's place in its team.
#pragma once

#include "core/pass.h"
#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

struct Team {
  const Call& call;
  const Plan& plan;
  int size, index, rank;  // of the team, its place in this launch, and the block's in it
  int group, first_row;
  int first_group;  // of this launch

  HASTE_DEVICE Team(const Call& call, const Plan& plan, int64_t first_task)
      : call(call),
        plan(plan),
        size(uniform(plan.team)),
        index(blockIdx.x / plan.team),
        rank(blockIdx.x % plan.team) {
    const int rows = plan.tiles * plan.rows, per_group = ceil_div(call.batch, rows);
    const int task = int(first_task) + index;
    group = task / per_group, first_row = task % per_group * rows;
    first_group = int(first_task) / per_group;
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
};

}  // namespace haste::cuda
