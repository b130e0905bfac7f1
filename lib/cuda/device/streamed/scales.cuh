// The scales of a streamed float32 operand. Each slab is written with one of its own. A block
// brings all its slabs of a row to the largest one's scale, which mostly they have already.
#pragma once

#include "cuda/device/streamed/stage.cuh"
#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

// Scales go in wide steps, so that the slabs of a row mostly agree,
// and take the largest value to between 2^-1 and 2^15. Each step has a bit, so that several scales
// can be merged. A slab of zeros has none.
struct CoarseScale {
  static constexpr uint32_t kStep = 16 * kBinade;
  uint16_t bits;

  HASTE_DEVICE explicit CoarseScale(uint32_t bits) : bits(bits) {}
  HASTE_DEVICE explicit CoarseScale(Scale scale)
      : bits((scale.largest != 0) << (max(scale.largest, 2 * kBinade) - 2 * kBinade) / kStep) {}

  HASTE_DEVICE bool mixed() const { return bits & (bits - 1); }
  // Of the highest step.
  HASTE_DEVICE uint32_t inverse() const { return (31 - __clz(bits | 1)) * kStep + 3 * kBinade; }
  HASTE_DEVICE float factor() const { return bits ? factor_of(inverse()) : 0; }
};

// A product opens with pipeline that list the scales of this many stages each.
constexpr int kListedStages = kStageSlabs * kRowBytes / kStageScaleBytes;

// All multipliers call these together. Two threads see to each row.
class RowScales {
 public:
  HASTE_DEVICE explicit RowScales(const Plan& plan) : plan_(plan) {}

  HASTE_DEVICE void find(Consumer& pipeline, int stages) {
    static_assert(kRoleThreads == 2 * kStreamedRows && kStageScaleBytes == sizeof(uint2));
    uint32_t bits = 0;
#pragma unroll 1
    for (int left = stages; left > 0; left -= kListedStages) {
      const uint2* list = shared<uint2>(line_address(pipeline.operand())) + own_row();
      pipeline.await();
      HASTE_UNROLL
      for (int i = 0; i < kListedStages; i += 2) {
        const int stage = i + threadIdx.x % 2;
        const uint2 four =
            stage < left && own_row() < plan_.rows ? list[stage * plan_.rows] : uint2{};
        bits |= four.x | four.y;
      }
      fence_async_shared();  // or the next bulk copy could overtake these loads
      pipeline.advance(), pipeline.release_previous();
    }
    bits |= __shfl_xor_sync(~0u, bits, 1);
    common_ = CoarseScale(bits | bits >> 16), copy_ ^= kStreamedRows;
    if (threadIdx.x % 2 == 0) inverse(own_row()) = __uint_as_float(common_.inverse());
    any_mixed_ = mma_barrier().any(common_.mixed());
  }

  // Rescales the stage that has just been delivered.
  HASTE_DEVICE void apply(const Consumer& pipeline) const {
    if (!any_mixed_) return;
    const auto* scales = shared<CoarseScale>(pipeline.scales()) + own_row() * kStageSlabs;
    auto* halves = shared<Packet<uint32_t, 4>>(line_address(pipeline.operand())) + threadIdx.x;
    if (common_.mixed()) {
      HASTE_UNROLL
      for (int s = 0; s < kStageSlabs; ++s)
        rescale(halves[s * 2 * plan_.rows], scales[s].inverse(), common_.inverse());
    }
    fence_async_shared();
    mma_barrier().sync();
  }

  HASTE_DEVICE float& inverse(int row) const {
    return reinterpret_cast<float*>(shared_memory() + plan_.layout.inverses)[copy_ + row];
  }

 private:
  static HASTE_DEVICE int own_row() { return threadIdx.x / 2; }

  const Plan& plan_;
  CoarseScale common_{0};  // of this thread's row
  bool any_mixed_ = false;
  int copy_ = 0;  // products use two copies of the inverses in turn
};

}  // namespace haste::cuda
