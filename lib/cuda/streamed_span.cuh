// A pointwise thread's part of one row of a streamed tile, and its traffic with the workspace.
#pragma once

#include "cuda/stage.cuh"
#include "cuda/streamed_tile.cuh"

namespace haste::cuda {

// The units that a warp, or with norms a block, takes at once.
template <class Pass, bool kStreams>
struct StreamedSpan {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Tile = StreamedTile<T>;

  const Tile& tile;
  int row;
  Place place;        // this thread's
  bool exists, live;  // whether the row is a sequence, and the thread also has units of it
  bool opens_row, first, last;  // the last two among this warp's spans of the tile

  HASTE_DEVICE void send(const X* sent) const {
    const unsigned unit = place.unit, slab = unit / kSlab;
    char* const start = displace(tile.operand(), slab, tile.at().slab_bytes);
    const uint32_t inverse = kStreams ? coarse_inverse(slab_scale<T, Pass::kSent>(sent)) : 0;
    HASTE_UNROLL
    for (int j = 0; live && j < Pass::kSent; ++j) {
      char* const to = displace(start, tile.at().plane_bytes, j);
      if constexpr (kStreams) {
        const X value = kScaled<T> ? sent[j] * X(inverse ? factor_of(inverse) : 0) : sent[j];
        value.store(reinterpret_cast<HalfOf<T>*>(to + swizzled(row, unit % kSlab)));
        if (kScaled<T> && unit % kSlab == 0)
          tile.scales(row)[slab + j * (tile.at().units / kSlab)] = inverse;
      } else {
        sent[j].store(reinterpret_cast<Real*>(to) + row * kSlab + unit % kSlab);
      }
    }
  }

  // Adds the partial sums of the last product, in batches whose loads overlap. A vector may hold
  // a neighbour's units too.
  HASTE_DEVICE void receive(int products, X* received) const {
    using Vector = typename Tile::Vector;
    constexpr int kPlanes = Pass::kReceived, kValues = sizeof(Vector) / sizeof(T);
    constexpr int kBatch = round_up(128 / sizeof(Vector), kPlanes);
    using Sum = Units<Real, kValues, false>;
    const int stride = tile.at().units * sizeof(T);
    const Mail mail = tile.partials(products - 1, row);
    int offset = (place.unit & -kValues) * sizeof(T);
    Sum sums[kPlanes] = {};
#pragma unroll 1
    for (int left = products ? tile.team.plan.splits * kPlanes : 0; left > 0; left -= kBatch) {
      Vector vectors[kBatch] = {};
      mail.await(vectors, offset, stride, (1 << min(left, kBatch)) - 1);
      offset += kBatch * stride;
      HASTE_UNROLL
      for (int j = 0; j < kPlanes; ++j) {
        sums[j] = sums[j] + sum_of<kBatch / kPlanes>([&](int i) {
                    return Sum::load(reinterpret_cast<const T*>(&vectors[i * kPlanes + j]));
                  });
      }
    }
    const bool upper = place.unit & (kValues - X::kLanes);
    HASTE_UNROLL
    for (int j = 0; j < kPlanes; ++j)
      received[j] =
          X::each([&](int i) { return upper ? sums[j].v[kValues - X::kLanes + i] : sums[j].v[i]; });
  }

  // These units in a plane of the tile's scratch. The carry's planes come first, and with
  // norms the product's follow.
  HASTE_DEVICE Real* scratch(int plane) const {
    Real* start = reinterpret_cast<Real*>(tile.scratch()) + (row * tile.at().units + place.unit);
    return displace(start, tile.team.plan.rows * tile.at().units, plane * sizeof(Real));
  }

  template <int kCount>
  HASTE_DEVICE void load_planes(int plane, X* values) const {
    HASTE_UNROLL
    for (int j = 0; j < kCount; ++j) values[j] = live ? X::load(scratch(plane + j)) : X(0);
  }

  template <int kCount>
  HASTE_DEVICE void store_planes(int plane, const X* values) const {
    HASTE_UNROLL
    for (int j = 0; live && j < kCount; ++j) values[j].store(scratch(plane + j));
  }
};

}  // namespace haste::cuda
