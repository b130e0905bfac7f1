// A pointwise thread's part of a span of a streamed tile, and its traffic with memory.
#pragma once

#include "cuda/device/streamed/scales.cuh"
#include "cuda/device/streamed/stage.cuh"
#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

template <class Pass, bool kStreams>
struct StreamedSpan {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Tile = StreamedTile<T>;
  using Vector = typename Tile::Vector;
  static constexpr int kPlanes = Pass::kReceived, kValues = sizeof(Vector) / sizeof(T);
  using Sum = Units<Real, kValues, false>;

  const Tile& tile;
  int row, round;     // the second counts this thread's spans of the tile
  Place place;        // this thread's
  bool exists, live;  // whether the row is a sequence, and the thread also has units of it
  bool opens_row, last;

  HASTE_DEVICE void send(const X* sent) const {
    const unsigned unit = place.unit, slab = unit / kSlab;
    char* const start = displace(tile.operand(), slab, tile.at().slab_bytes);
    const CoarseScale scale(kStreams ? slab_scale<T, Pass::kSent>(sent) : Scale{});
    HASTE_UNROLL
    for (int j = 0; live && j < Pass::kSent; ++j) {
      char* const to = displace(start, tile.at().plane_bytes, j);
      if constexpr (kStreams) {
        const X value = kScaled<T> ? sent[j] * X(scale.factor()) : sent[j];
        value.store(reinterpret_cast<HalfOf<T>*>(to + swizzled(row, unit % kSlab)));
        if (kScaled<T> && unit % kSlab == 0) {
          const unsigned index = slab + j * (tile.at().units / kSlab);
          displace(reinterpret_cast<CoarseScale*>(tile.scales()),
                   index / kStageSlabs * tile.team.plan.rows + row,
                   kStageScaleBytes)[index % kStageSlabs] = scale;
        }
      } else {
        sent[j].store(reinterpret_cast<Real*>(to) + row * kSlab + unit % kSlab);
      }
    }
  }

  // Adds up the partial sums of the last product. A vector may hold a neighbour's units too.
  HASTE_DEVICE void receive(int products, X* received) const {
    Sum sums[kPlanes] = {};
    const L2Channel channel = tile.partials(products - 1, row, place.unit & -kValues);
    const int count = products ? tile.team.plan.splits * kPlanes : 0;
    constexpr int kBytes = 128;  // that a thread has registers for
    count * sizeof(Vector) > kBytes / 2 ? add_up<kBytes>(channel, count, sums)
                                        : add_up<kBytes / 2>(channel, count, sums);
    const bool upper = place.unit & (kValues - X::kLanes);
    HASTE_UNROLL
    for (int j = 0; j < kPlanes; ++j)
      received[j] =
          X::each([&](int i) { return upper ? sums[j].v[kValues - X::kLanes + i] : sums[j].v[i]; });
  }

  // Goes in batches whose loads overlap.
  template <int kBytes>
  HASTE_DEVICE void add_up(L2Channel channel, int count, Sum* sums) const {
    constexpr int kBatch = round_up(kBytes / sizeof(Vector), kPlanes);
    const int stride = tile.at().units * tile.team.plan.rows * sizeof(T);
#pragma unroll 1
    for (int left = count; left > 0; left -= kBatch, channel = channel.from(stride, kBatch)) {
      Vector vectors[kBatch] = {};
      channel.await(vectors, 0, stride, (1 << min(left, kBatch)) - 1);
      HASTE_UNROLL
      for (int j = 0; j < kPlanes; ++j) {
        sums[j] = sums[j] + sum_of<kBatch / kPlanes>([&](int i) {
                    return Sum::load(reinterpret_cast<const T*>(&vectors[i * kPlanes + j]));
                  });
      }
    }
  }

  // Calls f(j, address) for these units in kCount planes of the scratch, from `plane` on. The
  // carry's planes come first, and with norms the product's follow.
  template <int kCount, class F>
  HASTE_DEVICE void for_each_plane(int plane, F f) const {
    const Layout& at = tile.at();
    if (at.scratch_bytes == 0) {
      const int slot = (tile.index * at.rounds + round) * at.scratch_planes + plane;
      Real* own = reinterpret_cast<Real*>(shared_memory() + at.scratch) +
                  (slot * kRoleThreads + threadIdx.x % kRoleThreads) * X::kLanes;
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j) f(j, own + j * kRoleThreads * X::kLanes);
    } else {
      Real* own = reinterpret_cast<Real*>(tile.scratch()) + (row * at.units + place.unit);
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j)
        f(j, displace(own, tile.team.plan.rows * at.units, (plane + j) * sizeof(Real)));
    }
  }

  template <int kCount>
  HASTE_DEVICE void load_planes(int plane, X* values) const {
    HASTE_UNROLL
    for (int j = 0; j < kCount; ++j) values[j] = X(0);
    if (live) for_each_plane<kCount>(plane, [&](int j, Real* from) { values[j] = X::load(from); });
  }

  template <int kCount>
  HASTE_DEVICE void store_planes(int plane, const X* values) const {
    if (live) for_each_plane<kCount>(plane, [&](int j, Real* to) { values[j].store(to); });
  }
};

}  // namespace haste::cuda
