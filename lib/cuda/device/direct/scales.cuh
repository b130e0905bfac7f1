// The scale of one row of a direct block's float32 operand, which each of the row's threads keeps.
//
// A step tries the last step's scale, and its barrier asks whether any warp needs_rescale it. Only
// then, which is rare, does the block find each row's largest value and multiply again.
#pragma once

#include <cfloat>

#include "cuda/device/common/scale.cuh"

namespace haste::cuda {

// A thread sends kPlanes values, and kRowLanes lanes in every four belong to one row.
template <class X, int kPlanes, int kRowLanes>
class DirectScale {
 public:
  HASTE_DEVICE float factor() const { return factor_of(inverse_); }
  HASTE_DEVICE float inverse() const { return __uint_as_float(inverse_); }

  // The step's barrier. A thread has no doubt if its values are not too large, and are either zero
  // or beside a value of their row and warp that is large enough.
  HASTE_DEVICE bool sync_and_check(const X* values) const {
    const float largest = largest_of(values);
    const uint32_t precise = __ballot_sync(~0u, largest >= kLeastScaled * inverse());
    const uint32_t row = largest * factor() >= kMostScaled ? 0 : row_lanes_;
    const uint32_t zero = largest >= FLT_MIN ? 0 : ~0u;
    return !__syncthreads_and((precise | zero) & row);
  }

  // All threads call this. `table` is in shared memory, with a word for each row of each warp. A
  // scale that suits its row stays, so that no sequence's bits depend on another's.
  HASTE_DEVICE void adapt(const X* values, uint32_t table) {
    Scale scale;
    scale.include(Units<float, 1, true>(fmaxf(largest_of(values), 0)));
    scale.share_between_lanes<kRowLanes>();
    scale.share_between_lanes<kWarp, 4>();
    uint32_t* const row = shared<uint32_t>(table) + lane_index() % 4 * kMmaWarps;
    if (lane_index() < 4) row[threadIdx.x / kWarp] = scale.largest;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < blockDim.x / kWarp; ++warp)
      scale.largest = max(scale.largest, row[warp]);
    if (scale.largest != 0 && !scale.suits(inverse_)) inverse_ = scale.inverse();
  }

 private:
  static HASTE_DEVICE float largest_of(const X* values) {
    float largest = fabsf(values[0].v[0]);
    HASTE_UNROLL
    for (int i = 1; i < kPlanes * X::kLanes; ++i)
      largest = fmaxf(largest, fabsf(values[i / X::kLanes].v[i % X::kLanes]));
    return largest;
  }

  uint32_t inverse_ = kFirstReference;
  uint32_t row_lanes_ =
      pinned(0x11111111u * ((1 << kRowLanes) - 1) << lane_index() % 4 / kRowLanes * kRowLanes);
};

}  // namespace haste::cuda
