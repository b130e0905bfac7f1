// Merges the shares of LayerNorm's statistics (see core/row.h) between the lanes of a warp.
#pragma once

#include "cuda/device/common/constants.cuh"

namespace haste::cuda {

// Adds the shares of each run of kThreads lanes, and gives the result to all of them. If kEven says
// that they have equal counts, those need no shuffles.
template <int kThreads, bool kEven = false>
HASTE_INLINE Share<Real> add_lanes(Share<Real> share) {
  HASTE_UNROLL
  for (int distance = 1; distance < kThreads; distance *= 2) {
    const auto other = [&](Real value) { return __shfl_xor_sync(~0u, value, distance); };
    share = Pass::add(share, {kEven ? share.count : other(share.count), other(share.first),
                              other(share.second), kBackward ? other(share.third) : 0});
  }
  return share;
}

// Merges them. The first lane of a run must have units if any has.
template <int kThreads, bool kEven = false>
HASTE_INLINE Share<Real> merge_lanes(Share<Real> share) {
  const Real pivot = kBackward ? 0 : __shfl_sync(~0u, share.first, 0, kThreads);
  return Pass::centred(add_lanes<kThreads, kEven>(Pass::about(share, pivot)), pivot);
}

}  // namespace haste::cuda
