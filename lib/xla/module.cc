// jax_haste._native: the handlers, and what Python must know to call them.
#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "cells/registry.h"
#include "core/check.h"
#include "core/row.h"
#include "cpu/run.h"
#include "xla/cuda_module.h"
#include "xla/generated.h"
#include "xla/handlers.h"

namespace nb = nanobind;
using namespace nb::literals;
using namespace haste;

namespace {

void bind_problem(nb::module_& m) {
  m.attr("WIDTH_MULTIPLE") = kWidthMultiple;
  m.attr("NARROW_CONTROL") = kNarrowControl;
  m.attr("MAX_NORMS") = kMaxNorms;
  m.attr("NORM_EPSILON") = kNormEpsilon;
  m.attr("PADDING") = int{kPadding};
  m.attr("RESET") = int{kReset};
  m.attr("KEEP_H") = int{kKeepH};
  m.attr("KEEP_C") = int{kKeepC};

  nb::enum_<DType>(m, "DType")
      .value("bfloat16", DType::kBFloat16)
      .value("float16", DType::kFloat16)
      .value("float32", DType::kFloat32)
      .value("float64", DType::kFloat64);

  nb::class_<CellInfo>(m, "CellInfo")
      .def_ro("gates", &CellInfo::gates)
      .def_ro("states", &CellInfo::states)
      .def_ro("vectors", &CellInfo::vectors)
      .def_ro("saved", &CellInfo::saved)
      .def_ro("norms", &CellInfo::norms)
      .def_ro("dense", &CellInfo::dense)
      .def_ro("splits_gradient", &CellInfo::splits_gradient);
  m.def("find_cell", &find_cell);

  // The options change a GPU's kernel, but not its plan or any workspace.
  nb::class_<Problem>(m, "Problem")
      .def(
          "__init__",
          [](Problem* self, std::string_view cell, DType dtype, bool backward, bool exact,
             int64_t groups, int64_t batch, int64_t steps, int64_t hidden, bool per_sequence,
             bool relu, bool narrow_vectors, bool saves, std::array<bool, kMaxStates> history,
             std::array<double, kMaxStates> zoneout, int control_width) {
            new (self) Problem{};
            self->cell = find_cell(cell), self->dtype = dtype;
            self->backward = backward, self->exact = exact, self->per_sequence = per_sequence;
            self->relu = relu, self->narrow_vectors = narrow_vectors;
            self->saves = saves || backward, self->control_width = control_width;
            for (int s = 0; s < kMaxStates; ++s)
              self->has_history[s] = history[s], self->set_zoneout(s, zoneout[s]);
            set_sizes(*self, groups, batch, steps, hidden);
          },
          "cell"_a, "dtype"_a, "backward"_a, "exact"_a, "groups"_a, "batch"_a, "steps"_a,
          "hidden"_a, "per_sequence"_a = false, nb::kw_only(), "relu"_a = false,
          "narrow_vectors"_a = false, "saves"_a = false, "history"_a = std::array{false, false},
          "zoneout"_a = std::array{0.0, 0.0}, "control_width"_a = 0);
}

void bind_cpu(nb::module_& m) {
  m.attr("cpu_handler") = nb::capsule(reinterpret_cast<void*>(haste_cpu_handler));
  m.def("cpu_workspace_bytes", nb::overload_cast<const Problem&>(&cpu::workspace_bytes));
  m.def("instruction_sets", &cpu::instruction_sets);
  m.def("explain_cpu", &cpu::explain);
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("__version__") = HASTE_VERSION;
  bind_problem(m);
  bind_cpu(m);
  binding::bind_cuda(m);
  binding::bind_generated_cpu(m);
  binding::bind_generated_cuda(m);
}
