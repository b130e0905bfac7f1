// How the slabs of a resident float32 operand come to share one scale per row, without waiting for
// each other.
//
// Each row has a reference scale, which suits a wide window of magnitudes. A slab within it uses
// the reference, and any other uses its own. Its tag says which. When some slab has its own, which
// is rare, the multipliers bring the row to the largest scale and make that the new reference.
#pragma once

#include "cuda/product.cuh"

namespace haste::cuda {

constexpr uint32_t kFirstReference = (127 - 8) * kBinade;  // suits values near 1
constexpr uint32_t kZeroTag = 0, kReferenceTag = 2;        // any other tag is the slab's inverse

struct SlabScale {
  float factor;
  uint32_t tag;
};

// The whole warp calls this.
template <int kPlanes, class X>
HASTE_DEVICE SlabScale choose_scale(const X* values, uint32_t reference, bool present) {
  // From 2^-8 up, float16's subnormals are precise enough, and from 2^15 on it might overflow.
  const auto suits = [&](Scale scale) {
    return scale.largest - reference + 8 * kBinade < 23 * kBinade;
  };
  Scale scale;
  HASTE_UNROLL
  for (int j = 0; j < kPlanes; ++j) scale.include(values[j]);
  if (!__all_sync(~0u, suits(scale) || !present)) {
    scale.share_between_lanes<kSlab / X::kLanes>();
    if (scale.largest == 0) return {0, kZeroTag};
    if (!suits(scale)) return {factor_of(scale.inverse()), scale.inverse()};
  }
  return {factor_of(reference), kReferenceTag};
}

// Gives each lane the union of some of an operand's tags.
class TagReader {
 public:
  // The whole warp calls this.
  HASTE_DEVICE explicit TagReader(const Plan& plan)
      : first_(pinned(plan.rows * kSlab * 2 + lane_index() / 2 * plan.layout.slab_bytes +
                      lane_index() % 2 * 16)),
        stride_(uniform(kWarp / 2 * plan.layout.slab_bytes)),
        end_(uniform(plan.layout.operand_bytes)) {}

  HASTE_DEVICE uint32_t read(uint32_t operand) const {
    const auto four_at = [&](int offset) {
      const uint4 four = offset < end_ ? *shared<uint4>(operand + offset) : uint4{};
      return four.x | four.y | four.z | four.w;
    };
    uint32_t seen = four_at(first_) | four_at(first_ + stride_);
#pragma unroll 1
    for (int more = 2 * stride_; __builtin_expect(more < end_, false); more += 2 * stride_) {
      seen |= four_at(first_ + more) | four_at(first_ + more + stride_);
    }
    return seen;
  }

 private:
  int first_, stride_, end_;
};

HASTE_DEVICE bool has_own_scale(uint32_t tags) { return __any_sync(~0u, tags > kReferenceTag); }

// All multipliers call this, with the shared addresses of the operand and of its rows' references.
HASTE_DEVICE void unify_scales(const Plan& plan, uint32_t operand, uint32_t references) {
  const Layout& at = plan.layout;
  const uint32_t tags = operand + plan.rows * kSlab * 2, last = at.operand_bytes - at.slab_bytes;
  const int row = lane_index() % kResidentRows, part = lane_index() / kResidentRows;
  const uint32_t reference = shared<uint32_t>(references)[row];
  const auto inverse_at = [&](uint32_t slab) {
    const uint32_t tag = shared<uint32_t>(tags + slab)[row];
    return tag == kReferenceTag ? reference : tag;
  };
  uint32_t common = 0;
#pragma unroll 1
  for (uint32_t slab = part * at.slab_bytes; slab <= last; slab += 4 * at.slab_bytes)
    common = max(common, inverse_at(slab));
  for (int distance : {8, 16}) common = max(common, __shfl_xor_sync(~0u, common, distance));
  if (common == kZeroTag) common = reference;
#pragma unroll 1
  for (uint32_t slab = threadIdx.x / kWarp * at.slab_bytes; slab <= last && row < plan.rows;
       slab += kMultipliers * at.slab_bytes) {
    rescale(shared<Packet<uint32_t, 2>>(operand + slab)[row * 4 + part], inverse_at(slab), common);
  }
  const Barrier multipliers{1 + 3 * kResidentTiles, kRoleThreads};
  multipliers.sync();
  if (threadIdx.x < kResidentRows) shared<uint32_t>(references)[row] = common;
  multipliers.sync();
}

}  // namespace haste::cuda
