// The exchange (see step_loop.cuh) of a direct block, which includes the product.
//
// Lane 4g + q of a warp has the sums of units 2g and 2g + 1 of the slab, in columns 2q and 2q + 1.
// A sequence fills as many columns as its lanes need. Backward, neighbouring columns hold different
// gates, which halves the loads. The operand is [sequence][pair of planes][chunk][plane of the
// pair], and each of those pieces has 16 bytes for each q.
//
// So that the loop needs no branch, threads beyond the last unit or sequence repeat another
// thread's work, to the same effect. Those beyond the last unit send to rows that nothing reads.
#pragma once

#include "cuda/device/common/step_loop.cuh"
#include "cuda/device/direct/scales.cuh"
#include "cuda/device/ptx/tensor_cores.cuh"

namespace haste::cuda {

class DirectExchange : public ExchangeDefaults {
  using Pair = Units<float, 2, true>;
  static constexpr int kGates = Cell::kGates, kPairs = ceil_div(+Pass::kSent, 2);
  static constexpr int kRows = kPlan.rows, kDepth = kLayout.depth;
  static constexpr int kRowBytes = kLayout.operand_row_bytes;

 public:
  Place place;

  // A barrier must follow before the first send().
  HASTE_INLINE explicit DirectExchange(const Team& team) {
    const int g = lane_index() / 4, q = lane_index() % 4;
    const int row = q * kRows / 4, pair = warp_index() * kSlab + 2 * g;
    const int unit = pair + q % 2 * (X::kLanes == 1);
    const int repeat = kWidth % kSlab == 0 || pair < kWidth ? 0 : kWidthMultiple;
    place = team.place(0, min(row, team.live_rows(0) - 1), unit - repeat);
    odd_ = pinned(unit % 2);
    const uint32_t memory = shared_address();
    to_ = pinned(memory + (repeat ? 2 * kRows + row : row) * kRowBytes + offset(0, unit / kChunk) +
                 unit % kChunk * int(sizeof(Half)));
    from_ = pinned(memory + g * kRows / 8 * kRowBytes + offset(kBackward * g % 2, 0) + q * 16);
    for (int i = threadIdx.x * 16; i < kLayout.inputs; i += kLayout.threads * 16)
      *shared<uint4>(memory + i) = {};
    load_weights(team, pair - repeat);
  }

  // Starts the product too, so that it overlaps the step's loads and stores.
  HASTE_INLINE void send(const X* sent) {
    flip_ ^= kRows * kRowBytes;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kSent; ++j) sent_[j] = sent[j];
    write_operand();
    if constexpr (kScaled) {
      needs_rescale_ = scale_.sync_and_check(sent_);
    } else {
      __syncthreads();
    }
    multiply();
  }

  HASTE_INLINE bool needs_rescale() const { return needs_rescale_; }

  HASTE_INLINE void rescale_and_resend() {
    needs_rescale_ = false;
    scale_.adapt(sent_);
    write_operand();
    __syncthreads();
    multiply();
  }

  HASTE_INLINE void receive(X* received) const {
    const auto own = [&](auto sum_of_unit) {
      return X::each(
          [&](int i) { return (X::kLanes == 1 ? odd_ : i) ? sum_of_unit(1) : sum_of_unit(0); });
    };
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) {
      received[j] = own([&](int unit) {
        if (!kBackward) return sums_[j][2 * unit];
        return sum_of<kGates>([&](int gate) { return sums_[gate][2 * unit + gate % 2]; });
      });
      if (kScaled) received[j] = received[j] * X(scale_.inverse() * weights_inverse_);
    }
  }

 private:
  static HASTE_INLINE int offset(int plane, int chunk) {
    return (kBackward ? (plane / 2 * kDepth + chunk) * 2 + plane % 2 : chunk) * kLayout.kPieceBytes;
  }

  HASTE_INLINE void write_operand() const {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kSent; ++j) {
      const X value = kScaled ? sent_[j] * X(scale_.factor()) : sent_[j];
      value.store(shared<Half>(to_ + flip_ + offset(j, 0)));
    }
  }

  HASTE_INLINE void multiply() {
    for (auto& gate : sums_) gate[0] = gate[1] = gate[2] = gate[3] = 0;
    HASTE_UNROLL
    for (int chunk = 0; chunk < kDepth; ++chunk) {
      uint4 words[kPairs];
      HASTE_UNROLL
      for (int i = 0; i < kPairs; ++i)
        words[i] = *shared<uint4>(from_ + flip_ + offset(2 * i, chunk));
      HASTE_UNROLL
      for (int i = 0; i < 2 * kGates; ++i) {
        const int j = i % kGates, half = i / kGates;
        const uint4 b = words[kBackward ? j / 2 : 0];
        const uint32_t* a = &weights_[j].at[8 * chunk + 4 * half];
        mma<Half>(sums_[j], {a[0], a[1], a[2], a[3]}, half ? uint2{b.z, b.w} : uint2{b.x, b.y});
      }
    }
  }

  // For the units `pair` and pair + 1. R is read once, so each gate first gets a scale of its own.
  HASTE_INLINE void load_weights(const Team& team, int pair) {
    constexpr int kWords = kChunk / 8;  // of each unit, in a lane's part of a chunk
    constexpr int kPitch = kGates * kWidth;
    const T* matrix =
        static_cast<const T*>(team.call.recurrent) + int64_t{team.group} * kWidth * kPitch;
    Scale scales[kGates], all;
    HASTE_UNROLL
    for (int j = 0; j < kGates; ++j) {
      Pair rows[kDepth * kWords][2];
      HASTE_UNROLL
      for (int i = 0; i < kDepth * kWords; ++i) {
        const int first = i / kWords * kChunk + lane_index() % 4 * 2 * kWords;
        const int input = first + i % kWords * 2;
        const int row = kBackward ? pair : input, column = kBackward ? input : pair;
        const T* corner = matrix + (row * kPitch + j * kWidth + column);
        HASTE_UNROLL
        for (int r = 0; r < 2; ++r)
          rows[i][r] = first < kWidth ? Pair::load(corner + r * kPitch) : Pair(0);
        scales[j].include(rows[i], 2);
      }
      const float factor = scales[j].factor();
      HASTE_UNROLL
      for (int i = 0; i < 2 * kDepth * kWords; ++i) {
        const auto value = [&](int input) {
          return factor * (kBackward ? rows[i / 2][i % 2].v[input] : rows[i / 2][input].v[i % 2]);
        };
        weights_[j].at[i] = pack<Half>(value(0), value(1));
      }
      all.largest = max(all.largest, scales[j].largest);
    }
    if constexpr (kScaled) {
      all.share_between_lanes<4>();
      weights_inverse_ = __uint_as_float(all.inverse());
      HASTE_UNROLL
      for (int j = 0; j < kGates; ++j) rescale(weights_[j], scales[j].inverse(), all.inverse());
    }
  }

  Packet<uint32_t, 8 * kDepth> weights_[kGates];
  float sums_[kGates][4], weights_inverse_;
  X sent_[Pass::kSent];
  RowScale scale_;
  uint32_t to_, from_, flip_ = 0;  // Steps use two copies of the operand in turn.
  bool odd_, needs_rescale_ = false;
};

}  // namespace haste::cuda
