// The kernel for any size: the streamed and plain families. Operands, partial sums and carries
// all live in the workspace, and the team meets twice per tile and step.
#pragma once

#include "cuda/streamed_multiplier.cuh"

namespace haste::cuda {

// The pointwise threads. A piece of a row goes to a warp or, if the cell has norms, the whole row
// goes to a block. Each piece stays with the same threads from step to step.
template <class Pass>
class StreamedPointwise {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Carry = typename Pass::Carry;
  using Tile = StreamedTile<T>;
  static constexpr int kNorms = Pass::Cell::kNorms;
  static constexpr int kThreads = kNorms ? kRoleThreads : kWarp, kSpan = kThreads * X::kLanes;

 public:
  HASTE_DEVICE StreamedPointwise(const Team& team, int warp)
      : team_(team), call_(team.call), at_(team.plan.layout), warp_(warp),
        party_{{2, kRoleThreads}, warp * kWarp + lane_index()} {}

  // Round -1 begins and round `steps` ends. Backward sends nothing in the first, and forward
  // nothing after its last step.
  HASTE_DEVICE void run() const {
    const int steps = call_.steps;
    for (int round = -1; round <= steps; ++round) {
      const int exchange = round - Pass::kBackward;  // the one that this round receives
      const bool receives = exchange >= 0 && exchange < steps;
      const bool sends = exchange >= -1 && exchange + 1 < steps;
      for (int index = 0; index < team_.plan.tiles; ++index) {
        const Tile tile{team_, index};
        if (receives) {
          if (round < steps) for_each_piece(tile, [&](const Piece& piece) { prefetch(piece, round); });
          party_.release(tile.product_barrier(), tile.product_counter());
          party_.await(team_, tile.product_counter(), exchange + 1);
        }
        for_each_piece(tile, [&](const Piece& piece) {
          if (round < 0) return begin(piece);
          round < steps ? step(piece, round, receives) : end(piece, receives);
        });
        if (sends) party_.release(party_.barrier, tile.operand_counter());
      }
    }
  }

 private:
  struct Piece {
    const Tile& tile;
    int row, first, last;  // units
  };

  template <class F>
  HASTE_DEVICE void for_each_piece(const Tile& tile, F f) const {
    const int per_row = kNorms ? 1 : ceil_div(at_.units, kSpan), team = team_.plan.team;
    const int pieces = team_.live_rows(tile.index) * per_row;
#pragma unroll 1
    for (int i = team_.rank + (kNorms ? 0 : warp_ * team); i < pieces; i += kRoleThreads / kThreads * team) {
      const int first = i % per_row * kSpan;
      f(Piece{tile, i / per_row, first, kNorms ? at_.units : first + kSpan});
    }
  }

  // Calls f(place, live) with whole warps. A place that is not live is beyond the row's end.
  template <class F>
  HASTE_DEVICE void for_each_place(const Piece& piece, F f) const {
#pragma unroll 1
    for (int first = piece.first; first < piece.last; first += kSpan) {
      const int unit = first + party_.thread % kThreads * X::kLanes;
      f(team_.place(piece.tile.index, piece.row, unit), unit < call_.width);
    }
  }

  HASTE_DEVICE Position position(const Piece& piece, int round) const {
    const Route route(call_, team_.place(piece.tile.index, piece.row, 0));
    return route.first + round * route.stride;
  }

  // Calls f(value, address) for each of the carry's values.
  template <class F>
  HASTE_DEVICE void for_each_value(const Piece& piece, const Place& place, Carry& carry, F f) const {
    Real* first = reinterpret_cast<Real*>(piece.tile.scratch() + at_.carries) + piece.row * at_.units + place.unit;
    HASTE_UNROLL
    for (int j = 0; j < sizeof(Carry) / sizeof(X); ++j) {
      f(reinterpret_cast<X*>(&carry)[j], first + int64_t{j} * team_.plan.rows * at_.units);
    }
  }

  HASTE_DEVICE Carry load_carry(const Piece& piece, const Place& place) const {
    Carry carry;
    for_each_value(piece, place, carry, [](X& value, Real* address) { value = X::load(address); });
    return carry;
  }

  HASTE_DEVICE void store_carry(const Piece& piece, const Place& place, Carry carry) const {
    for_each_value(piece, place, carry, [](X& value, Real* address) { value.store(address); });
  }

  HASTE_DEVICE void send(const Piece& piece, const Place& place, const X* sent, bool live) const {
    char* operand = piece.tile.operand();
    if constexpr (sizeof(T) < 8) {
      if (team_.plan.family == Family::kStreamed) {
        const OperandSlot slot(team_.plan, piece.row, place.unit);
        return write_operand<T, Pass::kSent>(operand + slot.value, slot.scale, at_, sent, live);
      }
    }
    HASTE_UNROLL
    for (int j = 0; j < Pass::kSent; ++j) {
      char* slab = operand + int64_t{(j * at_.units + place.unit) / kSlab} * at_.slab_bytes;
      if (live) sent[j].store(reinterpret_cast<Real*>(slab) + piece.row * kSlab + place.unit % kSlab);
    }
  }

