// The CPU's loop over the steps of a pass. See core/pass.h for the order of events.
#pragma once

#include "cells/registry.h"
#include "core/backward.h"
#include "core/forward.h"
#include "cpu/kernels.h"

namespace haste::cpu::HASTE_ISA {

// One sequence, and its row of the workspace.
template <class Pass>
class Sequence {
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  using Carry = typename Pass::Carry;

 public:
  HASTE_INLINE Sequence(const Call& call, const Workspace& space, Real* row, int group,
                        int sequence)
      : call_(call),
        start_{group, sequence, 0},
        received_(row),
        sent_(row + space.columns),
        carries_(reinterpret_cast<Carry*>(sent_ + space.depth)) {}

  void begin() const {
    for_each_place([&](const Place& place, Carry& carry) {
      X sent[Pass::kSent];
      Pass::opening(carry = Pass::begin(call_, place), sent);
      send(place, sent);
    });
  }

  __attribute__((flatten)) void step(int index) const {
    const Route route(call_, start_);
    const Position at = route.first + index * route.stride;
    Statistics<Real> known[kMaxNorms] = {};
    const auto for_each_step = [&](auto action) {
      for_each_place([&](const Place& place, Carry& carry) {
        const auto fixed = Pass::constants(call_, place);
        const auto in = load_inputs<Pass>(fixed, at);
        X received[Pass::kReceived];
        receive(place, received);
        action(place, Step<Pass>{at, fixed, in, received, known}, carry);
      });
    };
    static_for<Pass::Cell::kNorms>([&](auto stage) {
      typename Pass::Total all;
      for_each_step([&](const Place&, const Step<Pass>& step, const Carry& carry) {
        all.include(step.template share<decltype(stage)::value>(carry));
      });
      known[stage] = Pass::finish(all.merged());
    });
    for_each_step([&](const Place& place, const Step<Pass>& step, Carry& stored) {
      Carry carry = stored;
      const auto out = step.take(carry);
      stored = carry;
      send(place, out.sent);
      Pass::store(step, carry, out);
    });
  }

  void end() const {
    for_each_place([&](const Place& place, const Carry& carry) {
      X received[Pass::kReceived];
      receive(place, received);
      Pass::end(call_, place, carry, received);
    });
  }

 private:
  template <class F>
  HASTE_INLINE void for_each_place(F&& f) const {
    for (Place place = start_; place.unit < call_.width; place.unit += X::kLanes) {
      f(place, carries_[place.unit / X::kLanes]);
    }
  }

  HASTE_INLINE void send(const Place& place, const X* sent) const {
    if constexpr (Pass::Cell::kDense) {
      for (int j = 0; j < Pass::kSent; ++j) sent[j].store(sent_ + j * call_.width + place.unit);
    }
  }

  HASTE_INLINE void receive(const Place& place, X* received) const {
    for (int j = 0; j < Pass::kReceived; ++j) {
      received[j] = Pass::Cell::kDense ? X::load(received_ + j * call_.width + place.unit) : X(0);
    }
  }

  const Call& call_;
  Place start_;
  Real *received_, *sent_;
  Carry* carries_;
};

// Takes `count` sequences of one group through all steps. A crew shares out each product.
template <class Pass, class Real = typename Pass::Real>
void walk_block(const Call& call, const Workspace& space, Real* rows, int64_t first, int count,
                Crew* crew) {
  const int group = first / call.batch;
  const Real* packed = space.packed_at<Real>(call, group);
  const auto sequence = [&](int i) {
    return Sequence<Pass>(call, space, rows + i * space.row, group, first + i);
  };
  const auto exchange = [&](int index) {
    if (!Pass::Cell::kDense) return;
    if (!crew) return multiply(space, packed, rows, count, {}, index % 2);
    crew->run(
        [&](int part) { multiply(space, packed, rows, count, {part, crew->size()}, index % 2); });
  };
  for (int i = 0; i < count; ++i) sequence(i).begin();
  for (int index = 0; index < call.steps; ++index) {
    exchange(index);
    for (int i = 0; i < count; ++i) sequence(i).step(index);
  }
  if (Pass::kBackward) exchange(call.steps);
  for (int i = 0; i < count; ++i) sequence(i).end();
}

// Walks part `part` of `parts` of the sequences, in even blocks.
template <class Pass>
void walk_part(const Call& call, int part, int parts, Crew* crew) {
  const Workspace space(call);
  auto* rows = space.row_at<typename Pass::Real>(call, space.rows * part / parts);
  const int64_t end = call.sequences() * (part + 1) / parts;
  for (int64_t first = call.sequences() * part / parts; first < end;) {
    const int64_t left = smaller(end, round_up(first + 1, call.batch)) - first;
    const int count = ceil_div(left, ceil_div(left, kBlockRows));
    walk_block<Pass>(call, space, rows, first, count, crew);
    first += count;
  }
}

template <class Pass>
void walk(const Call& call, Crew& crew) {
  // With only a few sequences each, threads would spend their time reading the whole of R.
  constexpr int kFewRows = 4;
  if (call.sequences() < kFewRows * crew.size() && product_parts(call) >= crew.size()) {
    walk_part<Pass>(call, 0, 1, &crew);
  } else {
    crew.run([&](int part) { walk_part<Pass>(call, part, crew.size(), nullptr); }, /*last=*/true);
  }
}

template <class Cell>
void run_cell(const Call& call, Crew& crew) {
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    using X = Simd<RealOf<T>>;
    call.backward ? walk<Backward<Cell, T, X>>(call, crew) : walk<Forward<Cell, T, X>>(call, crew);
  });
}

}  // namespace haste::cpu::HASTE_ISA
