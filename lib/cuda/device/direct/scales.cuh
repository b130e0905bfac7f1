// The scale of one row of a direct block's float32 operand, which each of the row's threads keeps.
//
// A step tries the last step's scale, and its barrier asks whether that failed to suit any warp.
// Only then, which is rare, does the block find each row's largest value and multiply again.
#pragma once

#include "cuda/device/common/scale.cuh"
#include "cuda/device/direct/layout.cuh"

namespace haste::cuda {

class RowScale {
  static constexpr int kRowLanes = 4 / kPlan.rows;  // of every four lanes, that share a row

 public:
  HASTE_INLINE float factor() const { return factor_of(inverse_); }
  HASTE_INLINE float inverse() const { return __uint_as_float(inverse_); }

  // The step's barrier. Returns true unless every thread is content, which it is if its values are
  // not too large, and are either zero or beside a value of their row and warp that is large
  // enough.
  HASTE_INLINE bool sync_and_check(const X* sent) const {
    constexpr float kLeastNormal = 0x1p-126f;
    const float largest = largest_of(sent, Pass::kSent);
    const uint32_t precise = __ballot_sync(~0u, largest >= kLeastScaled * inverse());
    const uint32_t row = largest * factor() >= kMostScaled ? 0 : row_lanes_;
    const uint32_t zero = largest >= kLeastNormal ? 0 : ~0u;
    return !__syncthreads_and((precise | zero) & row);
  }

  // All threads call this. The table in shared memory has a word for each row of each warp. A scale
  // that suits its row stays, so that no sequence's bits depend on another's.
  HASTE_INLINE void adapt(const X* sent) {
    Scale scale;
    const Units<float, 1, true> largest(fmaxf(largest_of(sent, Pass::kSent), 0));  // never NaN
    scale.include(&largest);
    scale.share_between_lanes<kRowLanes>();
    scale.share_between_lanes<kWarp, 4>();
    uint32_t* const row =
        shared<uint32_t>(shared_address() + kLayout.scale_table) + lane_index() % 4 * kMmaWarps;
    if (lane_index() < 4) row[threadIdx.x / kWarp] = scale.largest;
    __syncthreads();
#pragma unroll 1
    for (int warp = 0; warp < kLayout.threads / kWarp; ++warp)
      scale.largest = max(scale.largest, row[warp]);
    if (scale.largest != 0 && !scale.suits(inverse_)) inverse_ = scale.inverse();
  }

 private:
  uint32_t inverse_ = kFirstReference;
  // The mask of the warp's lanes that have this thread's row.
  uint32_t row_lanes_ =
      pinned(0x11111111u * ((1 << kRowLanes) - 1) << lane_index() % 4 / kRowLanes * kRowLanes);
};

}  // namespace haste::cuda
