// How the CPU kernels divide their workspace.
#pragma once

#include "core/problem.h"
#include "cpu/workers.h"

namespace haste::cpu {

constexpr int kBlockRows = 48;      // sequences that one thread steps together, to share reads of R
constexpr int kPanelMultiple = 32;  // of the columns of packed R, for every instruction set
constexpr size_t kCacheLine = 64;

// What the CPU's loop must know of a recurrence, whether its step is built in or generated.
struct Loop {
  DType dtype;
  int groups, batch, steps, width;
  int sent, received;  // the planes that go into the product and come out, or zeros without one
  int carried;         // the planes that a sequence keeps from step to step
  bool transposed;     // whether `recurrent` maps what is received to what is sent
  const void* recurrent;
  void* workspace;

  HASTE_INLINE int64_t sequences() const { return int64_t{groups} * batch; }

  // Into how many parts one step's product is worth splitting between threads.
  HASTE_INLINE int64_t product_parts() const {
    constexpr int64_t kWeightsPerPart = 1 << 16;
    return int64_t{sent} * received * width * width / kWeightsPerPart;
  }
};

HASTE_INLINE Loop loop_of(const Problem& problem, const Buffers& buffers = {}) {
  return {problem.dtype,
          problem.groups,
          problem.batch,
          problem.steps,
          problem.width,
          problem.cell.dense * problem.sent_planes(),
          problem.cell.dense * problem.received_planes(),
          problem.cell.states + problem.cell.vectors,
          problem.backward,
          buffers.recurrent,
          buffers.workspace};
}

// Each group's packed R, then one row of scratch for each sequence in flight. Sizes are in reals.
struct Workspace {
  size_t real_bytes, groups, rows;
  size_t depth, columns;  // of the packed R, which maps what is sent to what is received
  size_t packed, row;
  uintptr_t start;

  HASTE_INLINE explicit Workspace(const Loop& loop)
      : real_bytes(size_of(real_of(loop.dtype))),
        groups(loop.groups),
        rows(smaller<int64_t>(loop.sequences(), kMaxThreads * kBlockRows)),
        depth(loop.sent * loop.width),
        columns(round_up(loop.received * loop.width, kPanelMultiple)),
        packed(depth * columns),
        start(round_up(reinterpret_cast<uintptr_t>(loop.workspace), kCacheLine)) {
    const size_t carry = loop.carried * loop.width;
    // An odd number of lines spreads the rows over the cache's sets.
    const size_t line = kCacheLine / real_bytes;
    row = (ceil_div(columns + depth + carry, line) | 1) * line;
  }

  HASTE_INLINE size_t bytes() const {
    return (groups * packed + rows * row) * real_bytes + kCacheLine;
  }

  template <class Real>
  HASTE_INLINE Real* packed_at(size_t group) const {
    return reinterpret_cast<Real*>(start) + group * packed;
  }

  // A row holds what the sequence receives, what it sends, and its carry.
  template <class Real>
  HASTE_INLINE Real* row_at(size_t index) const {
    return packed_at<Real>(groups) + index * row;
  }
};

}  // namespace haste::cpu
