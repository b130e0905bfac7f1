// What a back end is asked to do: one pass of one recurrence over a batch of sequences.
#pragma once

#include "core/portable.h"
#include "haste/dtype.h"

namespace haste {

constexpr int size_of(DType dtype) {
  return dtype == DType::kFloat64 ? 8 : dtype == DType::kFloat32 ? 4 : 2;
}

// The type of state and sums.
constexpr DType real_of(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

// Calls f(T{}) with a back end's C++ type for the dtype.
template <class BFloat16, class Float16, class F>
void with_dtype(DType dtype, F&& f) {
  if (dtype == DType::kBFloat16) f(BFloat16{});
  if (dtype == DType::kFloat16) f(Float16{});
  if (dtype == DType::kFloat32) f(float{});
  if (dtype == DType::kFloat64) f(double{});
}

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

constexpr int kWidthMultiple = 8;  // rows in memory are padded to this many units
constexpr int kMaxHidden = 1 << 20;
constexpr int64_t kMaxSteps = 1 << 30;
constexpr int64_t kMaxSequences = 1 << 30;
constexpr int64_t kMaxPositions = 0xffffffff;  // sequences times steps
constexpr int kMaxStates = 2;
constexpr int kMaxNorms = 2;

// The bits of a control byte. The first two are the same for all units of a step.
enum ControlBit : uint8_t {
  kPadding = 1,  // hold the state and output zeros
  kReset = 2,    // zero the state before this step, in the order that steps are taken
  kKeepH = 4,    // zoneout: this unit of h keeps its value
  kKeepC = 8,    // the same for c
};
constexpr int kNarrowControl = 4;  // equal bytes per step, when no unit has bits of its own

// A cell's constants as values. cells/cell.h gives their meanings.
struct CellInfo {
  const char* name;
  const char* source;
  int gates, states, vectors, saved, norms;
  int inputs;  // the planes that a generated step reads (see generated.cuh), or 0 for a built-in
               // cell
  bool dense, splits_gradient, reads_previous;
};

template <class Cell>
constexpr CellInfo info_of() {
  return {Cell::kName,    Cell::kSource,         Cell::kGates,        Cell::kStates,
          Cell::kVectors, Cell::kSaved,          Cell::kNorms,        Cell::kInputs,
          Cell::kDense,   Cell::kSplitsGradient, Cell::kReadsPrevious};
}

// A number in both precisions, because converting it inside a GPU's loop is slow.
struct Rate {
  float single;
  double full;
  constexpr Rate(double value = 0) : single(float(value)), full(value) {}
};

// The part of a problem that a GPU kernel is compiled for.
struct Variant {
  CellInfo cell;
  DType dtype;
  bool backward;
  bool exact;  // float32 in true float32, not to TF32's accuracy
  bool relu;   // for cells with a choice of activation
  // Whether each sequence must get its own gradient of the vectors. Otherwise only their sum over a
  // group is used, and a back end may add one sequence's to another's.
  bool per_sequence;
  // Whether the vectors have the layer's dtype, and not real_of(dtype). A 16-bit bias that needs no
  // arithmetic comes as it is, which saves the launch that would convert it.
  bool narrow_vectors;
  bool saves;                    // whether the call has the buffers from `saved` to `scales`
  bool has_history[kMaxStates];  // whether it has that state's `history` buffer
  bool has_zoneout[kMaxStates];  // whether that state's rate in Problem::zoneout applies
  int hidden, width;             // H, and H rounded up to kWidthMultiple
  int control_width;             // 0, kNarrowControl or width

  constexpr DType vector_dtype() const { return narrow_vectors ? dtype : real_of(dtype); }

  // The recurrent product of a step maps sent_planes() rows of width to received_planes().
  constexpr int sent_planes() const { return backward ? cell.gates : 1; }
  constexpr int received_planes() const { return backward ? 1 : cell.gates; }

  // The planes that a step reads from memory: see Pass::input().
  constexpr int input_planes() const {
    if (cell.inputs) return cell.inputs;
    return backward ? cell.saved + 1 + cell.reads_previous : cell.gates;
  }
};

// The sizes and options of a pass. Each of `groups` sets of weights serves `batch` sequences.
struct Problem : Variant {
  int groups, batch, steps;
  int inner;                 // sequences between one step and the next in memory: 1 if batch-major
  Rate zoneout[kMaxStates];  // in evaluation: state = rate * old + (1 - rate) * new

  constexpr void set_zoneout(int state, double rate) {
    zoneout[state] = rate, has_zoneout[state] = rate != 0;
  }

  template <class Real>
  HASTE_INLINE Real blend(int state) const {
    if (!has_zoneout[state]) return 0;
    return std::is_same_v<Real, float> ? Real(zoneout[state].single) : Real(zoneout[state].full);
  }

  HASTE_INLINE int64_t sequences() const { return int64_t{groups} * batch; }
};

// The memory of a pass, all 16-byte aligned. With W = width and G gates, the leading axes are
//   step:     [groups, batch / inner, steps, inner]
//   sequence: [groups, batch]
//   group:    [groups]
// Elements have the problem's dtype, or real_of(dtype) where marked. Inputs are zero in units from
// `hidden` on. A null optional input reads as zeros and a null optional output is not written.
struct Buffers {
  void* recurrent;  // group [W, G, W]: R; null unless the cell is dense
  void* vectors;    // group [vectors, W], vector_dtype(): biases and other per-unit parameters
  void* reverse;    // group [1], bytes, optional: not zero to take steps from the last to the first
  void* control;    // step [control_width], bytes, optional: see ControlBit

  // Forward reads the first and writes the second. Backward writes and reads their gradients.
  void* projected;  // step [G, W]: xW
  void* output;     // step [W]: y

  // One entry per state, h first. All are real.
  void* carry_in[kMaxStates];   // sequence [W], optional: initial state, or the final's gradient
  void* carry_out[kMaxStates];  // sequence [W]: final state, or the initial's gradient
  void* history[kMaxStates];    // step [W], optional: state after each step, or its gradient

  // Forward writes these for backward, or none of them.
  void* saved;     // step [saved, W]
  void* previous;  // step [W]: the h that each step started from, zero on padding
  void* scales;    // step [kMaxNorms], real: 1 / deviation; null unless the cell has norms

  // Backward writes these. The gradient of R is previous^T * product_gradient.
  void* product_gradient;  // step [G, W]; null, as it equals xW's, unless the cell splits them
  void* vector_gradients;  // sequence [vectors, W], real

  void* workspace;
  size_t workspace_bytes;
};

struct Call : Problem, Buffers {};

}  // namespace haste
