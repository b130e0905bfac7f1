// The pointwise threads of the streamed and plain families.
//
// A piece of a row goes to a warp or, if the cell has norms, the whole row goes to a block. Each
// piece stays with the same threads from step to step. A thread with several pieces keeps their
// carries in the workspace.
#pragma once

#include "cuda/streamed_span.cuh"

namespace haste::cuda {

template <class Pass, bool kStreams>
class StreamedPointwise {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Carry = typename Pass::Carry;
  using Tile = StreamedTile<T>;
  using Span = StreamedSpan<Pass, kStreams>;
  static constexpr int kNorms = Pass::Cell::kNorms, kCarried = sizeof(Carry) / sizeof(X);
  static constexpr int kThreads = kNorms ? kRoleThreads : kWarp, kSpan = kThreads * X::kLanes;

 public:
  HASTE_DEVICE StreamedPointwise(const Team& team, int warp)
      : team_(team),
        call_(team.call),
        at_(team.plan.layout),
        warp_(warp),
        thread_(warp * kWarp + lane_index()),
        reversed_(Route::is_reversed(call_, team.group)) {}

  // Backward's opening and forward's last h are not multiplied, as nothing needs their products.
  HASTE_DEVICE void run() {
    const int steps = call_.steps;
    for_each_tile([&](const Tile& tile) {
      for_each_span(tile, [&](const Span& span) { begin(span); });
      if (!Pass::kBackward) depart(tile);
    });
    for (int index = 0; index < steps; ++index) {
      for_each_tile([&](const Tile& tile) {
        const int products = index + !Pass::kBackward;
        Statistics<Real> known[kMaxNorms] = {};
        for_each_span(tile, [&](const Span& span) { step(span, index, products, known); });
      });
    }
    for_each_tile([&](const Tile& tile) {
      const int products = Pass::kBackward ? steps : 0;
      meet(tile, products);
      for_each_span(tile, [&](const Span& span) { end(span, products); });
    });
  }

 private:
  template <class F>
  HASTE_DEVICE void for_each_tile(F f) const {
#pragma unroll 1
    for (int index = 0; index < team_.plan.tiles; ++index) f(Tile{team_, index});
  }

  // Every warp gets at least one span, which may not exist.
  template <class F>
  HASTE_DEVICE void for_each_span(const Tile& tile, F f) const {
    const int per_row = ceil_div(at_.units, kSpan), rows = team_.live_rows(tile.index);
    const int own = team_.rank + (kNorms ? 0 : warp_ * team_.size),
              stride = kMultipliers * team_.size;
    int row = kNorms ? own : own / per_row, column = kNorms ? 0 : own % per_row;
#pragma unroll 1
    for (bool first = true, last = false; !last; first = false) {
      const int ahead = column + (kNorms ? 1 : stride), wraps = ahead / per_row;
      const int next_row = row + wraps * (kNorms ? team_.size : 1);
      const Place place =
          team_.place(tile.index, row, column * kSpan + thread_ % kThreads * X::kLanes);
      last = next_row >= rows;
      f(Span{tile, row, place, row < rows, row < rows && place.unit < call_.width, column == 0,
             first, last});
      row = next_row, column = ahead - wraps * per_row;
    }
  }

  // Waits until every block has announced product number `products`, counted from 1.
  HASTE_DEVICE void meet(const Tile& tile, int products) const {
    if (products > 0) tile.product_barrier().sync();
  }

  HASTE_DEVICE void depart(const Tile& tile) const { tile.operand_barrier().arrive(); }

  // Norms leave no registers for a carry to stay in.
  HASTE_DEVICE bool keeps_carry(const Span& span) const {
    return kNorms == 0 && team_.plan.tiles == 1 && span.first && span.last;
  }

  HASTE_DEVICE void load_carry(const Span& span) {
    if (!keeps_carry(span)) span.template load_planes<kCarried>(0, reinterpret_cast<X*>(&carry_));
  }

  HASTE_DEVICE void store_carry(const Span& span) const {
    if (!keeps_carry(span))
      span.template store_planes<kCarried>(0, reinterpret_cast<const X*>(&carry_));
  }

  // Each norm takes one more sweep over a row. Only the first adds up the product.
  template <int kSweep>
  HASTE_DEVICE void find_product(const Span& span, int products, X* received) const {
    if constexpr (kSweep > 0) {
      span.template load_planes<Pass::kReceived>(kCarried, received);
    } else {
      span.receive(products, received);
      if constexpr (kNorms > 0) span.template store_planes<Pass::kReceived>(kCarried, received);
    }
  }

