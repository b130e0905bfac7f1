// The MMA warps of the streamed family.
#pragma once

#include "cuda/device/streamed/scales.cuh"

namespace haste::cuda {

class MmaWarp {
 public:
  HASTE_INLINE MmaWarp(const Team& team, int warp)
      : team_(team), jobs_(team, warp), warp_(warp), ring_(team, jobs_) {}

  HASTE_INLINE void run() {
    inverse_ = pack_stages(team_, jobs_, ring_, warp_);
    for_each_product(team_, [&](const Tile& tile, int n) {
      if (kScaled) scales_.find(pipeline_);
#pragma unroll 1
      for (int i = 0; i < jobs_.count; ++i) {
        Bands sums = {};
        multiply(sums);
        if (threadIdx.x == 0 && i + 1 == jobs_.count) tile.announce_product();
        emit(tile, n, ring_.forwards() ? i : jobs_.count - 1 - i, sums);
      }
      ring_.slot.turn();
    });
  }

 private:
  // One job's product. A stage's slot is released while the next one is multiplied.
  HASTE_INLINE void multiply(Bands& sums) {
#pragma unroll 1
    for (int stage = 0; stage < kJobStages; ++stage) {
      pipeline_.wait();
      if (kScaled) scales_.apply(pipeline_);
      multiply_stage(sums, warp_, ring_.slot.now, pipeline_.operand());
      wait_for_stages<1>();
      pipeline_.release_previous(stage > 0);
      pipeline_.advance(), ring_.slot.advance();
    }
    wait_for_sums(sums);
    pipeline_.release_previous();
  }

  // Lanes with neighbouring outputs trade rows, so that each has four outputs of one.
  HASTE_INLINE void emit(const Tile& tile, int n, int job, const Bands& sums) const {
    using Pair = std::conditional_t<kScaled, uint64_t, uint32_t>;
    using Partial = std::conditional_t<kScaled, float, Half>;
    const int output = jobs_.first_output + job * jobs_.kStride;
    if (output >= kLayout.outputs) return;
    const int odd = lane_index() / 4 % 2, row = lane_index() % 4 * 2;
    const L2Channel partials =
        tile.partials(n, row + odd, jobs_.split * kLayout.outputs + output + lane_index() / 8 * 4);
    HASTE_UNROLL
    for (int band = 0; band < kBands; ++band) {
      const int top = band * kLayout.kBandRows;
      Pair pairs[2];
      HASTE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float factor = kScaled ? scales_.inverse(top + row + i) * inverse_ : 1;
        const auto two =
            Units<float, 2, false>::each([&](int j) { return sums[band][2 * j + i] * factor; });
        two.store(reinterpret_cast<Partial*>(pairs + i));
      }
      const Pair other = __shfl_xor_sync(~0u, odd ? pairs[0] : pairs[1], 4);
      const Packet<Pair, 2> four{odd ? other : pairs[0], odd ? pairs[1] : other};
      tile.store_sums(partials, top, four, true);
    }
  }

  const Team& team_;
  Jobs jobs_;
  int warp_;
  WeightRing ring_;
  Consumer pipeline_;
  RowScales scales_;
  float inverse_;  // of the scale of this warp's part of R
};

}  // namespace haste::cuda
