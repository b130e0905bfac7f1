// What the multipliers and the pointwise threads of the streamed and plain families share.
#pragma once

#include "cuda/product.cuh"
#include "cuda/team.cuh"

namespace haste::cuda {

// The threads of a block that have one role.
struct Party {
  Barrier barrier;
  int thread;

  // Waits until each of `blocks` blocks has released the counter `rounds` times.
  HASTE_DEVICE void await(int blocks, const uint32_t* counter, uint32_t rounds) const {
    if (thread == 0) await_counter(counter, rounds * blocks);
    barrier.sync();
  }
};

// A tile's memory in the workspace, and the signals that guard it.
template <class T>
struct StreamedTile {
  const Team& team;
  int index;

  HASTE_DEVICE const Layout& at() const { return team.plan.layout; }
  HASTE_DEVICE char* operand() const {
    return team.workspace(at().tiles_at, at().mail_bytes, index);
  }
  HASTE_DEVICE char* scratch() const {
    return team.workspace(at().zeroed_bytes, at().tile_workspace, index);
  }
  HASTE_DEVICE T* partials(int split, int row) const {
    return displace(reinterpret_cast<T*>(scratch()), split * team.plan.rows + row,
                    at().outputs * sizeof(T));
  }

  // Of a float32 operand: the inverse scale of each slab of a row.
  HASTE_DEVICE uint32_t* scales(int row) const {
    return displace(reinterpret_cast<uint32_t*>(operand() + at().scales), row,
                    at().row_scale_bytes);
  }

  // Both start at zero.
  HASTE_DEVICE uint32_t* operand_counter() const {
    return reinterpret_cast<uint32_t*>(team.workspace(0, 2 * kCounterBytes, index));
  }
  HASTE_DEVICE uint32_t* product_counter() const {
    return operand_counter() + kCounterBytes / sizeof(uint32_t);
  }

  // Those who have written their part of the operand or the product arrive here.
  HASTE_DEVICE Barrier operand_barrier() const { return {4 + index, kRoleThreads + kWarp}; }
  HASTE_DEVICE Barrier product_barrier() const {
    return {4 + kStreamedTiles + index, kRoleThreads + kWarp};
  }
};

// The product is cut into panels and splits. A block takes one split of some panels: its jobs.
// Each of its warps has 32 outputs of a panel.
struct Jobs {
  int count, split, first_output, stride, first_input;

  HASTE_DEVICE Jobs(const Team& team, int warp) {
    const Plan& plan = team.plan;
    const int panel = team.rank / plan.splits, panels = plan.layout.multiplying / plan.splits;
    count = uniform(ceil_div(ceil_div(plan.layout.outputs, kPanel) - panel, panels));
    split = uniform(team.rank % plan.splits), first_input = split * plan.layout.depth * kChunk;
    first_output = uniform(panel * kPanel + warp * kChunk), stride = uniform(panels * kPanel);
  }
};

HASTE_DEVICE Barrier multiplier_barrier() { return {1, kRoleThreads}; }

// Calls f(tile, n) for product n of each tile.
template <class T, class F>
HASTE_DEVICE void for_each_product(const Team& team, F f, int extra = 0) {
#pragma unroll 1
  for (int n = 0; n < team.call.steps + extra; ++n) {
#pragma unroll 1
    for (int index = 0; index < team.plan.tiles; ++index) f(StreamedTile<T>{team, index}, n);
  }
}

// A release waits for the block's writes to land, so two warps that have nothing else to do make
// them. Forward also writes an operand after its last step.
template <class T, bool kBackward>
HASTE_DEVICE void signal(const Team& team, bool operands) {
  const auto release = [&](const StreamedTile<T>& tile, int) {
    (operands ? tile.operand_barrier() : tile.product_barrier()).sync();
    if (lane_index() == 0)
      release_counter(operands ? tile.operand_counter() : tile.product_counter());
    __syncwarp();
  };
  for_each_product<T>(team, release, operands && !kBackward);
}

}  // namespace haste::cuda