  HASTE_DEVICE void begin(const Span& span) {
    carry_ = span.live ? Pass::begin(call_, span.place) : Carry{};
    store_carry(span);
    X sent[Pass::kSent];
    Pass::opening(carry_, sent);
    if (!Pass::kBackward) span.send(sent);
  }

  // All that a step reads, apart from the carry and the product. Inputs stay as they are in memory
  // until they are needed, so that their loads overlap the product's.
  struct Loaded {
    Position at;
    typename Pass::Constants fixed;
    Packet<uint32_t, X::kLanes * sizeof(T) / 4> planes[Pass::kInputs];
    Packet<Real, kMaxNorms> scales;
    std::conditional_t<X::kLanes == 4, uint32_t, uint16_t> flags;

    HASTE_DEVICE StepInputs<Pass> inputs() const {
      StepInputs<Pass> in{{}, {flags | fixed.idle}, {scales.at[0], scales.at[1]}};
      HASTE_UNROLL
      for (int j = 0; j < Pass::kInputs; ++j)
        in.planes[j] = X::load(reinterpret_cast<const T*>(planes + j));
      return in;
    }
  };

  HASTE_DEVICE Loaded load(const Span& span, int index) {
    const auto fetch = [](auto& value, const void* from) {
      value = *static_cast<const std::remove_reference_t<decltype(value)>*>(from);
    };
    const Route route(call_, span.place, reversed_);
    const Position at = route.first + index * route.stride;
    Loaded loaded{at, Pass::constants(call_, span.place, span.live)};
    if (span.live) {
      HASTE_UNROLL
      for (int j = 0; j < Pass::kInputs; ++j)
        fetch(loaded.planes[j], Pass::input(loaded.fixed, at, j));
      if (Pass::kBackward && kNorms) fetch(loaded.scales, loaded.fixed.scales_at(at));
      if (call_.control_width) fetch(loaded.flags, loaded.fixed.control_at(at));
    }
    load_carry(span);
    return loaded;
  }

  // Goes over the whole row that `opening` opens.
  template <int kStage>
  HASTE_DEVICE Statistics<Real> statistics(const Span& opening, int index, int products,
                                           const Statistics<Real>* known) {
    typename Pass::Total total;
#pragma unroll 1
    for (Span span = opening; span.place.unit < call_.width; span.place.unit += kSpan) {
      const Loaded loaded = load(span, index);
      X received[Pass::kReceived];
      find_product<kStage>(span, products, received);
      const StepInputs<Pass> in = loaded.inputs();
      const Step<Pass> step{loaded.at, loaded.fixed, in, received, known};
      total.include(step.template share<kStage>(carry_));
    }
    const Barrier barrier{2, kRoleThreads};
    auto* shares = reinterpret_cast<Share<Real>*>(shared_memory());
    Share<Real> share = merge_lanes<Pass, kWarp>(total.merged());
    if (lane_index() == 0) shares[warp_] = share;
    barrier.sync();
    share = shares[lane_index() % kMultipliers];
    barrier.sync();
    return Pass::finish(merge_lanes<Pass, kMultipliers>(share));
  }

  // The team waits only for what lies between meet() and depart(), so the rest is kept outside.
  HASTE_DEVICE void step(const Span& span, int index, int products, Statistics<Real>* known) {
    if constexpr (kNorms > 0) {
      if (span.first) meet(span.tile, products);
      if (span.exists && span.opens_row) {
        static_for<kNorms>([&](auto stage) {
          known[stage] = statistics<decltype(stage)::value>(span, index, products, known);
        });
      }
    }
    const Loaded loaded = load(span, index);
    if (kNorms == 0 && span.first) meet(span.tile, products);
    X received[Pass::kReceived];
    StepInputs<Pass> in;
    const Step<Pass> step{loaded.at, loaded.fixed, in, received, known};
    typename Pass::Outputs out{};
    if (span.live) {
      find_product<kNorms>(span, products, received);
      in = loaded.inputs();
      out = step.take(carry_);
    }
    span.send(out.sent);
    if (span.last) depart(span.tile);
    if (!span.live) return;
    store_carry(span);
    Pass::store(step, carry_, out);
  }

  HASTE_DEVICE void end(const Span& span, int products) {
    if (!span.live) return;
    load_carry(span);
    X received[Pass::kReceived];
    span.receive(products, received);
    Pass::end(call_, span.place, carry_, received);
  }

  const Team& team_;
  const Call& call_;
  const Layout& at_;
  int warp_, thread_;
  bool reversed_;
  Carry carry_;  // of the current span
};

}  // namespace haste::cuda
