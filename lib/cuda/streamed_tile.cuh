// What the multipliers and the pointwise threads of the streamed and plain families share.
#pragma once

#include "cuda/mail.cuh"
#include "cuda/product.cuh"
#include "cuda/team.cuh"

namespace haste::cuda {

HASTE_DEVICE Barrier multiplier_barrier() { return {1, kRoleThreads}; }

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
    return team.workspace(at().zeroed_bytes, at().scratch_bytes, index);
  }

  // The partial sums of product n are mail, as [row][split][plane][units].
  using Vector = std::conditional_t<sizeof(T) == 2, uint64_t, uint4>;
  HASTE_DEVICE Mail partials(int n, int row) const {
    return Mail(operand() + at().partials, n).from(row, at().partial_row_bytes);
  }

  // Posts a lane's sums, which begin at `output` of a row.
  HASTE_DEVICE void post(Mail row, int split, int output, Quad<T> sums, bool exists) const {
    Vector vectors[4 * sizeof(T) / sizeof(Vector)];
    sums.store(reinterpret_cast<T*>(vectors));
    int offset = (split * at().outputs + output) * sizeof(T);
    for (const Vector& vector : vectors) row.post(offset, vector, exists), offset += sizeof(Vector);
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

  // Waits until every block has released the operand of product n.
  HASTE_DEVICE void await_release(int n) const {
    await_counter(operand_counter(), (n + 1u) * team.size);
  }

  // The multipliers wait here, if they read global memory for product n themselves.
  HASTE_DEVICE void await_operand(int n) const {
    if (threadIdx.x == 0) await_release(n);
    multiplier_barrier().sync();
  }

  // A block has read all of the operand, which may now be replaced, and is about to post its sums.
  // Asking for them sooner would only slow the writers.
  HASTE_DEVICE void announce() const { raise_counter(product_counter()); }

  // The pointwise threads arrive at the first once they have written their part of the operand, and
  // wait at the second until every block has announced its product.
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

// Calls f(tile, n) for product n of each tile.
template <class T, class F>
HASTE_DEVICE void for_each_product(const Team& team, F f, int extra = 0) {
#pragma unroll 1
  for (int n = 0; n < team.call.steps + extra; ++n) {
#pragma unroll 1
    for (int index = 0; index < team.plan.tiles; ++index) f(StreamedTile<T>{team, index}, n);
  }
}

// A release waits for the block's writes to land, so a warp that has nothing else to do makes it.
// Forward also writes an operand after its last step.
template <class T, bool kBackward>
HASTE_DEVICE void release_operands(const Team& team) {
  const auto release = [&](const StreamedTile<T>& tile, int) {
    tile.operand_barrier().sync();
    if (lane_index() == 0) release_counter(tile.operand_counter());
    __syncwarp();
  };
  for_each_product<T>(team, release, !kBackward);
}

// Another watches for products, so that one that is ready costs the pointwise threads no wait.
template <class T>
HASTE_DEVICE void watch_products(const Team& team) {
  for_each_product<T>(team, [&](const StreamedTile<T>& tile, int n) {
    if (lane_index() == 0)
      await_counter(tile.product_counter(), (n + 1u) * team.plan.layout.multiplying);
    __syncwarp();
    tile.product_barrier().arrive();
  });
}

}  // namespace haste::cuda
