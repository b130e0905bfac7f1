// How the CPU kernels divide their workspace.
#pragma once

#include "core/problem.h"
#include "cpu/workers.h"

namespace haste::cpu {

constexpr int kBlockRows = 48;      // sequences that one thread steps together, to share reads of R
constexpr int kPanelMultiple = 32;  // of the columns of packed R, for every instruction set
constexpr size_t kCacheLine = 64;

// Into how many parts one step's product is worth splitting between threads.
HASTE_INLINE int64_t product_parts(const Problem& problem) {
  constexpr int64_t kWeightsPerPart = 1 << 16;
  return int64_t{problem.cell.dense} * problem.cell.gates * problem.width * problem.width /
         kWeightsPerPart;
}

// Each group's packed R, then one row of scratch for each sequence in flight. Sizes are in reals.
struct Workspace {
  size_t real_bytes, groups, rows;
  size_t depth, columns;  // of the packed R, which maps what is sent to what is received
  size_t packed, row;

  HASTE_INLINE explicit Workspace(const Problem& problem)
      : real_bytes(size_of(real_of(problem.dtype))),
        groups(problem.groups),
        rows(smaller<int64_t>(problem.sequences(), kMaxThreads * kBlockRows)),
        depth(problem.sent_planes() * problem.width),
        columns(round_up(problem.received_planes() * problem.width, kPanelMultiple)),
        packed(problem.cell.dense ? depth * columns : 0) {
    const size_t carry = (problem.cell.states + problem.cell.vectors) * problem.width;
    // An odd number of lines spreads the rows over the cache's sets.
    const size_t line = kCacheLine / real_bytes;
    row = (ceil_div(columns + depth + carry, line) | 1) * line;
  }

  HASTE_INLINE size_t bytes() const {
    return (groups * packed + rows * row) * real_bytes + kCacheLine;
  }

  template <class Real>
  HASTE_INLINE Real* packed_at(const Call& call, size_t group) const {
    const auto start = round_up(reinterpret_cast<uintptr_t>(call.workspace), kCacheLine);
    return reinterpret_cast<Real*>(start) + group * packed;
  }

  // A row holds what the sequence receives, what it sends, and its carry.
  template <class Real>
  HASTE_INLINE Real* row_at(const Call& call, size_t index) const {
    return packed_at<Real>(call, groups) + index * row;
  }
};

}  // namespace haste::cpu
