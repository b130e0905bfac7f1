// The pointwise threads of the streamed and plain families.
//
// Each span stays with the same threads from step to step. A thread with several keeps their
// carries in scratch memory.
#pragma once

#include "cuda/device/common/shares.cuh"
#include "cuda/device/streamed/span.cuh"

namespace haste::cuda {

class Pointwise {
  static constexpr int kNorms = Cell::kNorms, kVectors = Cell::kVectors;
  static constexpr int kRowThreads = kLayout.span_row_threads, kSpanUnits = kRowThreads * X::kLanes;
  // A carry is the states and, backward, the vectors' gradients. This many of its planes go to the
  // scratch: none if the thread has only one, and not those gradients if they are pooled.
  static constexpr int kCarryPlanes = sizeof(Pass::Carry) / sizeof(X);
  static constexpr int kStoredPlanes = kNorms == 0 && kPlan.tiles * kLayout.rounds == 1 ? 0
                                       : kLayout.pools ? Cell::kStates
                                                       : kCarryPlanes;

 public:
  HASTE_INLINE Pointwise(const Team& team, int warp)
      : team_(team),
        call_(team.call),
        warp_(warp),
        reversed_(uniform<int>(Route::is_reversed(call_, team.group))) {
    const int own = team.rank + warp * kPlan.team;
    first_column_ = kNorms ? 0 : uniform(own % kLayout.columns);
    first_row_ = uniform(kNorms ? team.rank : own / kLayout.columns * kLayout.span_rows);
    // Warps that are left over when the columns have been shared out get no rows.
    if (kLayout.row_step && first_row_ >= kLayout.row_step) first_row_ = kLayout.kMostRows;
  }

  HASTE_INLINE void run() {
    const int steps = call_.steps;
    if (kNorms == 0) load_vectors(team_.place(0, 0, unit_of(first_column_)));
    for_each_tile([&](const Tile& tile) {
      for_each_span(tile, [&](const Span& span) { begin(span); });
      if (opens(call_)) tile.operand_barrier().arrive();
    });
#pragma unroll 1
    for (int index = 0; index < steps; ++index) {
      for_each_tile([&](const Tile& tile) {
        const int products = index + opens(call_);
        Statistics<Real> known[kMaxNorms] = {};
        for_each_span(tile, [&](const Span& span) { step(span, index, products, known); });
      });
    }
    for_each_tile([&](const Tile& tile) {
      const int products = kBackward ? steps : 0;
      wait_for_product(tile, products);
      for_each_span(tile, [&](const Span& span) { end(span, products); });
    });
  }

 private:
  template <class F>
  HASTE_INLINE void for_each_tile(F f) const {
#pragma unroll 1
    for (int index = 0; index < kPlan.tiles; ++index) f(Tile{team_, index});
  }

  // Every warp gets at least one span, which may not exist.
  template <class F>
  HASTE_INLINE void for_each_span(const Tile& tile, F f) const {
    const int rows = team_.live_rows(tile.index);
    int top = first_row_, column = first_column_;
#pragma unroll 1
    for (int round = 0;; ++round) {
      const int row = top + threadIdx.x / kRowThreads % kLayout.span_rows;
      const Place place = team_.place(tile.index, row, unit_of(column));
      const bool opens_row = column == 0;
      top += kLayout.row_step, column += kLayout.column_step;
      if (kLayout.column_step && column >= kLayout.columns)
        top += kLayout.wrap_step, column -= kLayout.columns;
      const bool last = kLayout.rounds == 1 || top >= rows;
      f(Span{tile, row, round, place, row < rows, row < rows && has_units(place), opens_row, last});
      if (last) break;
    }
  }

  static HASTE_INLINE int unit_of(int column) {
    return column * kSpanUnits + threadIdx.x % kRowThreads * X::kLanes;
  }

  static HASTE_INLINE bool has_units(const Place& place) {
    return kWidth % kSpanUnits == 0 || place.unit < kWidth;
  }

  HASTE_INLINE void load_vectors(const Place& place) {
    const Pass::Constants fixed = Pass::constants(call_, place, has_units(place));
    HASTE_UNROLL
    for (int j = 0; j < kVectors; ++j) vectors_[j] = fixed.vectors[j];
  }

  // Waits until every block has announced product number `products`, counted from 1.
  static HASTE_INLINE void wait_for_product(const Tile& tile, int products) {
    if (products > 0) tile.product_barrier().sync();
  }

  HASTE_INLINE X* carry_planes() { return reinterpret_cast<X*>(&carry_); }
  HASTE_INLINE void load_carry(const Span& span) {
    span.load_planes<kStoredPlanes>(0, carry_planes());
  }
  HASTE_INLINE void store_carry(const Span& span) {
    span.store_planes<kStoredPlanes>(0, carry_planes());
  }

  // Each norm takes one more sweep over a row. Only the first adds up the product.
  template <int kSweep>
  static HASTE_INLINE void find_product(const Span& span, int products, X* received) {
    if constexpr (kSweep > 0) {
      span.load_planes<Pass::kReceived>(kCarryPlanes, received);
    } else {
      span.receive(products, received);
      if (kNorms > 0) span.store_planes<Pass::kReceived>(kCarryPlanes, received);
    }
  }

