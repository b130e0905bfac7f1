#pragma once

#include <nanobind/nanobind.h>

namespace haste::binding {

// Adds the CUDA back end's handlers, planner and compiler to jax_haste._native.
void bind_cuda(nanobind::module_& m);

}  // namespace haste::binding
