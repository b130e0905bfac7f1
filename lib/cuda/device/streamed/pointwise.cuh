// The pointwise threads of the streamed and plain families.
//
// Each span stays with the same threads from step to step. A thread with several keeps their
// carries in scratch memory.
#pragma once

#include "cuda/device/streamed/span.cuh"

namespace haste::cuda {

template <class Pass, bool kStreams>
class StreamedPointwise {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Carry = typename Pass::Carry;
  using Tile = StreamedTile<T>;
  using Span = StreamedSpan<Pass, kStreams>;
  static constexpr int kNorms = Pass::Cell::kNorms, kStates = Pass::Cell::kStates;
  static constexpr int kVectors = Pass::Cell::kVectors, kCarried = sizeof(Carry) / sizeof(X);
  static constexpr int kThreads = span_row_threads(kNorms), kRows = span_rows(kNorms);
  static constexpr int kSpan = kThreads * X::kLanes;

 public:
  HASTE_DEVICE StreamedPointwise(const Team& team, int warp)
      : team_(team),
        call_(team.call),
        at_(team.plan.layout),
        warp_(warp),
        reversed_(Route::is_reversed(call_, team.group)) {
    const int own = team.rank + warp * team.size;
    first_column_ = uniform(kNorms ? 0 : own % at_.columns);
    first_row_ = uniform(kNorms ? team.rank : own / at_.columns * kRows);
    if (at_.row_step && first_row_ >= at_.row_step) first_row_ = kStreamedRows;  // left over
  }

  HASTE_DEVICE void run() {
    const int steps = call_.steps;
    if (kNorms == 0) load_vectors(team_.place(0, 0, unit_of(first_column_)));
    for_each_tile([&](const Tile& tile) {
      for_each_span(tile, [&](const Span& span) { begin(span); });
      if (opens(call_)) depart(tile);
    });
    for (int index = 0; index < steps; ++index) {
      for_each_tile([&](const Tile& tile) {
        const int products = index + (!Pass::kBackward && opens(call_));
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
    const int rows = team_.live_rows(tile.index);
    int top = first_row_, column = first_column_;
#pragma unroll 1
    for (int round = 0;; ++round) {
      const int row = top + threadIdx.x / kThreads % kRows;
      const Place place = team_.place(tile.index, row, unit_of(column));
      const bool opens_row = column == 0;
      top += at_.row_step, column += at_.column_step;
      if (column >= at_.columns) top += at_.wrap_step, column -= at_.columns;
      f(Span{tile, row, round, place, row < rows, row < rows && place.unit < call_.width, opens_row,
             top >= rows});
      if (top >= rows) break;
    }
  }

  static HASTE_DEVICE int unit_of(int column) {
    return column * kSpan + threadIdx.x % kThreads * X::kLanes;
  }

  HASTE_DEVICE void load_vectors(const Place& place) {
    const auto fixed = Pass::constants(call_, place, place.unit < call_.width);
    HASTE_UNROLL
    for (int j = 0; j < kVectors; ++j) vectors_[j] = fixed.vectors[j];
  }

  // Waits until every block has announced product number `products`, counted from 1.
  HASTE_DEVICE void meet(const Tile& tile, int products) const {
    if (products > 0) tile.product_barrier().sync();
  }

  HASTE_DEVICE void depart(const Tile& tile) const { tile.operand_barrier().arrive(); }

  // Norms leave no registers for a carry to stay in.
  HASTE_DEVICE bool keeps_carry() const {
    return kNorms == 0 && team_.plan.tiles * at_.rounds == 1;
  }

  HASTE_DEVICE void load_carry(const Span& span) {
    if (keeps_carry()) return;
    span.template load_planes<kStates>(0, carry_.state);
    if constexpr (Pass::kBackward) {
      if (kNorms || !at_.pools) span.template load_planes<kVectors>(kStates, carry_.vectors);
    }
  }

  HASTE_DEVICE void store_carry(const Span& span) const {
    if (keeps_carry()) return;
    span.template store_planes<kStates>(0, carry_.state);
    if constexpr (Pass::kBackward) {
      if (kNorms || !at_.pools) span.template store_planes<kVectors>(kStates, carry_.vectors);
    }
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
    if (!Pass::kBackward && opens(call_)) span.send(sent);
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
    if constexpr (kNorms == 0) {
      if (at_.column_step) load_vectors(span.place);
      HASTE_UNROLL
      for (int j = 0; j < kVectors; ++j) loaded.fixed.vectors[j] = vectors_[j];
    }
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
    for (Span span = opening; span.place.unit < call_.width;
         span.place.unit += kSpan, ++span.round) {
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
    share = shares[lane_index() % kMmaWarps];
    barrier.sync();
    return Pass::finish(merge_lanes<Pass, kMmaWarps>(share));
  }

  // The team waits only for what lies between meet() and depart(), so the rest is kept outside.
  HASTE_DEVICE void step(const Span& span, int index, int products, Statistics<Real>* known) {
    if constexpr (kNorms > 0) {
      if (span.round == 0) meet(span.tile, products);
      if (span.exists && span.opens_row) {
        static_for<kNorms>([&](auto stage) {
          known[stage] = statistics<decltype(stage)::value>(span, index, products, known);
        });
      }
    }
    const Loaded loaded = load(span, index);
    if (kNorms == 0 && span.round == 0) meet(span.tile, products);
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
    carry_ = {};  // what is pooled counts once
  }

  const Team& team_;
  const Call& call_;
  const Layout& at_;
  int warp_, first_row_, first_column_;
  bool reversed_;
  Carry carry_;          // of the current span
  X vectors_[kVectors];  // of the current column, if there are no norms
};

}  // namespace haste::cuda
