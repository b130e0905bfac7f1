// What surrounds the code of a generated step. jax_haste/_compiler/cpu_source.py writes the rest: a
// struct with the sizes below, and the functions load_states, before, after and save_states.
#pragma once

#include "cpu/generated.h"
#include "cpu/generated_maths.h"

namespace haste::cpu::HASTE_ISA {

// Where one sequence has its values at one step.
template <class Code>
struct Row {
  GeneratedRow row;
  int index;  // in the order that steps are taken

  HASTE_INLINE Real* received(int plane) const { return at(row.received, plane); }
  HASTE_INLINE Real* sent(int plane) const { return at(row.sent, plane); }
  HASTE_INLINE Real* carried(int plane) const { return at(row.carried, plane); }

  HASTE_INLINE Real* buffer(int number) const {
    const GeneratedCall& call = *row.call;
    const GeneratedBuffer shape = Code::kShapes[number];
    const int64_t time = !shape.per_step ? 0 : call.reverse ? call.steps - 1 - index : index;
    const int64_t position = shape.per_sequence ? time * call.sequences() + row.sequence : time;
    return static_cast<Real*>(call.buffers[number]) + position * shape.size;
  }

 private:
  static HASTE_INLINE Real* at(void* planes, int plane) {
    return static_cast<Real*>(planes) + plane * Code::kWidth;
  }
};

template <class Code>
constexpr GeneratedStep kStep = {sizeof(Real) == 8 ? DType::kFloat64 : DType::kFloat32,
                                 Code::kWidth,
                                 Code::kSent,
                                 Code::kReceived,
                                 Code::kCarried,
                                 Code::kOperands,
                                 std::extent_v<decltype(Code::kShapes)>,
                                 Code::kShapes,
                                 [](const GeneratedRow& row) {
                                   // No step writes the padding, which the product multiplies by
                                   // zeros.
                                   std::memset(row.sent, 0,
                                               Code::kSent * Code::kWidth * sizeof(Real));
                                   Code::load_states({row, 0});
                                   Code::before({row, 0});
                                 },
                                 [](const GeneratedRow& row, int index) {
                                   Code::after({row, index});
                                   if (index + 1 < row.call->steps) Code::before({row, index + 1});
                                 },
                                 [](const GeneratedRow& row) { Code::save_states({row, 0}); }};

#define HASTE_EXPORT_STEP(Code)                                                                   \
  extern "C" __attribute__((visibility("default"))) const GeneratedStep* haste_generated_step() { \
    return &kStep<Code>;                                                                          \
  }

}  // namespace haste::cpu::HASTE_ISA
