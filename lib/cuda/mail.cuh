// Messages between the blocks of a cooperative grid, through L2 and without fences.
//
// A message is a list of 16-byte vectors, each written and read whole. The lowest bit of each tells
// this round's from the last, so a reader waits for the data itself. That bit is forced, so no
// value can keep it waiting. Its cost is that one value per vector is rounded one bit shorter.
#pragma once

#include "core/portable.h"
#include "cuda/plan.h"
#include "cuda/ptx.cuh"

namespace haste::cuda {

class Mail {
 public:
  // The memory starts as zeros. Every vector that is read must be written in every round.
  HASTE_DEVICE Mail(char* memory, int round) : memory_(memory), stamp_(~round & 1) {}

  HASTE_DEVICE Mail from(uint32_t offset) const {
    return Mail(displace(memory_, offset, 1), ~stamp_);
  }

  HASTE_DEVICE void post(uint32_t offset, uint4 vector, int condition) const {
    const bool rounds_up = (vector.x & 2) && (~vector.x & 0x7fff);  // to even, and keeping a NaN
    vector.x = ((vector.x + rounds_up) & ~1u) | stamp_;
    store_relaxed(displace(memory_, offset, 1), vector, condition);
  }

  // Waits for a batch of vectors at first, first + stride and so on, below `end`, and calls
  // take(offset, vector, exists) for each. Those that do not exist are zeros.
  template <class Stride, class Take>
  HASTE_DEVICE void collect(int first, Stride stride, int end, Take take) const {
    uint4 vectors[kMailBatch] = {};
    // A bit for each. Asking again for only those keeps L2 free for writers. Funnel shifts keep the
    // compiler from testing the vectors one by one, with a wait for each.
    uint32_t missing = 0;
    HASTE_UNROLL
    for (int i = kMailBatch - 1; i >= 0; --i)
      missing = __funnelshift_l(first + i * stride - end, missing, 1);
    do {
      const char* address = displace(memory_, first, 1);
      HASTE_UNROLL
      for (int i = 0; i < kMailBatch; ++i, address += stride) {
        // Or every address would hold registers.
        if constexpr (std::is_integral_v<Stride>) asm volatile("" : "+l"(address));
        load_relaxed(vectors[i], address, missing & 1 << i);
      }
      uint32_t stamps = 0;
      for (const uint4& vector : vectors) stamps = __funnelshift_r(stamps, vector.x, 1);
      missing &= stamps >> (32 - kMailBatch) ^ -stamp_;
    } while (missing);
    HASTE_UNROLL
    for (int i = 0; i < kMailBatch; ++i) {
      vectors[i].x &= ~1u;
      take(first + i * stride, vectors[i], i * stride < end - first);
    }
  }

 private:
  char* memory_;
  uint32_t stamp_;
};

}  // namespace haste::cuda