  // Adds the first `splits` partial sums, in batches whose loads overlap.
  HASTE_DEVICE void receive(const Piece& piece, const Place& place, int splits, X* received) const {
    constexpr int kBatch = Pass::kReceived > 1 ? 4 : 16;
    using Raw = Packet<T, X::kLanes>;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) received[j] = X(0);
#pragma unroll 1
    for (int first = 0; first < splits; first += kBatch) {
      Raw parts[kBatch][Pass::kReceived] = {};
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const T* source = piece.tile.partials(first + i, piece.row) + place.unit;
        HASTE_UNROLL
        for (int j = 0; j < Pass::kReceived; ++j) {
          if (first + i < splits) parts[i][j] = *reinterpret_cast<const Raw*>(source + j * at_.units);
        }
      }
      HASTE_UNROLL
      for (int i = 0; i < kBatch * Pass::kReceived; ++i) {
        received[i / kBatch] = received[i / kBatch] + X::load(parts[i % kBatch][i / kBatch].at);
      }
    }
  }

  HASTE_DEVICE void prefetch(const Piece& piece, int round) const {
    const Position at = position(piece, round);
    for_each_place(piece, [&](const Place& place, bool live) {
      if (!live || place.unit * sizeof(T) % 32 != 0) return;
      HASTE_UNROLL
      for (int j = 0; j < Pass::kInputs; ++j) prefetch_to_l2(Pass::input(call_, place, at, j));
    });
  }

  HASTE_DEVICE void begin(const Piece& piece) const {
    for_each_place(piece, [&](const Place& place, bool live) {
      const Carry carry = live ? Pass::begin(call_, place) : Carry{};
      if (live) store_carry(piece, place, carry);
      X sent[Pass::kSent];
      Pass::opening(carry, sent);
      if (!Pass::kBackward) send(piece, place, sent, live);
    });
  }

  HASTE_DEVICE Statistics<Real> statistics(Share<Real> share) const {
    auto* shares = reinterpret_cast<Share<Real>*>(shared_memory());
    share = merge_lanes<Pass, kWarp>(share);
    if (lane_index() == 0) shares[warp_] = share;
    party_.barrier.sync();
    share = shares[lane_index() % kMultipliers];
    party_.barrier.sync();
    return Pass::finish(merge_lanes<Pass, kMultipliers>(share));
  }

  HASTE_DEVICE void step(const Piece& piece, int round, bool receives) const {
    const Position at = position(piece, round);
    Statistics<Real> known[kMaxNorms] = {};
    const auto with_step = [&](const Place& place, auto action) {
      const auto fixed = Pass::constants(call_, place);
      const auto in = load_inputs<Pass>(call_, fixed, place, at);
      Carry carry = load_carry(piece, place);
      X received[Pass::kReceived];
      receive(piece, place, receives ? team_.plan.splits : 0, received);
      action(Step<Pass>{call_, place, at, fixed, in, received, known}, carry);
    };
    static_for<kNorms>([&](auto stage) {
      Share<Real> all{};
      for_each_place(piece, [&](const Place& place, bool live) {
        if (!live) return;
        with_step(place, [&](const Step<Pass>& step, const Carry& carry) {
          all = Pass::merge(all, step.template share<decltype(stage)::value>(carry));
        });
      });
      known[stage] = statistics(all);
    });
    for_each_place(piece, [&](const Place& place, bool live) {
      typename Pass::Outputs out{};
      if (live) {
        with_step(place, [&](const Step<Pass>& step, Carry& carry) {
          out = step.take(carry);
          store_carry(piece, place, carry);
          Pass::store(step, carry, out);
        });
      }
      send(piece, place, out.sent, live);
    });
  }

  HASTE_DEVICE void end(const Piece& piece, bool receives) const {
    for_each_place(piece, [&](const Place& place, bool live) {
      if (!live) return;
      X received[Pass::kReceived];
      receive(piece, place, Pass::kBackward && receives ? team_.plan.splits : 0, received);
      Pass::end(call_, place, load_carry(piece, place), received);
    });
  }

  const Team& team_;
  const Call& call_;
  const Layout& at_;
  int warp_;
  Party party_;
};

template <class Pass>
__global__ __launch_bounds__(kBlockThreads, 1) void streamed_kernel(
    const __grid_constant__ Call call, const __grid_constant__ Plan plan, int64_t first_task) {
  using T = typename Pass::T;
  const Team team(call, plan, first_task);
  const int warp = warp_index();
  if (warp >= kMultipliers) {
    StreamedPointwise<Pass>(team, warp - kMultipliers).run();
  } else if (plan.family == Family::kStreamed) {
    if constexpr (kHasTensorKernels && sizeof(T) < 8) {
      multiply_streamed<T, TensorEngine<T, Pass::kBackward>>(team, warp);
    }
  } else {
    multiply_streamed<T, PlainEngine<T, Pass::kBackward>>(team, warp);
  }
}

}  // namespace haste::cuda
