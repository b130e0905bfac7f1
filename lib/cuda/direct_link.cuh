// The exchange of a direct block, with its product. walk.cuh has the interface.
//
// Lane 4g + q of a warp has the sums of units 2g and 2g + 1 of the slab, in columns 2q and 2q + 1.
// A sequence fills as many columns as its lanes need. Backward, neighbouring columns hold different
// gates, which halves the loads. The operand is [sequence][pair of planes][piece][plane of the
// pair], and a piece has 16 bytes for each q.
//
// So that the loop needs no branch, threads beyond the last unit or sequence repeat another
// thread's work, to the same effect. Those beyond the last unit send to rows that nothing reads.
#pragma once

#include "cuda/team.cuh"
#include "cuda/units.cuh"

namespace haste::cuda {

template <class Pass, int kDepth>
class DirectLink {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Pair = Units<float, 2, true>;
  static constexpr bool kBackward = Pass::kBackward;
  static constexpr int kGates = Pass::Cell::kGates, kPairs = ceil_div(Pass::kSent, 2);
  static constexpr int kRows = direct_rows(X::kLanes), kPieceValues = kPieceBytes / sizeof(T);
  static constexpr int kRowBytes = direct_row_bytes(Pass::kSent, kDepth);

 public:
  static constexpr bool kRefillsLate = false;

  Place place;

  // A barrier must follow before the first send().
  HASTE_DEVICE explicit DirectLink(const Team& team) {
    const int g = lane_index() / 4, q = lane_index() % 4;
    const int row = q * kRows / 4, pair = warp_index() * kSlab + 2 * g;
    const int unit = pair + q % 2 * (X::kLanes == 1);
    const int repeat = pair < team.call.width ? 0 : kWidthMultiple;
    place = team.place(0, min(row, team.live_rows(0) - 1), unit - repeat);
    odd_ = pinned(unit % 2);
    const uint32_t memory = shared_address(shared_memory());
    to_ = pinned(memory + (repeat ? 2 * kRows + row : row) * kRowBytes +
                 offset(0, unit / kPieceValues) + unit % kPieceValues * int(sizeof(T)));
    from_ = pinned(memory + g * kRows / 8 * kRowBytes + offset(kBackward * g % 2, 0) + q * 16);
    for (int i = threadIdx.x * 16; i < team.plan.layout.ring; i += blockDim.x * 16)
      *shared<uint4>(memory + i) = {};
    load_weights(team, pair - repeat);
  }

  // Starts the product too, so that it overlaps the step's loads and stores.
  HASTE_DEVICE void send(const X* sent) {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kSent; ++j) {
      const X value = X::each([&](int i) { return operand_of<T>(sent[j].v[i]); });
      value.store(shared<T>(to_ + flip_ + offset(j, 0)));
    }
    __syncthreads();
    for (auto& gate : sums_) gate[0] = gate[1] = gate[2] = gate[3] = 0;
    HASTE_UNROLL
    for (int piece = 0; piece < kDepth; ++piece) {
      uint4 words[kPairs];
      HASTE_UNROLL
      for (int i = 0; i < kPairs; ++i)
        words[i] = *shared<uint4>(from_ + flip_ + offset(2 * i, piece));
      HASTE_UNROLL
      for (int i = 0; i < 2 * kGates; ++i) {
        const int j = i % kGates, half = i / kGates;
        const uint4 b = words[kBackward ? j / 2 : 0];
        mma<T>(sums_[j], weights_[j][piece][half], half ? uint2{b.z, b.w} : uint2{b.x, b.y});
      }
    }
    flip_ ^= kRows * kRowBytes;
  }

  HASTE_DEVICE void deliver() {}

  HASTE_DEVICE void receive(X* received) const {
    const auto own = [&](auto sum_of_unit) {
      return X::each(
          [&](int i) { return (X::kLanes == 1 ? odd_ : i) ? sum_of_unit(1) : sum_of_unit(0); });
    };
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) {
      received[j] = own([&](int unit) {
        if constexpr (!kBackward) return sums_[j][2 * unit];
        return sum_of<kGates>([&](int gate) { return sums_[gate][2 * unit + gate % 2]; });
      });
    }
  }

 private:
  static HASTE_DEVICE int offset(int plane, int piece) {
    return kBackward ? ((plane / 2 * kDepth + piece) * 2 + plane % 2) * kPieceBytes
                     : piece * kPieceBytes;
  }

  // For the units `pair` and pair + 1.
  HASTE_DEVICE void load_weights(const Team& team, int pair) {
    const int width = team.call.width, pitch = kGates * width;
    const int first_input = lane_index() % 4 * (kPieceValues / 4);
    const T* matrix =
        static_cast<const T*>(team.call.recurrent) + int64_t{team.group} * width * pitch;
    HASTE_UNROLL
    for (int i = 0; i < kGates * kDepth; ++i) {
      const int j = i / kDepth, piece = i % kDepth, first = piece * kPieceValues + first_input;
      uint32_t words[2][4];
      HASTE_UNROLL
      for (int k = 0; k < kPieceValues / 4; k += 2) {
        const int row = kBackward ? pair : first + k, column = kBackward ? first + k : pair;
        const T* corner = matrix + (row * pitch + j * width + column);
        const Pair rows[] = {first < width ? Pair::load(corner) : Pair(0),
                             first < width ? Pair::load(corner + pitch) : Pair(0)};
        HASTE_UNROLL
        for (int unit = 0; unit < 2; ++unit) {
          Pair::each([&](int input) {
            return operand_of<T>(kBackward ? rows[unit].v[input] : rows[input].v[unit]);
          }).store(reinterpret_cast<T*>(words[unit]) + k);
        }
      }
      HASTE_UNROLL
      for (int w = 0; w < 4; w += 2)
        weights_[j][piece][w / 2] = {words[0][w], words[1][w], words[0][w + 1], words[1][w + 1]};
    }
  }

  uint4 weights_[kGates][kDepth][2];
  float sums_[kGates][4];
  uint32_t to_, from_, flip_ = 0;  // steps use two copies of the operand in turn
  bool odd_;
};

}  // namespace haste::cuda
