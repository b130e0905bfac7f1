// The CPU's loop over the steps of a recurrence, and how threads share it.
#pragma once

#include "cpu/kernels.h"

namespace haste::cpu::HASTE_ISA {

// Takes `count` sequences of one group through all steps. Workers share out each step.
template <class Real, class MakeSequence>
void walk_block(const Loop& loop, bool closing_product, const Workspace& space, Real* rows,
                int64_t first, int count, Workers* workers, const MakeSequence& make_sequence) {
  const int group = first / loop.batch;
  const Real* packed = space.packed_at<Real>(group);
  const auto sequence = [&](int i) {
    return make_sequence(space, rows + i * space.row, group, first + i);
  };
  const auto share = [&](bool worth_it, const auto& job) {
    if (workers && worth_it) return workers->run([&](int part) { job(part, workers->size()); });
    job(0, 1);
  };
  const auto exchange = [&](int index) {
    if (!loop.sent) return;
    share(true, [&](int part, int parts) {
      multiply(space, packed, rows, count, {part, parts}, index % 2);
    });
  };
  for (int i = 0; i < count; ++i) sequence(i).begin();
  for (int index = 0; index < loop.steps; ++index) {
    exchange(index);
    share(count > 1, [&](int part, int parts) {
      for (int i = part; i < count; i += parts) sequence(i).step(index);
    });
  }
  if (closing_product) exchange(loop.steps);
  for (int i = 0; i < count; ++i) sequence(i).end();
}

// make_sequence(space, row, group, sequence) gives an object with begin(), step(index) and end().
// A product comes before each step and, with `closing_product`, before the end.
template <class Real, class MakeSequence>
void walk(const Loop& loop, bool closing_product, Workers& workers,
          const MakeSequence& make_sequence) {
  const Workspace space(loop);
  // Walks part `part` of `parts` of the sequences, in even blocks.
  const auto walk_part = [&](int part, int parts, Workers* helpers) {
    Real* const rows = space.row_at<Real>(space.rows * part / parts);
    const int64_t end = loop.sequences() * (part + 1) / parts;
    for (int64_t first = loop.sequences() * part / parts; first < end;) {
      const int64_t left = smaller(end, round_up(first + 1, loop.batch)) - first;
      const int count = ceil_div(left, ceil_div(left, kBlockRows));
      walk_block(loop, closing_product, space, rows, first, count, helpers, make_sequence);
      first += count;
    }
  };
  // With only a few sequences each, threads would spend their time reading the whole of R.
  constexpr int kFewRows = 4;
  if (loop.sequences() < kFewRows * workers.size() && loop.product_parts() >= workers.size()) {
    walk_part(0, 1, &workers);
  } else {
    workers.run([&](int part) { walk_part(part, workers.size(), nullptr); }, /*last=*/true);
  }
}

}  // namespace haste::cpu::HASTE_ISA
