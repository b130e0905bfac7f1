// The interface between the CPU's loop and a step that jax_haste generates and compiles at run
// time.
//
// A call's buffers are R, the initial states and the inputs, and then the final states, the outputs
// and the workspace. R is [groups, sent * width, received * width], padded with zeros.
#pragma once

#include "core/problem.h"

namespace haste::cpu {

// A buffer of reals, [steps or 1, sequences or 1, size].
struct GeneratedBuffer {
  bool per_step, per_sequence;
  int64_t size;
};

struct GeneratedCall;

// One sequence, and the parts of its row of the workspace.
struct GeneratedRow {
  const GeneratedCall* call;
  int64_t sequence;
  void *received, *sent, *carried;
};

// A generated library exports a function haste_generated_step, which returns a pointer to this.
struct GeneratedStep {
  DType dtype;                         // float32 or float64
  int width, sent, received, carried;  // see Loop
  int operands, buffers;               // how many buffers it reads, and how many it has in all
  const GeneratedBuffer* shapes;       // of each buffer, but unused for R and the workspace
  void (*begin)(const GeneratedRow&);
  void (*step)(const GeneratedRow&, int index);
  void (*end)(const GeneratedRow&);
};

struct GeneratedCall {
  const GeneratedStep* code;
  int groups, batch, steps;
  bool reverse;
  void* const* buffers;

  HASTE_INLINE int64_t sequences() const { return int64_t{groups} * batch; }

  // Of any buffer but the workspace.
  HASTE_INLINE size_t bytes_of(int buffer) const {
    const GeneratedBuffer& shape = code->shapes[buffer];
    const int64_t reals =
        buffer == 0
            ? int64_t{groups} * code->sent * code->received * code->width * code->width
            : (shape.per_step ? steps : 1) * (shape.per_sequence ? sequences() : 1) * shape.size;
    return reals * size_of(code->dtype);
  }
};

}  // namespace haste::cpu
