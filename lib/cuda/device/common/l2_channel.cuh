// Carries data between the blocks of a cooperative grid, through L2 and without fences.
//
// A channel is a list of vectors of 8 or 16 bytes, each written and read atomically. The lowest bit
// of each is a phase bit, which tells this round's vector from the last one's, so a reader polls
// the data itself. The writer forces that bit, so no value can keep a reader waiting. In return,
// one value in each vector is rounded one bit shorter.
#pragma once

#include "cuda/device/ptx/memory.cuh"

namespace haste::cuda {

class L2Channel {
 public:
  // The memory starts as zeros. Every vector that is read must be written in every round.
  HASTE_INLINE L2Channel(char* memory, int round) : memory_(memory), phase_(~round & 1) {}

  // The part that starts index * bytes further on.
  HASTE_INLINE L2Channel from(uint32_t index, uint32_t bytes = 1) const {
    return L2Channel(displace(memory_, index, bytes), ~phase_);
  }

  template <class Vector>
  HASTE_INLINE void store(size_t offset, Vector vector, int condition) const {
    uint32_t& word = first_word(vector);
    word = ((word | (word << 1 & 2)) & ~1u) | phase_;  // This rounds to odd, which never carries.
    store_relaxed(memory_ + offset, vector, condition);
  }

  // Waits for each vector i, at i * kStride bytes, for which `missing` has bit i. The others keep
  // their values. Only vectors that are still missing are read again, which keeps L2 free for the
  // writers. The funnel shifts keep the compiler from testing them one by one, with a wait for
  // each.
  template <size_t kStride, class Vector, int kBatch>
  HASTE_INLINE void poll(Vector (&vectors)[kBatch], uint32_t missing) const {
    do {
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i)
        load_relaxed(vectors[i], memory_ + i * kStride, missing & 1 << i);
      uint32_t phases = 0;
      for (Vector vector : vectors) phases = __funnelshift_r(phases, first_word(vector), 1);
      missing &= phases >> (32 - kBatch) ^ -phase_;
    } while (missing);
    for (Vector& vector : vectors) first_word(vector) &= ~1u;
  }

  // Waits for the 16-byte vectors at first, first + kStride and so on below kEnd, where `first` is
  // below kStride. Calls take(offset, vector, exists) for each, and for zeros in place of the last
  // if this thread has one fewer than others. They come in batches of at most kMostBatch.
  template <int kStride, int kEnd, int kMostBatch, class Take>
  HASTE_INLINE void collect(int first, Take take) const {
    constexpr int kCount = ceil_div(kEnd, kStride);
    constexpr int kBatch = ceil_div(kCount, ceil_div(kCount, kMostBatch));
#pragma unroll 1
    for (int start = 0; start < kCount * kStride; start += kBatch * kStride) {
      const auto exists = [&](int i) {
        return start + (i + 1) * kStride <= kEnd || first + start + i * kStride < kEnd;
      };
      uint4 vectors[kBatch] = {};
      uint32_t missing = 0;
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i) missing |= exists(i) << i;
      from(first + start).poll<kStride>(vectors, missing);
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i) take(first + start + i * kStride, vectors[i], exists(i));
    }
  }

 private:
  template <class Vector>
  static HASTE_INLINE uint32_t& first_word(Vector& vector) {
    return reinterpret_cast<uint32_t&>(vector);
  }

  char* memory_;
  uint32_t phase_;
};

}  // namespace haste::cuda
