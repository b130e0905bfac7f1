// The 16-bit types, and the hardware's approximate functions.
#pragma once

#include "core/problem.h"

namespace haste::cuda {

struct Float16;
struct BFloat16;

// Rounds two floats to one word of 16-bit values.
template <class Half>
HASTE_INLINE uint32_t pack(float low, float high) {
  constexpr bool kFloat16 = std::is_same_v<Half, Float16>;
  uint32_t word;
  if constexpr (__CUDA_ARCH__ >= 800 && kFloat16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else if constexpr (__CUDA_ARCH__ >= 800) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else if constexpr (kFloat16) {
    asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
        : "=r"(word)
        : "f"(low), "f"(high));
  } else {
    // Turing has no instruction for bfloat16. This rounds to nearest even, and keeps a NaN a NaN.
    const auto rounded = [](float value) {
      const uint32_t bits = __float_as_uint(value);
      return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    };
    word = rounded(low) | rounded(high) << 16;
  }
  return word;
}

template <class Half>
HASTE_INLINE float2 unpack(uint32_t word) {
  if constexpr (std::is_same_v<Half, Float16>) {
    float2 pair;
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(pair.x), "=f"(pair.y)
        : "r"(word));
    return pair;
  } else {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000u)};
  }
}

template <class Half>
struct HalfBits {
  uint16_t bits;

  HalfBits() = default;
  HASTE_INLINE explicit HalfBits(float value) : bits(pack<Half>(value, 0)) {}
  HASTE_INLINE explicit operator float() const { return unpack<Half>(bits).x; }
};

struct Float16 : HalfBits<Float16> {
  using HalfBits::HalfBits;
};
struct BFloat16 : HalfBits<BFloat16> {
  using HalfBits::HalfBits;
};

template <DType kDType>
using TypeOf = std::conditional_t<
    kDType == DType::kBFloat16, BFloat16,
    std::conditional_t<kDType == DType::kFloat16, Float16,
                       std::conditional_t<kDType == DType::kFloat32, float, double>>>;

// The products of two pairs of float16.
HASTE_INLINE uint32_t multiply_pairs(uint32_t a, uint32_t b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

HASTE_INLINE float approximate_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

HASTE_INLINE float approximate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

HASTE_INLINE float approximate_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace haste::cuda
