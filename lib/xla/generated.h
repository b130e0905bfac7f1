// The custom call for generated steps, and what Python needs to compile and load them.
#pragma once

#include <nanobind/nanobind.h>

namespace haste::binding {

void bind_generated(nanobind::module_& m);

}  // namespace haste::binding
