// What the multipliers and the pointwise threads of the streamed and plain families share.
#pragma once

#include "cuda/product.cuh"
#include "cuda/team.cuh"

namespace haste::cuda {

// A tile's memory in the workspace, and the signals that guard it.
template <class T>
struct StreamedTile {
  const Team& team;
  int index;

  HASTE_DEVICE const Layout& at() const { return team.plan.layout; }
  HASTE_DEVICE char* operand() const { return team.workspace(at().tiles_at, at().mail_bytes, index); }
  HASTE_DEVICE char* scratch() const { return team.workspace(at().zeroed_bytes, at().tile_workspace, index); }
  HASTE_DEVICE T* partials(int split, int row) const {
    return displace(reinterpret_cast<T*>(scratch()), split * team.plan.rows + row, at().outputs * sizeof(T));
  }

  HASTE_DEVICE uint32_t* operand_counter() const { return team.counter(index, 0); }
  HASTE_DEVICE uint32_t* product_counter() const { return team.counter(index, 1); }
  HASTE_DEVICE Barrier product_barrier() const { return {3 + index, kBlockThreads}; }
};

// The product is cut into panels and splits. A block takes one split of some panels: its jobs.
// Each of its warps has 32 outputs of a panel.
struct Jobs {
  int count, split, first_output, stride, first_input;

  HASTE_DEVICE Jobs(const Team& team, int warp) {
    const Plan& plan = team.plan;
    const int panel = team.rank / plan.splits, panels = plan.team / plan.splits;
    count = uniform(ceil_div(ceil_div(plan.layout.outputs, kPanel) - panel, panels));
    split = uniform(team.rank % plan.splits), first_input = split * plan.layout.depth * kChunk;
    first_output = uniform(panel * kPanel + warp * kChunk), stride = uniform(panels * kPanel);
  }
};

// The multipliers' loop. multiply(tile) writes this block's partial sums.
template <class T, class Multiply>
HASTE_DEVICE void for_each_product(const Team& team, Multiply multiply) {
  const Party party{{1, kRoleThreads}, int(threadIdx.x)};
  for (int n = 0; n < team.call.steps; ++n) {
#pragma unroll 1
    for (int index = 0; index < team.plan.tiles; ++index) {
      const StreamedTile<T> tile{team, index};
      party.await(team, tile.operand_counter(), n + 1);
      multiply(tile, party);
      tile.product_barrier().arrive();
    }
  }
}

}  // namespace haste::cuda
