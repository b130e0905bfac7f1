// On tensor cores a float32 layer uses float16, which has TF32's mantissa in half the space. Powers
// of two bring its values into range: one for each part of R, and one for each row of the operand
// or each slab of it. A scale is known by the bits of its inverse, which order like the magnitudes.
#pragma once

#include "cuda/device/common/constants.cuh"

namespace haste::cuda {

constexpr bool kScaled = std::is_same_v<T, float> && kPlan.family != Family::kPlain;
using Half = std::conditional_t<std::is_same_v<T, BFloat16>, BFloat16, Float16>;  // of the product

constexpr uint32_t kBinade = 1 << 23;  // what a factor of two adds to a float's bits
constexpr uint32_t kFirstReference = (127 - 8) * kBinade;  // the scale that suits values near 1

// A scale suits values whose largest it takes into this window. From 2^-8 up, float16's subnormals
// are precise enough, and from 2^15 on it might overflow.
constexpr int kBinadesBelow = 8, kBinadesAbove = 15;
constexpr float kLeastScaled = 1.0f / (1 << kBinadesBelow), kMostScaled = 1 << kBinadesAbove;

HASTE_INLINE float factor_of(uint32_t inverse) { return __uint_as_float(254 * kBinade - inverse); }

// The largest magnitude among some Units. It is NaN only if all of them are.
template <class Values>
HASTE_INLINE float largest_of(const Values* values, int count) {
  float lanes[Values::kLanes] = {};
  HASTE_UNROLL
  for (int i = 0; i < count * Values::kLanes; ++i) {
    float& largest = lanes[i % Values::kLanes];
    const float magnitude = fabsf(values[i / Values::kLanes].v[i % Values::kLanes]);
    largest = i < Values::kLanes ? magnitude : fmaxf(largest, magnitude);
  }
  HASTE_UNROLL
  for (int i = 1; i < Values::kLanes; ++i) lanes[0] = fmaxf(lanes[0], lanes[i]);
  return lanes[0];
}

// Takes the largest of some magnitudes to between 2^8 and 2^9. Any bits give a finite scale.
struct Scale {
  uint32_t largest = 0;  // only its exponent

  template <class Values>
  HASTE_INLINE void include(const Values* values, int count = 1) {
    largest = max(largest, __float_as_uint(largest_of(values, count)) & 255 * kBinade);
  }

  // Between lanes that are kApart apart, in each run of kThreads.
  template <int kThreads, int kApart = 1>
  HASTE_INLINE void share_between_lanes() {
    HASTE_UNROLL
    for (int distance = kApart; distance < kThreads; distance *= 2) {
      largest = max(largest, __shfl_xor_sync(~0u, largest, distance));
    }
  }

  HASTE_INLINE uint32_t inverse() const { return max(largest, 10 * kBinade) - 8 * kBinade; }

  // What this layer multiplies the values by.
  HASTE_INLINE float factor() const { return kScaled ? factor_of(inverse()) : 1; }

  HASTE_INLINE bool suits(uint32_t inverse) const {
    return largest - inverse + kBinadesBelow * kBinade < (kBinadesBelow + kBinadesAbove) * kBinade;
  }
};

// Takes pairs of float16 from one scale to another with a larger inverse.
template <int kWords>
HASTE_INLINE void rescale(Packet<uint32_t, kWords>& words, uint32_t from, uint32_t to) {
  const float ratio = __uint_as_float(from) * factor_of(to);
  Packet<uint32_t, kWords> result = words;
  for (uint32_t& word : result.at) word = multiply_pairs(word, pack<Float16>(ratio, ratio));
  words = result;
}

}  // namespace haste::cuda
