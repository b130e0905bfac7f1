// The cells' value type (see cells/cell.h) in a thread's registers.
#pragma once

#include "core/row.h"
#include "cuda/device/ptx/ptx.cuh"

namespace haste::cuda {

// Two floats as one word of 16-bit values, and back.
template <class Half>
HASTE_DEVICE uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<Half, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

template <class Half>
HASTE_DEVICE float2 unpack(uint32_t word) {
  if constexpr (std::is_same_v<Half, __half>) {
    return __half22float2(reinterpret_cast<const __half2&>(word));
  } else {
    return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000u)};
  }
}

// An array that moves to and from memory in the widest accesses.
template <class Element, int kCount>
struct alignas(smaller<size_t>(sizeof(Element) * kCount, 16)) Packet {
  Element at[kCount];
};

template <int kLanes>
struct LaneMask {
  bool on[kLanes];
};

// kExact has activations to Real's accuracy. Otherwise they use the hardware's tanh.
template <class Real_, int kLanes_, bool kExact>
struct Units {
  using Real = Real_;
  using Mask = LaneMask<kLanes_>;
  static constexpr int kLanes = kLanes_;

  Real v[kLanes];

  Units() = default;
  HASTE_DEVICE explicit Units(Real scalar) {
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) v[i] = scalar;
  }

  template <class F>
  static HASTE_DEVICE Units each(F f) {
    Units result;
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) result.v[i] = f(i);
    return result;
  }

  template <class F>
  static HASTE_DEVICE Mask where(F f) {
    Mask result;
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) result.on[i] = f(i);
    return result;
  }

  friend HASTE_DEVICE Units operator+(Units a, Units b) {
    return each([&](int i) { return a.v[i] + b.v[i]; });
  }
  friend HASTE_DEVICE Units operator-(Units a, Units b) {
    return each([&](int i) { return a.v[i] - b.v[i]; });
  }
  friend HASTE_DEVICE Units operator*(Units a, Units b) {
    return each([&](int i) { return a.v[i] * b.v[i]; });
  }
  friend HASTE_DEVICE Mask operator<(Units a, Units b) {
    return where([&](int i) { return a.v[i] < b.v[i]; });
  }
  friend HASTE_DEVICE Mask operator>(Units a, Units b) { return b < a; }
  friend HASTE_DEVICE Units select(Mask mask, Units a, Units b) {
    return each([&](int i) { return mask.on[i] ? a.v[i] : b.v[i]; });
  }

  friend HASTE_DEVICE Real sum(Units x) {
    Real total = x.v[0];
    HASTE_UNROLL
    for (int i = 1; i < kLanes; ++i) total += x.v[i];
    return total;
  }

  friend HASTE_DEVICE Units tanh(Units x) {
    return each([&](int i) { return kExact ? std::tanh(x.v[i]) : approximate_tanh(x.v[i]); });
  }

  friend HASTE_DEVICE Units sigmoid(Units x) {
    if constexpr (kExact) {
      return each([&](int i) { return 1 / (1 + std::exp(-x.v[i])); });
    } else {
      return Units(0.5f) * tanh(Units(0.5f) * x) + Units(0.5f);
    }
  }

  static HASTE_DEVICE Real ratio(Real a, Real b) {
    return kExact ? a / b : a * approximate_inverse(b);
  }
  static HASTE_DEVICE Real rsqrt(Real a) { return kExact ? 1 / std::sqrt(a) : rsqrtf(a); }

  static HASTE_DEVICE Mask first(int count) {
    return where([&](int i) { return i < count; });
  }

  static HASTE_DEVICE Mask clear(uint32_t flags, int bits) {
    return where([&](int i) { return !(flags & bits << 8 * i); });
  }

  template <class T>
  static HASTE_DEVICE Units load(const T* from) {
    if constexpr (kLanes == 1) {
      return Units(Real(*from));
    } else if constexpr (sizeof(T) == 2) {
      const auto words = *reinterpret_cast<const Packet<uint32_t, kLanes / 2>*>(from);
      return each([&](int i) {
        const float2 pair = unpack<T>(words.at[i / 2]);
        return i % 2 ? pair.y : pair.x;
      });
    } else {
      const auto values = *reinterpret_cast<const Packet<T, kLanes>*>(from);
      return each([&](int i) { return values.at[i]; });
    }
  }

  template <class T>
  HASTE_DEVICE void store(T* to) const {
    if constexpr (kLanes == 1) {
      *to = T(v[0]);
    } else if constexpr (sizeof(T) == 2) {
      Packet<uint32_t, kLanes / 2> words;
      HASTE_UNROLL
      for (int i = 0; i < kLanes / 2; ++i) words.at[i] = pack<T>(v[2 * i], v[2 * i + 1]);
      *reinterpret_cast<decltype(words)*>(to) = words;
    } else {
      Packet<T, kLanes> values;
      HASTE_UNROLL
      for (int i = 0; i < kLanes; ++i) values.at[i] = v[i];
      *reinterpret_cast<decltype(values)*>(to) = values;
    }
  }
};

// term(0) + ... + term(kCount - 1), as a tree.
template <int kCount, class Term>
HASTE_DEVICE auto sum_of(Term term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return sum_of<kCount / 2>(term, first) + sum_of<kCount - kCount / 2>(term, first + kCount / 2);
  }
}

// Adds the shares of each run of kThreads lanes, and gives the result to all of them.
template <class Pass, int kThreads, class Real>
HASTE_DEVICE Share<Real> add_lanes(Share<Real> share) {
  HASTE_UNROLL
  for (int distance = 1; distance < kThreads; distance *= 2) {
    const auto other = [&](Real value) { return __shfl_xor_sync(~0u, value, distance); };
    share = Pass::add(share, {other(share.count), other(share.first), other(share.second),
                              Pass::kBackward ? other(share.third) : 0});
  }
  return share;
}

// Merges them. The first lane of a run has units if any has.
template <class Pass, int kThreads, class Real>
HASTE_DEVICE Share<Real> merge_lanes(Share<Real> share) {
  const Real pivot = Pass::kBackward ? 0 : __shfl_sync(~0u, share.first, 0, kThreads);
  return Pass::centred(add_lanes<Pass, kThreads>(Pass::about(share, pivot)), pivot);
}

}  // namespace haste::cuda
