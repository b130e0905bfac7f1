// The multiplier warps of the streamed family.
#pragma once

#include "cuda/device/streamed/scales.cuh"
#include "cuda/device/streamed/weights.cuh"

namespace haste::cuda {

template <class T, bool kBackward>
class StreamedMmaWarp {
 public:
  HASTE_DEVICE StreamedMmaWarp(const Team& team, int warp)
      : team_(team),
        at_(team.plan.layout),
        jobs_(team, warp),
        warp_(warp),
        ring_(team, jobs_),
        pipeline_(team.plan),
        scales_(team.plan) {}

  HASTE_DEVICE void run() {
    inverse_ = pack_stages<T, kBackward>(team_, jobs_, ring_, warp_);
    for_each_product<T>(team_, [&](const StreamedTile<T>& tile, int n) {
      if constexpr (kScaled<T>) scales_.find(pipeline_, ring_.job_stages);
#pragma unroll 1
      for (int i = 0; i < jobs_.count; ++i) {
        Bands sums = {};
        multiply(sums);
        if (threadIdx.x == 0 && i + 1 == jobs_.count) tile.announce();
        emit(tile, n, ring_.forwards() ? i : jobs_.count - 1 - i, sums);
      }
      ring_.slot.turn();
    });
  }

 private:
  // One job's product. The number of rows is part of the instructions, so each has its own loop.
  template <int kLeast = kBandRows, int kRows = kStreamedRows>
  HASTE_DEVICE void multiply(Bands& sums) {
    if constexpr (kLeast < kRows) {
      constexpr int kMiddle = (kLeast + kRows) / 2 / kBandRows * kBandRows;
      team_.plan.rows <= kMiddle ? multiply<kLeast, kMiddle>(sums)
                                 : multiply<kMiddle + kBandRows, kRows>(sums);
    } else {
      int done = 0;
#pragma unroll 1
      do {
        pipeline_.await();
        if constexpr (kScaled<T>) scales_.apply(pipeline_);
        multiply_stage<T, kRows>(sums, warp_, ring_.slot.now, pipeline_.operand());
        await_stages<1>();
        pipeline_.release_previous(done > 0);
        pipeline_.advance(), ring_.slot.advance();
      } while (++done < ring_.job_stages);
      await_sums<kRows>(sums);
      pipeline_.release_previous();
    }
  }

  // Lanes with neighbouring outputs trade rows, so that each has four outputs of one.
  HASTE_DEVICE void emit(const StreamedTile<T>& tile, int n, int job, const Bands& sums) const {
    using Pair = std::conditional_t<kScaled<T>, uint64_t, uint32_t>;
    const int output = jobs_.first_output + job * jobs_.stride;
    if (output >= at_.outputs) return;
    const int odd = lane_index() / 4 % 2, row = lane_index() % 4 * 2;
    const L2Channel channel =
        tile.partials(n, row + odd, jobs_.split * at_.outputs + output + lane_index() / 8 * 4);
    HASTE_UNROLL
    for (int band = 0; band < kStreamedRows / kBandRows; ++band) {
      if (band % 2 == 0 && band * kBandRows >= team_.plan.rows) break;
      Pair pairs[2];
      HASTE_UNROLL
      for (int i = 0; i < 2; ++i) {
        const float factor =
            kScaled<T> ? scales_.inverse(band * kBandRows + row + i) * inverse_ : 1;
        const auto two =
            Units<float, 2, false>::each([&](int j) { return sums[band][2 * j + i] * factor; });
        two.store(reinterpret_cast<T*>(pairs + i));
      }
      const Pair other = __shfl_xor_sync(~0u, odd ? pairs[0] : pairs[1], 4);
      const Packet<Pair, 2> four{odd ? other : pairs[0], odd ? pairs[1] : other};
      tile.post(channel, band * kBandRows, four, band * kBandRows < team_.plan.rows);
    }
  }

  const Team& team_;
  const Layout& at_;
  Jobs jobs_;
  int warp_;
  Ring ring_;
  Consumer pipeline_;
  RowScales scales_;
  float inverse_;  // of the scale of this warp's part of R
};

}  // namespace haste::cuda
