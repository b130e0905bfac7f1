// The pointwise threads of the streamed and plain families. Their carries live in the workspace.
//
// A piece of a row goes to a warp or, if the cell has norms, the whole row goes to a block. Each
// piece stays with the same threads from step to step.
#pragma once

#include "cuda/stage.cuh"
#include "cuda/streamed_tile.cuh"

namespace haste::cuda {

template <class Pass, bool kStreams>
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
      : team_(team),
        call_(team.call),
        at_(team.plan.layout),
        warp_(warp),
        party_{{2, kRoleThreads}, warp * kWarp + lane_index()} {}

  // Backward's opening and forward's last h are not multiplied, as nothing needs their products.
  HASTE_DEVICE void run() const {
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
  // The units that a warp, or with norms a block, takes at once.
  struct Span {
    const Tile& tile;
    int row;
    Place place;        // this thread's
    bool exists, live;  // whether the row is a sequence, and the thread also has units of it
    bool opens_row, first, last;  // the last two among this warp's spans of the tile
  };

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
          team_.place(tile.index, row, column * kSpan + party_.thread % kThreads * X::kLanes);
      last = next_row >= rows;
      f(Span{tile, row, place, row < rows, row < rows && place.unit < call_.width, column == 0,
             first, last});
      row = next_row, column = ahead - wraps * per_row;
    }
  }

  // Waits for product number `products`, counted from 1.
  HASTE_DEVICE void meet(const Tile& tile, int products) const {
    if (products > 0) party_.await(at_.multiplying, tile.product_counter(), products);
  }

  HASTE_DEVICE void depart(const Tile& tile) const { tile.operand_barrier().arrive(); }

  // Calls f(value, address) for each of the carry's values.
  template <class F>
  HASTE_DEVICE void for_each_value(const Span& span, Carry& carry, F f) const {
    Real* first = reinterpret_cast<Real*>(span.tile.scratch() + at_.carries) +
                  (span.row * at_.units + span.place.unit);
    HASTE_UNROLL
    for (int j = 0; j < sizeof(Carry) / sizeof(X); ++j) {
      f(reinterpret_cast<X*>(&carry)[j],
        displace(first, team_.plan.rows * at_.units, j * sizeof(Real)));
    }
  }

  HASTE_DEVICE Carry load_carry(const Span& span) const {
    Carry carry;
    for_each_value(span, carry, [](X& value, Real* address) { value = X::load(address); });
    return carry;
  }

  HASTE_DEVICE void store_carry(const Span& span, Carry carry) const {
    for_each_value(span, carry, [](X& value, Real* address) { value.store(address); });
  }

  HASTE_DEVICE void send(const Span& span, const X* sent) const {
    const unsigned unit = span.place.unit, slab = unit / kSlab;
    char* const first = displace(span.tile.operand(), slab, at_.slab_bytes);
    const uint32_t inverse = kStreams ? coarse_inverse(slab_scale<T, Pass::kSent>(sent)) : 0;
    HASTE_UNROLL
    for (int j = 0; span.live && j < Pass::kSent; ++j) {
      char* const to = displace(first, at_.plane_bytes, j);
      if constexpr (kStreams) {
        const X value = kScaled<T> ? sent[j] * X(inverse ? factor_of(inverse) : 0) : sent[j];
        value.store(reinterpret_cast<HalfOf<T>*>(to + swizzled(span.row, unit % kSlab)));
        if (kScaled<T> && unit % kSlab == 0)
          span.tile.scales(span.row)[slab + j * (at_.units / kSlab)] = inverse;
      } else {
        sent[j].store(reinterpret_cast<Real*>(to) + span.row * kSlab + unit % kSlab);
      }
    }
  }

  // Adds the partial sums of the last product, in batches whose loads overlap.
  HASTE_DEVICE void receive(const Span& span, int products, X* received) const {
    using Raw = Packet<T, X::kLanes>;
    constexpr int kBatch = smaller<int>(ceil_div(128 / sizeof(Raw), Pass::kReceived), 16);
    const T* source = span.tile.partials(0, span.row) + span.place.unit;
    const uint32_t split_bytes = team_.plan.rows * at_.outputs * sizeof(T);
    HASTE_UNROLL
    for (int j = 0; j < Pass::kReceived; ++j) received[j] = X(0);
#pragma unroll 1
    for (int left = products ? team_.plan.splits : 0; left > 0; left -= kBatch) {
      Raw parts[Pass::kReceived][kBatch] = {};
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i, source = displace(source, split_bytes, 1)) {
        HASTE_UNROLL
        for (int j = 0; j < Pass::kReceived; ++j) {
          if (i < left)
            parts[j][i] = *reinterpret_cast<const Raw*>(displace(source, at_.units, j * sizeof(T)));
        }
      }
      HASTE_UNROLL
      for (int j = 0; j < Pass::kReceived; ++j) {
        received[j] = received[j] + sum_of<kBatch>([&](int i) { return X::load(parts[j][i].at); });
      }
    }
  }

  HASTE_DEVICE void begin(const Span& span) const {
    const Carry carry = span.live ? Pass::begin(call_, span.place) : Carry{};
    if (span.live) store_carry(span, carry);
    X sent[Pass::kSent];
    Pass::opening(carry, sent);
    if (!Pass::kBackward) send(span, sent);
  }

  // All that a step reads, apart from the product.
  struct Loaded {
    Position at;
    typename Pass::Constants fixed;
    StepInputs<Pass> in;
    Carry carry;
  };

  HASTE_DEVICE Loaded load(const Span& span, int index) const {
    const Route route(call_, span.place);
    Loaded loaded{route.first + index * route.stride,
                  Pass::constants(call_, span.place, span.live)};
    if (span.live)
      loaded.in = load_inputs<Pass>(loaded.fixed, loaded.at), loaded.carry = load_carry(span);
    return loaded;
  }

  // Goes over the whole row that `opening` opens.
  template <int kStage>
  HASTE_DEVICE Statistics<Real> statistics(const Span& opening, int index, int products,
                                           const Statistics<Real>* known) const {
    typename Pass::Total total;
#pragma unroll 1
    for (Span span = opening; span.place.unit < call_.width; span.place.unit += kSpan) {
      const Loaded loaded = load(span, index);
      X received[Pass::kReceived];
      receive(span, products, received);
      const Step<Pass> step{loaded.at, loaded.fixed, loaded.in, received, known};
      total.include(step.template share<kStage>(loaded.carry));
    }
    auto* shares = reinterpret_cast<Share<Real>*>(shared_memory());
    Share<Real> share = merge_lanes<Pass, kWarp>(total.merged());
    if (lane_index() == 0) shares[warp_] = share;
    party_.barrier.sync();
    share = shares[lane_index() % kMultipliers];
    party_.barrier.sync();
    return Pass::finish(merge_lanes<Pass, kMultipliers>(share));
  }

  // The team waits only for what lies between meet() and depart(), so the rest is kept outside.
  HASTE_DEVICE void step(const Span& span, int index, int products, Statistics<Real>* known) const {
    if constexpr (kNorms > 0) {
      if (span.first) meet(span.tile, products);
      if (span.exists && span.opens_row) {
        static_for<kNorms>([&](auto stage) {
          known[stage] = statistics<decltype(stage)::value>(span, index, products, known);
        });
      }
    }
    Loaded loaded = load(span, index);
    if (kNorms == 0 && span.first) meet(span.tile, products);
    X received[Pass::kReceived];
    const Step<Pass> step{loaded.at, loaded.fixed, loaded.in, received, known};
    typename Pass::Outputs out{};
    if (span.live) {
      receive(span, products, received);
      out = step.take(loaded.carry);
    }
    send(span, out.sent);
    if (span.last) depart(span.tile);
    if (!span.live) return;
    store_carry(span, loaded.carry);
    Pass::store(step, loaded.carry, out);
  }

  HASTE_DEVICE void end(const Span& span, int products) const {
    if (!span.live) return;
    X received[Pass::kReceived];
    receive(span, products, received);
    Pass::end(call_, span.place, load_carry(span), received);
  }

  const Team& team_;
  const Call& call_;
  const Layout& at_;
  int warp_;
  Party party_;
};

}  // namespace haste::cuda
