// The source of one kernel: a cell, a few constants, and an include of its family's code.
#pragma once

#include <string>

#include "cuda/planner/plan.h"

namespace haste::cuda {

constexpr const char* kKernelName = "haste_recurrence";

// Calls f(name, value) for every field but the cell.
template <class F>
void for_each_field(const Variant& variant, F&& f) {
  f("dtype", int(variant.dtype)), f("backward", variant.backward), f("exact", variant.exact);
  f("relu", variant.relu), f("per_sequence", variant.per_sequence);
  f("narrow_vectors", variant.narrow_vectors), f("saves", variant.saves);
  f("has_history[0]", variant.has_history[0]), f("has_history[1]", variant.has_history[1]);
  f("has_zoneout[0]", variant.has_zoneout[0]), f("has_zoneout[1]", variant.has_zoneout[1]);
  f("hidden", variant.hidden), f("width", variant.width), f("control_width", variant.control_width);
}

std::string kernel_source(Variant variant, const Plan& plan, const Card& card);

}  // namespace haste::cuda
