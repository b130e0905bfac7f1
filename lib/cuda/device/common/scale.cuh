// On tensor cores a float32 layer uses float16, which has TF32's mantissa in half the space. Powers
// of two bring its values into range: one for each part of R, and one for each row of the operand
// or each slab of it. A scale is known by the bits of its inverse, which order like the magnitudes.
#pragma once

#include "cuda/device/common/units.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

template <class T>
constexpr bool kScaled = std::is_same_v<T, float>;
template <class T>
using HalfOf = std::conditional_t<kScaled<T>, __half, T>;

constexpr uint32_t kBinade = 1 << 23;
constexpr uint32_t kFirstReference = (127 - 8) * kBinade;  // the scale that suits values near 1

// A scale suits values whose largest it takes into this window. From 2^-8 up, float16's subnormals
// are precise enough, and from 2^15 on it might overflow.
constexpr int kBinadesBelow = 8, kBinadesAbove = 15;
constexpr float kLeastScaled = 1.0f / (1 << kBinadesBelow), kMostScaled = 1 << kBinadesAbove;

HASTE_DEVICE float factor_of(uint32_t inverse) { return __uint_as_float(254 * kBinade - inverse); }

// Takes the largest of some magnitudes to between 2^8 and 2^9. Any bits give a finite scale.
struct Scale {
  uint32_t largest = 0;  // only its exponent

  template <class X>
  HASTE_DEVICE void include(X x) {
    HASTE_UNROLL
    for (int i = 0; i < X::kLanes; ++i)
      largest = max(largest, __float_as_uint(x.v[i]) & 255 * kBinade);
  }

  // Between lanes that are kApart apart, in each run of kThreads.
  template <int kThreads, int kApart = 1>
  HASTE_DEVICE void share_between_lanes() {
    HASTE_UNROLL
    for (int distance = kApart; distance < kThreads; distance *= 2) {
      largest = max(largest, __shfl_xor_sync(~0u, largest, distance));
    }
  }

  HASTE_DEVICE uint32_t inverse() const { return max(largest, 10 * kBinade) - 8 * kBinade; }

  // What a layer of dtype T multiplies the values by.
  template <class T>
  HASTE_DEVICE float factor() const {
    return kScaled<T> ? factor_of(inverse()) : 1;
  }

  HASTE_DEVICE bool suits(uint32_t inverse) const {
    return largest - inverse + kBinadesBelow * kBinade < (kBinadesBelow + kBinadesAbove) * kBinade;
  }
};

// The scale of the slab that a thread's kPlanes values are in. The whole warp calls this.
template <class T, int kPlanes, class X>
HASTE_DEVICE Scale slab_scale(const X* values) {
  Scale scale;
  if constexpr (kScaled<T>) {
    HASTE_UNROLL
    for (int j = 0; j < kPlanes; ++j) scale.include(values[j]);
    scale.share_between_lanes<kSlab / X::kLanes>();
  }
  return scale;
}

// Takes pairs of float16 from one scale to another with a larger inverse.
template <int kWords>
HASTE_DEVICE void rescale(Packet<uint32_t, kWords>& words, uint32_t from, uint32_t to) {
  const __half2 ratio = __float2half2_rn(__uint_as_float(from) * factor_of(to));
  Packet<uint32_t, kWords> result = words;
  for (uint32_t& word : result.at) {
    const __half2 product = __hmul2(reinterpret_cast<const __half2&>(word), ratio);
    word = reinterpret_cast<const uint32_t&>(product);
  }
  words = result;
}

}  // namespace haste::cuda
