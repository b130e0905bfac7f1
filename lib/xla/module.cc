// jax_haste._native: the handlers, and what Python must know to call them.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "cells/registry.h"
#include "core/check.h"
#include "core/row.h"
#include "cpu/run.h"
#include "cuda/planner/plan.h"
#include "xla/handlers.h"
#ifdef HASTE_CUDA_ARCHITECTURES
#include "cuda/runtime/run.h"
#endif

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

  nb::class_<Problem>(m, "Problem")
      .def(
          "__init__",
          [](Problem* self, std::string_view cell, DType dtype, bool backward, bool exact,
             int64_t groups, int64_t batch, int64_t steps, int64_t hidden, bool per_sequence) {
            new (self) Problem{};
            self->cell = find_cell(cell), self->dtype = dtype;
            self->backward = backward, self->exact = exact, self->per_sequence = per_sequence;
            set_sizes(*self, groups, batch, steps, hidden);
          },
          "cell"_a, "dtype"_a, "backward"_a, "exact"_a, "groups"_a, "batch"_a, "steps"_a,
          "hidden"_a, "per_sequence"_a = false);
}

void bind_cpu(nb::module_& m) {
  m.attr("cpu_handler") = nb::capsule(reinterpret_cast<void*>(haste_cpu_handler));
  m.def("cpu_workspace_bytes", &cpu::workspace_bytes);
  m.def("instruction_sets", &cpu::instruction_sets);
  m.def("explain_cpu", &cpu::explain);
}

// The planner needs no CUDA, so it is there in every build.
void bind_cuda(nb::module_& m) {
  m.def("cuda_workspace_bytes", &cuda::workspace_bytes);
  m.def("plan_cuda", [](const Problem& problem, std::string_view limits) {
    const cuda::Plan plan = cuda::make_plan(problem, cuda::restrict_limits(cuda::kHopper, limits));
    nb::dict fields;
    cuda::for_each_field(plan, [&](const char* name, auto value) { fields[name] = value; });
    return fields;
  });
#ifdef HASTE_CUDA_ARCHITECTURES
  m.attr("CUDA_ARCHITECTURES") = HASTE_CUDA_ARCHITECTURES;
  m.attr("cuda_handler") = nb::capsule(reinterpret_cast<void*>(haste_cuda_handler));
  m.def("check_cuda", [](int device) { cuda::device_limits(device); });
  m.def("explain_cuda", [](const Problem& problem, int device, std::string_view limits) {
    const cuda::Limits allowed = cuda::restrict_limits(cuda::device_limits(device), limits);
    return cuda::describe(cuda::make_plan(problem, allowed));
  });
#else
  m.attr("CUDA_ARCHITECTURES") = "";
#endif
}

}  // namespace

NB_MODULE(_native, m) {
  m.attr("__version__") = HASTE_VERSION;
  bind_problem(m);
  bind_cpu(m);
  bind_cuda(m);
}