  HASTE_INLINE void begin(const Span& span) {
    carry_ = span.live ? Pass::begin(call_, span.place) : Pass::Carry{};
    store_carry(span);
    X sent[Pass::kSent];
    Pass::opening(carry_, sent);
    if (opens(call_)) span.send(sent);
  }

  // All that a step reads, apart from the carry and the product. Inputs stay as they are in memory
  // until they are needed, so that their loads overlap the product's.
  struct Loaded {
    Position at;
    Pass::Constants fixed;
    Packet<uint32_t, X::kLanes * sizeof(T) / 4> planes[Pass::kInputs];
    Packet<Real, kMaxNorms> scales;
    std::conditional_t<X::kLanes == 4, uint32_t, uint16_t> flags;

    HASTE_INLINE StepInputs<Pass> inputs() const {
      StepInputs<Pass> in{{}, {flags | fixed.idle}, {scales.at[0], scales.at[1]}};
      HASTE_UNROLL
      for (int j = 0; j < Pass::kInputs; ++j)
        in.planes[j] = X::load(reinterpret_cast<const T*>(planes + j));
      return in;
    }
  };

  template <class Value>
  static HASTE_INLINE void fetch(Value& value, const void* from) {
    value = *static_cast<const Value*>(from);
  }

  HASTE_INLINE Loaded load(const Span& span, int index) {
    const Route route(call_, span.place, reversed_);
    const Position at = route.first + index * route.stride;
    Loaded loaded{at, constants_of(call_, span.place, span.live, true)};
    if constexpr (kNorms == 0) {
      if (kLayout.column_step) load_vectors(span.place);
      HASTE_UNROLL
      for (int j = 0; j < kVectors; ++j) loaded.fixed.vectors[j] = vectors_[j];
    }
    if (span.live) {
      HASTE_UNROLL
      for (int j = 0; j < Pass::kInputs; ++j)
        fetch(loaded.planes[j], Pass::input(loaded.fixed, at, j));
      if (kBackward && kNorms) fetch(loaded.scales, loaded.fixed.scales_at(at));
      if (kVariant.control_width) fetch(loaded.flags, loaded.fixed.control_at(at));
    }
    load_carry(span);
    return loaded;
  }

  // Sweeps the whole row that `opening` opens.
  template <int kStage>
  HASTE_INLINE Statistics<Real> statistics(const Span& opening, int index, int products,
                                           const Statistics<Real>* known) {
    constexpr int kWarps = kPointwiseThreads / kWarp;
    Pass::Total total;
#pragma unroll 1
    for (Span span = opening; span.place.unit < kWidth;
         span.place.unit += kSpanUnits, ++span.round) {
      const Loaded loaded = load(span, index);
      X received[Pass::kReceived];
      find_product<kStage>(span, products, received);
      const StepInputs<Pass> in = loaded.inputs();
      const Step<Pass> step{loaded.at, loaded.fixed, in, received, known};
      total.include(step.share<kStage>(carry_));
    }
    auto* const shares = reinterpret_cast<Share<Real>*>(shared_memory());
    Share<Real> share = merge_lanes<kWarp>(total.merged());
    if (lane_index() == 0) shares[warp_] = share;
    pointwise_barrier().sync();
    share = shares[lane_index() % kWarps];
    pointwise_barrier().sync();
    return Pass::finish(merge_lanes<kWarps>(share));
  }

  // The team waits only for what lies between the tile's two barriers, so the loads of the inputs
  // come before the first, and the stores after the second.
  HASTE_INLINE void step(const Span& span, int index, int products, Statistics<Real>* known) {
    if constexpr (kNorms > 0) {
      if (span.round == 0) wait_for_product(span.tile, products);
      if (span.exists && span.opens_row) {
        static_for<kNorms>([&](auto stage) {
          known[stage] = statistics<decltype(stage)::value>(span, index, products, known);
        });
      }
    }
    const Loaded loaded = load(span, index);
    if (kNorms == 0 && span.round == 0) wait_for_product(span.tile, products);
    X received[Pass::kReceived];
    StepInputs<Pass> in;
    const Step<Pass> step{loaded.at, loaded.fixed, in, received, known};
    Pass::Outputs out{};
    if (span.live) {
      find_product<kNorms>(span, products, received);
      in = loaded.inputs();
      out = step.take(carry_);
    }
    span.send(out.sent);
    if (span.last) span.tile.operand_barrier().arrive();
    if (!span.live) return;
    store_carry(span);
    Pass::store(step, carry_, out);
  }

  HASTE_INLINE void end(const Span& span, int products) {
    if (!span.live) return;
    load_carry(span);
    X received[Pass::kReceived];
    span.receive(products, received);
    Pass::end(call_, span.place, carry_, received);
    carry_ = {};  // Pooled gradients must count only once.
  }

  const Team& team_;
  const Call& call_;
  int warp_, first_row_, first_column_;
  bool reversed_;
  Pass::Carry carry_;    // of the current span
  X vectors_[kVectors];  // of the current column, if there are no norms
};

}  // namespace haste::cuda
