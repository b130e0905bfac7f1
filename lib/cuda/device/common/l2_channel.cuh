// Messages between the blocks of a cooperative grid, through L2 and without fences.
//
// A message is a list of vectors of 8 or 16 bytes, each written and read whole. The lowest bit of
// each tells this round's from the last, so a reader waits for the data itself. That bit is forced,
// so no value can keep it waiting. In return, one value per vector is rounded one bit shorter.
#pragma once

#include "core/portable.h"
#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

class L2Channel {
 public:
  // The memory starts as zeros. Every vector that is read must be written in every round.
  HASTE_DEVICE L2Channel(char* memory, int round) : memory_(memory), stamp_(~round & 1) {}

  HASTE_DEVICE L2Channel from(uint32_t index, uint32_t bytes = 1) const {
    return L2Channel(displace(memory_, index, bytes), ~stamp_);
  }

  template <class Vector>
  HASTE_DEVICE void post(uint32_t offset, Vector vector, int condition) const {
    uint32_t& word = first_word(vector);
    word = ((word | (word << 1 & 2)) & ~1u) | stamp_;  // rounds to odd, which never carries
    store_relaxed(displace(memory_, offset, 1), vector, condition);
  }

  // Waits for the vectors at first, first + stride and so on, for which `missing` has a bit.
  // Asking again for only those keeps L2 free for writers. Funnel shifts keep the compiler from
  // testing the vectors one by one, with a wait for each.
  template <class Vector, int kBatch, class Stride>
  HASTE_DEVICE void await(Vector (&vectors)[kBatch], int first, Stride stride,
                          uint32_t missing) const {
    do {
      const char* address = displace(memory_, first, 1);
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i, address += stride) {
        // Or every address would hold registers.
        if constexpr (std::is_integral_v<Stride>) asm volatile("" : "+l"(address));
        load_relaxed(vectors[i], address, missing & 1 << i);
      }
      uint32_t stamps = 0;
      for (Vector vector : vectors) stamps = __funnelshift_r(stamps, first_word(vector), 1);
      missing &= stamps >> (32 - kBatch) ^ -stamp_;
    } while (missing);
    for (Vector& vector : vectors) first_word(vector) &= ~1u;
  }

  // Waits for a batch of vectors below `end`, and calls take(offset, vector, exists) for each.
  // Those that do not exist are zeros.
  template <class Stride, class Take>
  HASTE_DEVICE void collect(int first, Stride stride, int end, Take take) const {
    uint4 vectors[kPollBatch] = {};
    uint32_t missing = 0;
    HASTE_UNROLL
    for (int i = kPollBatch - 1; i >= 0; --i)
      missing = __funnelshift_l(first + i * stride - end, missing, 1);
    await(vectors, first, stride, missing);
    HASTE_UNROLL
    for (int i = 0; i < kPollBatch; ++i)
      take(first + i * stride, vectors[i], i * stride < end - first);
  }

 private:
  template <class Vector>
  static HASTE_DEVICE uint32_t& first_word(Vector& vector) {
    return reinterpret_cast<uint32_t&>(vector);
  }

  char* memory_;
  uint32_t stamp_;
};

}  // namespace haste::cuda
