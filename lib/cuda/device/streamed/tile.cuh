// What the multipliers and the pointwise threads of the streamed and plain families share.
#pragma once

#include "cuda/device/common/l2_channel.cuh"
#include "cuda/device/common/product.cuh"
#include "cuda/device/common/team.cuh"

namespace haste::cuda {

HASTE_DEVICE Barrier mma_barrier() { return {1, kRoleThreads}; }

// A tile's memory in the workspace, and the signals that guard it.
template <class T>
struct StreamedTile {
  const Team& team;
  int index;

  HASTE_DEVICE const Layout& at() const { return team.plan.layout; }
  HASTE_DEVICE char* operand() const {
    return team.workspace(at().tiles_at, at().channel_bytes, index);
  }
  HASTE_DEVICE char* scratch() const {
    return team.workspace(at().zeroed_bytes, at().scratch_bytes, index);
  }

  // The partial sums of product n are channel, as [split][slab of outputs][row][kSlab]. These begin
  // at `output`, counted over all splits.
  using Vector = std::conditional_t<sizeof(T) == 2, uint64_t, uint4>;
  static constexpr int kPartialRowBytes = kSlab * sizeof(T);
  HASTE_DEVICE L2Channel partials(int n, int row, uint32_t output) const {
    return L2Channel(operand() + at().partials, n)
        .from((output / kSlab * team.plan.rows + row) * kSlab + output % kSlab, sizeof(T));
  }

  // Posts four sums, which have the bits of T, `row` rows after the first of `channel`.
  template <class Four>
  static HASTE_DEVICE void post(L2Channel channel, int row, const Four& sums, bool exists) {
    HASTE_UNROLL
    for (int i = 0; i < sizeof(Four) / sizeof(Vector); ++i) {
      channel.post(row * kPartialRowBytes + i * sizeof(Vector),
                   reinterpret_cast<const Vector*>(&sums)[i], exists);
    }
  }

  // Of a float32 operand: the CoarseScale of each slab, as [stage][row][slab].
  HASTE_DEVICE char* scales() const { return operand() + at().scales; }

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
// Each of its warps has a slab of a panel's outputs. Twins take the same split of neighbouring
// panels, of which the last may lie beyond the outputs.
struct Jobs {
  int count, split, first_output, stride, first_input;

  HASTE_DEVICE Jobs(const Team& team, int warp) {
    const Plan& plan = team.plan;
    const int pair = team.rank / plan.multicast, panels = plan.layout.multiplying / plan.splits;
    const int shared = pair / plan.splits * plan.multicast,
              panel = shared + team.rank % plan.multicast;
    count = uniform(ceil_div(ceil_div(plan.layout.outputs, kPanel) - shared, panels));
    split = uniform(pair % plan.splits), first_input = split * plan.layout.depth * kChunk;
    first_output = uniform(panel * kPanel + warp * kSlab), stride = uniform(panels * kPanel);
  }

  // Where a lane's patches of R begin. The upper half of a warp would have the next slab's
  // outputs, and takes the inputs `depth` further on instead.
  static HASTE_DEVICE int2 corner(int output, int input, int depth) {
    const int half = lane_output() / kSlab;
    return {output - half * kSlab, input + half * depth};
  }
};

// Whether a pass multiplies what it opens with. Otherwise that is zeros.
HASTE_DEVICE bool opens(const Call& call) { return !call.backward && call.carry_in[0]; }

// Calls f(tile, n) for product n of each tile. Nothing needs that of forward's last h.
template <class T, class F>
HASTE_DEVICE void for_each_product(const Team& team, F f, int extra = 0) {
  const int count = team.call.steps + opens(team.call) - !team.call.backward + extra;
#pragma unroll 1
  for (int n = 0; n < count; ++n) {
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
