// How the slabs of a resident float32 operand come to share one scale per row, without waiting for
// each other.
//
// Each row has a reference scale, which suits a wide window of magnitudes. A slab within it uses
// the reference, and any other uses its own. Its tag says which. When some slab has its own, which
// is rare, the multipliers bring the row to the largest scale and make that the new reference.
#pragma once

#include "cuda/device/common/product.cuh"

namespace haste::cuda {

// A tag is a byte. Any but these two is the exponent of the slab's inverse scale.
constexpr uint32_t kZeroTag = 0, kReferenceTag = 1;

// Where a slab has its rows' tags: after the values, and clear of the bit that channel forces.
HASTE_DEVICE int tags_offset(const Plan& plan) { return plan.rows * kSlab * 2 + 8; }

struct SlabScale {
  float factor;
  uint32_t tag;
};

// Calls write(SlabScale) for the values, and once more in the rare case that the reference may not
// suit them. Those of a thread without units are zeros. The whole warp calls this.
template <int kPlanes, class X, class Write>
HASTE_DEVICE void write_scaled(const X* values, uint32_t reference, bool has_units, Write write) {
  Scale scale;
  HASTE_UNROLL
  for (int j = 0; j < kPlanes; ++j) scale.include(values[j]);
  const bool all_suit = __all_sync(~0u, scale.suits(reference) || !has_units);
  write({factor_of(reference), kReferenceTag});
  if (__builtin_expect(all_suit, true)) return;
  scale.share_between_lanes<kSlab / X::kLanes>();
  const uint32_t tag = scale.largest == 0 ? kZeroTag : scale.inverse() / kBinade;
  if (!scale.suits(reference)) write({factor_of(scale.inverse()), tag});
}

// Finds whether any slab of an operand has a scale of its own. The whole warp calls each function.
class TagReader {
 public:
  HASTE_DEVICE explicit TagReader(const Plan& plan)
      : plan_(plan), first_(pinned(offset(lane_index()))) {}

  // A quick look, at one slab for each lane.
  HASTE_DEVICE bool may_have_own(uint32_t operand) const {
    const bool partial = plan_.layout.operand_bytes > kWarp * plan_.layout.slab_bytes;
    return __any_sync(~0u, partial | (read(operand + first_) != 0));
  }

  HASTE_DEVICE bool has_own(uint32_t operand) const {
    uint32_t tags = 0;
#pragma unroll 1
    for (int slab = 0; slab * plan_.layout.slab_bytes < plan_.layout.operand_bytes; slab += kWarp)
      tags |= read(operand + offset(slab + thread_anew() % kWarp));
    return __any_sync(~0u, tags);
  }

 private:
  static HASTE_DEVICE uint32_t read(uint32_t address) {
    const uint2 tags = load_early(address);
    return (tags.x | tags.y) & ~(kReferenceTag * 0x01010101);
  }

  HASTE_DEVICE int offset(int slab) const {
    const Layout& at = plan_.layout;
    return min(slab * at.slab_bytes, at.operand_bytes - at.slab_bytes) + tags_offset(plan_);
  }

  const Plan& plan_;
  int first_;
};

// All multipliers call this, with the shared addresses of the operand and of its rows' references.
template <class B>
HASTE_DEVICE void unify_scales(const Plan& plan, uint32_t operand, uint32_t references,
                               B multipliers) {
  const Layout& at = plan.layout;
  multipliers.sync_apart();
  const uint32_t tags = operand + tags_offset(plan), last = at.operand_bytes - at.slab_bytes;
  const uint32_t thread = thread_anew();
  const int row = thread % kResidentRows, part = thread % kWarp / kResidentRows;
  const uint32_t reference = shared<uint32_t>(references)[row];
  const auto inverse_at = [&](uint32_t slab) {
    const uint32_t tag = shared<uint8_t>(tags + slab)[row];
    return tag == kReferenceTag ? reference : tag * kBinade;
  };
  uint32_t common = 0;
#pragma unroll 1
  for (uint32_t slab = part * at.slab_bytes; slab <= last; slab += 4 * at.slab_bytes)
    common = max(common, inverse_at(slab));
  for (int distance : {8, 16}) common = max(common, __shfl_xor_sync(~0u, common, distance));
  if (common == kZeroTag) common = reference;
#pragma unroll 1
  for (uint32_t slab = thread / kWarp * at.slab_bytes; slab <= last && row < plan.rows;
       slab += kMmaWarps * at.slab_bytes) {
    rescale(shared<Packet<uint32_t, 2>>(operand + slab)[row * 4 + part], inverse_at(slab), common);
  }
  multipliers.sync_apart();
  if (thread < kResidentRows) shared<uint32_t>(references)[row] = common;
  multipliers.sync_apart();
}

}  // namespace haste::cuda
