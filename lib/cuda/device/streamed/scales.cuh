// The scales of a streamed float32 operand. Each slab is written with one of its own. A block
// brings all its slabs of a row to the largest one's scale, which mostly they have already.
#pragma once

#include "cuda/device/streamed/weights.cuh"

namespace haste::cuda {

// Scales go in wide steps, so that the slabs of a row mostly agree, and take the largest value to
// between 2^-1 and 2^15. Each step has a bit, so that several scales can be merged with an OR. A
// slab of zeros has none.
struct CoarseScale {
  static constexpr uint32_t kStep = 16 * kBinade;
  uint16_t bits;

  HASTE_INLINE explicit CoarseScale(uint32_t bits) : bits(bits) {}
  HASTE_INLINE explicit CoarseScale(Scale scale)
      : bits((scale.largest != 0) << (max(scale.largest, 2 * kBinade) - 2 * kBinade) / kStep) {}

  HASTE_INLINE bool mixed() const { return bits & (bits - 1); }
  // Of the highest step.
  HASTE_INLINE uint32_t inverse() const { return (31 - __clz(bits | 1)) * kStep + 3 * kBinade; }
  HASTE_INLINE float factor() const { return bits ? factor_of(inverse()) : 0; }
};

// A slot of the pipeline has room for a list of the scales of this many stages.
constexpr int kListedStages = kLayout.kStageSlabs * kSlabRowBytes / kLayout.kStageScaleBytes;

// All MMA warps call these together. Two threads see to each row.
class RowScales {
  static_assert(kMmaThreads == 2 * kLayout.kMostRows && kLayout.kStageScaleBytes == sizeof(uint2));

 public:
  // Finds each row's common scale, from the lists that open a product.
  HASTE_INLINE void find(Consumer& pipeline) {
    uint32_t bits = 0;
#pragma unroll 1
    for (int left = kJobStages; left > 0; left -= kListedStages) {
      const uint2* list = shared<uint2>(line_address(pipeline.operand())) + own_row();
      pipeline.wait();
      HASTE_UNROLL
      for (int i = 0; i < smaller(+kListedStages, +kJobStages); i += 2) {
        const int stage = i + threadIdx.x % 2;
        const uint2 four =
            stage < left && own_row() < kPlan.rows ? list[stage * kPlan.rows] : uint2{};
        bits |= four.x | four.y;
      }
      fence_async_shared();  // Without it, the next bulk copy could overtake these loads.
      pipeline.advance(), pipeline.release_previous();
    }
    bits |= __shfl_xor_sync(~0u, bits, 1);
    common_ = CoarseScale(bits | bits >> 16), copy_ ^= kLayout.kMostRows;
    if (threadIdx.x % 2 == 0) inverse(own_row()) = __uint_as_float(common_.inverse());
    any_mixed_ = mma_barrier().any(common_.mixed());
  }

  // Rescales the stage that has just arrived.
  HASTE_INLINE void apply(const Consumer& pipeline) const {
    if (!any_mixed_) return;
    const auto* scales = shared<CoarseScale>(pipeline.scales()) + own_row() * kLayout.kStageSlabs;
    auto* halves = shared<Packet<uint32_t, 4>>(line_address(pipeline.operand())) + threadIdx.x;
    if (common_.mixed()) {
      HASTE_UNROLL
      for (int s = 0; s < kLayout.kStageSlabs; ++s)
        rescale(halves[s * 2 * kPlan.rows], scales[s].inverse(), common_.inverse());
    }
    fence_async_shared();
    mma_barrier().sync();
  }

  HASTE_INLINE float& inverse(int row) const {
    return reinterpret_cast<float*>(shared_memory() + kLayout.inverses)[copy_ + row];
  }

 private:
  static HASTE_INLINE int own_row() { return threadIdx.x / 2; }

  CoarseScale common_{0};  // of this thread's row
  bool any_mixed_ = false;
  int copy_ = 0;  // Products use two copies of the inverses in turn.
};

}  // namespace haste::cuda
