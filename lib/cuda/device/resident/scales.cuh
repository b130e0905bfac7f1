// How the slabs of a resident float32 operand come to share one scale per row, without waiting for
// each other.
//
// Each row has a reference scale, which suits a wide window of magnitudes. A slab within it uses
// the reference, and any other uses its own. Its tag says which. When some slab has its own, which
// is rare, the MMA warps bring the row to the largest scale and make that the new reference.
#pragma once

#include "cuda/device/common/scale.cuh"
#include "cuda/device/resident/tile.cuh"

namespace haste::cuda {

// A tag is a byte. Any but these two is the exponent of the slab's inverse scale.
constexpr uint32_t kZeroTag = 0, kReferenceTag = 1;

// Where a slab has its rows' tags: after the values, and clear of an L2 channel's phase bit.
constexpr int kTagsOffset = kPlan.rows * kSlab * 2 + 8;
constexpr int kOperandSlabs = kLayout.operand_bytes / kLayout.slab_bytes;

// Calls write(factor, tag) for the values, and once more in the rare case that the reference does
// not suit them. Those of a thread without units are zeros. The whole warp calls this.
template <class Write>
HASTE_INLINE void write_scaled(const X* sent, uint32_t reference, bool has_units, Write write) {
  Scale scale;
  scale.include(sent, Pass::kSent);
  const bool all_suit = __all_sync(~0u, scale.suits(reference) || !has_units);
  write(factor_of(reference), kReferenceTag);
  if (__builtin_expect(all_suit, true)) return;
  scale.share_between_lanes<kSlab / X::kLanes>();
  const uint32_t tag = scale.largest == 0 ? kZeroTag : scale.inverse() / kBinade;
  if (!scale.suits(reference)) write(factor_of(scale.inverse()), tag);
}

// Each lane of an MMA warp reads the tags of different slabs, the first of them at this offset.
HASTE_INLINE int own_tags_offset() {
  return min(lane_index(), kOperandSlabs - 1) * kLayout.slab_bytes + kTagsOffset;
}

// Not zero if one of a lane's slabs has a scale of its own.
HASTE_INLINE uint32_t read_own_scales(uint32_t first_tags) {
  uint32_t all = 0;
  HASTE_UNROLL
  for (int i = 0; i < kOperandSlabs; i += kWarp) {
    // The last round overlaps the one before, so that it stays within the operand.
    const int slab = larger(smaller(i, kOperandSlabs - kWarp), 0);
    const uint2 tags = load_early(first_tags + slab * kLayout.slab_bytes);
    all |= tags.x | tags.y;
  }
  return all & ~(kReferenceTag * 0x01010101);
}

// Brings each row of an operand to one scale. All MMA warps call this together.
HASTE_INLINE void unify_scales(const Tile& tile, uint32_t operand) {
  constexpr int kRows = kLayout.kMostRows, kSlabBytes = kLayout.slab_bytes;
  tile.mma_barrier().sync_unaligned();
  const uint32_t thread = unhoisted_thread_index();
  const int row = thread % kRows, part = thread % kWarp / kRows;
  uint32_t* const references = shared<uint32_t>(tile.references());
  const uint32_t reference = references[row];
  const auto inverse_at = [&](uint32_t slab) {
    const uint32_t tag = shared<uint8_t>(operand + slab + kTagsOffset)[row];
    return tag == kReferenceTag ? reference : tag * kBinade;
  };
  uint32_t common = 0;
#pragma unroll 1
  for (uint32_t slab = part * kSlabBytes; slab < kLayout.operand_bytes; slab += 4 * kSlabBytes)
    common = max(common, inverse_at(slab));
  HASTE_UNROLL
  for (int distance = kRows; distance < kWarp; distance *= 2)
    common = max(common, __shfl_xor_sync(~0u, common, distance));
  if (common == kZeroTag) common = reference;
#pragma unroll 1
  for (uint32_t slab = thread / kWarp * kSlabBytes;
       slab < kLayout.operand_bytes && row < kPlan.rows; slab += kMmaWarps * kSlabBytes) {
    rescale(shared<Packet<uint32_t, 2>>(operand + slab)[row * 4 + part], inverse_at(slab), common);
  }
  tile.mma_barrier().sync_unaligned();
  if (thread < kRows) references[row] = common;
  tile.mma_barrier().sync_unaligned();
}

}  // namespace haste::cuda
