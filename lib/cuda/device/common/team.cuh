// A block's place in its team, and the team's sequences.
#pragma once

#include "cuda/device/common/constants.cuh"

namespace haste::cuda {

struct Team {
  const Call& call;
  const Launch& launch;
  int index = blockIdx.x / kPlan.team;  // of the team in this launch
  int rank = blockIdx.x % kPlan.team;   // of the block in the team
  int group, first_row;
  int first_group;  // of this launch

  HASTE_INLINE Team(const Call& call, const Launch& launch) : call(call), launch(launch) {
    constexpr int kRows = kPlan.tiles * kPlan.rows;
    const int per_group = ceil_div(call.batch, kRows), task = int(launch.first_task) + index;
    group = task / per_group, first_row = task % per_group * kRows;
    first_group = int(launch.first_task) / per_group;
  }

  // How many of a tile's rows are sequences. May be negative.
  HASTE_INLINE int live_rows(int tile) const {
    return kPlan.full ? kPlan.rows : min(kPlan.rows, call.batch - first_row - tile * kPlan.rows);
  }

  HASTE_INLINE Place place(int tile, int row, int unit) const {
    return {group, group * call.batch + first_row + tile * kPlan.rows + row, unit};
  }

  // The tile's part of an array in the workspace that starts at `offset`.
  HASTE_INLINE char* workspace(size_t offset, size_t tile_bytes, int tile) const {
    return static_cast<char*>(call.workspace) + offset + (index * kPlan.tiles + tile) * tile_bytes;
  }
};

}  // namespace haste::cuda
