// A pointwise thread's part of a span (see planner/streamed_layout.h), and its traffic with memory.
#pragma once

#include "cuda/device/streamed/scales.cuh"

namespace haste::cuda {

struct Span {
  using Vector = Tile::Vector;
  static constexpr int kPlanes = Pass::kReceived, kValues = sizeof(Vector) / sizeof(T);
  using Sum = Units<Real, kValues, false>;

  const Tile& tile;
  int row, round;     // The second counts this thread's spans of the tile.
  Place place;        // this thread's
  bool exists, live;  // whether the row is a sequence, and whether the thread also has units of it
  bool opens_row, last;

  // Writes these units of the operand. The whole warp calls this.
  HASTE_INLINE void send(const X* sent) const {
    const unsigned unit = place.unit, slab = unit / kSlab;
    char* const start = displace(tile.operand(), slab, kLayout.slab_bytes);
    Scale of_slab;
    if (kScaled)
      of_slab.include(sent, Pass::kSent), of_slab.share_between_lanes<kSlab / X::kLanes>();
    const CoarseScale scale(of_slab);
    HASTE_UNROLL
    for (int j = 0; live && j < Pass::kSent; ++j) {
      char* const to = start + size_t(j) * kLayout.plane_bytes;
      if constexpr (kPlain) {
        sent[j].store(reinterpret_cast<Real*>(to) + row * kSlab + unit % kSlab);
      } else {
        const X value = kScaled ? sent[j] * X(scale.factor()) : sent[j];
        value.store(reinterpret_cast<Half*>(to + swizzled(row, unit % kSlab)));
      }
      if (kScaled && unit % kSlab == 0) {
        const unsigned index = slab + j * (kLayout.units / kSlab);
        displace(reinterpret_cast<CoarseScale*>(tile.scales()),
                 index / kLayout.kStageSlabs * kPlan.rows + row,
                 kLayout.kStageScaleBytes)[index % kLayout.kStageSlabs] = scale;
      }
    }
  }

  // Adds up the partial sums of the last of `products` products, or gives zeros if there were none.
  // A vector may hold a neighbour's units too.
  HASTE_INLINE void receive(int products, X* received) const {
    Sum sums[kPlanes] = {};
    if (products > 0) add_up(tile.partials(products - 1, row, place.unit & -kValues), sums);
    const bool upper = place.unit & (kValues - X::kLanes);
    HASTE_UNROLL
    for (int j = 0; j < kPlanes; ++j)
      received[j] =
          X::each([&](int i) { return upper ? sums[j].v[kValues - X::kLanes + i] : sums[j].v[i]; });
  }

  // Moves these units in kCount planes of the scratch, from `plane` on. The carry's planes come
  // first, and with norms the product's follow.
  template <int kCount>
  HASTE_INLINE void load_planes(int plane, X* values) const {
    HASTE_UNROLL
    for (int j = 0; j < kCount; ++j) values[j] = live ? X::load(scratch(plane + j)) : X(0);
  }

  template <int kCount>
  HASTE_INLINE void store_planes(int plane, const X* values) const {
    HASTE_UNROLL
    for (int j = 0; live && j < kCount; ++j) values[j].store(scratch(plane + j));
  }

  // Goes in batches of splits, whose loads overlap.
  static HASTE_INLINE void add_up(L2Channel partials, Sum* sums) {
    constexpr int kBytes = kCard.hopper && (kBackward || Cell::kNorms == 0)
                               ? 128
                               : 64;  // that a thread has registers for
    constexpr int kBatches =
        ceil_div(+kPlan.splits, ceil_div(kBytes / int(sizeof(Vector)), +kPlanes));
    constexpr int kSplits = ceil_div(+kPlan.splits, kBatches), kBatch = kSplits * kPlanes;
    constexpr size_t kStride = size_t(kLayout.units) * kPlan.rows * sizeof(T);
#pragma unroll 1
    for (int left = kPlan.splits * kPlanes; left > 0; left -= kBatch) {
      Vector vectors[kBatch] = {};
      partials.poll<kStride>(vectors, (1 << min(left, kBatch)) - 1);
      partials = partials.from(kStride, kBatch);
      HASTE_UNROLL
      for (int j = 0; j < kPlanes; ++j) {
        sums[j] = sums[j] + sum_of<kSplits>([&](int i) {
                    return Sum::load(reinterpret_cast<const T*>(&vectors[i * kPlanes + j]));
                  });
      }
    }
  }

  HASTE_INLINE Real* scratch(int plane) const {
    if constexpr (kLayout.tile_scratch_bytes > 0) {
      return reinterpret_cast<Real*>(tile.scratch()) + (row * kLayout.units + place.unit) +
             size_t(plane) * kPlan.rows * kLayout.units;
    }
    const int slot = (tile.index * kLayout.rounds + round) * kLayout.scratch_planes + plane;
    return reinterpret_cast<Real*>(shared_memory() + kLayout.scratch) +
           (slot * kPointwiseThreads + threadIdx.x % kPointwiseThreads) * X::kLanes;
  }
};

}  // namespace haste::cuda
