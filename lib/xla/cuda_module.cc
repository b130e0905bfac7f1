#include "xla/cuda_module.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "cuda/planner/cost.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/run.h"
#include "cuda/runtime/source.h"
#include "xla/handlers.h"

namespace haste::binding {
namespace {

namespace nb = nanobind;
using namespace cuda;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// The planner's choice for a problem on a described GPU, which need not be present. Tests, and the
// script that fits the cost model, work with this.
struct Choice {
  Problem problem;
  Limits limits;
  Schedule schedule;

  Choice(const Problem& problem, std::string_view settings)
      : problem(problem),
        limits(restrict_limits(kHopper, settings)),
        schedule(best_schedule(problem, limits)) {}

  Program program() const {
    return {kernel_source(problem, schedule.plan, limits), limits.architecture, bool(limits.hopper),
            false};
  }

  nb::dict fields() const {
    nb::dict all;
    all["family"] = kFamilyNames[int(schedule.plan.family)];
    for_each_field(schedule.plan, [&](const char* name, int value) { all[name] = value; });
    all["tasks"] = schedule.tasks, all["teams"] = schedule.teams;
    all["shared_bytes"] = schedule.shared_bytes, all["workspace_bytes"] = schedule.workspace_bytes;
    return all;
  }
};

// The cost model's microseconds for each choice, with other coefficients in coefficients.inc's
// order.
std::vector<double> estimate(const std::vector<const Choice*>& choices,
                             const std::vector<double>& numbers) {
  Coefficients coefficients;
  if (numbers.size() * sizeof(double) != sizeof(coefficients))
    throw std::invalid_argument("the cost model has another number of coefficients");
  std::memcpy(&coefficients, numbers.data(), sizeof(coefficients));
  std::vector<double> times;
  for (const Choice* choice : choices)
    times.push_back(
        estimate_microseconds(choice->problem, choice->limits, choice->schedule, coefficients));
  return times;
}

void bind_planner(nb::module_& m) {
  m.def("cuda_workspace_bytes", &workspace_bytes);
  m.def("estimate_cuda", &estimate);
  nb::class_<Choice>(m, "CudaChoice")
      .def(nb::init<const Problem&, std::string_view>())
      .def_prop_ro("fields", &Choice::fields)
      .def_prop_ro("source", [](const Choice& choice) { return choice.program().source; })
      .def("cubin", [](const Choice& choice) {
        const std::string& image = image_of(choice.program());
        return nb::bytes(image.data(), image.size());
      });
}

void bind_compiler(nb::module_& m) {
  m.def("set_nvrtc_files", &set_nvrtc_files);
  m.def("nvrtc_info",
        [] { return nb::make_tuple(nvrtc_info().major, nvrtc_info().minor, nvrtc_info().file); });
  m.attr("CACHE_BYTES") = disk_cache::kMostBytes;
  m.def("cache_info", [] {
    const disk_cache::Usage usage = disk_cache::usage();
    return nb::make_tuple(disk_cache::folder().string(), usage.entries, usage.bytes);
  });
}

void bind_devices(nb::module_& m) {
  nb::dict handlers;
  handlers["initialize"] = nb::capsule(reinterpret_cast<void*>(haste_cuda_initialize));
  handlers["execute"] = nb::capsule(reinterpret_cast<void*>(haste_cuda_execute));
  m.attr("cuda_handlers") = handlers;
  m.def("driver_version", [] {
    int version;
    check(driver().cuDriverGetVersion(&version), "read the driver's version");
    return version;
  });
  m.def("uses_mps", &uses_mps);
  m.def("check_cuda", [](int ordinal) { device_at(ordinal); }, WithoutGil());
  m.def("explain_cuda", [](const Problem& problem, int ordinal, std::string_view settings) {
    const Limits limits = restrict_limits(device_at(ordinal).limits, settings);
    return describe(problem, limits, best_schedule(problem, limits));
  });
  m.def("cuda_family", [](const Problem& problem, int ordinal, std::string_view settings) {
    const Limits limits = restrict_limits(device_at(ordinal).limits, settings);
    return kFamilyNames[int(best_schedule(problem, limits).plan.family)];
  });
  m.def(
      "compile_cuda",
      [](const Problem& problem, int ordinal, std::string_view settings) {
        const Device& device = device_at(ordinal);
        const Limits limits = restrict_limits(device.limits, settings);
        image_of(program_of(problem, best_schedule(problem, limits).plan, device, limits));
      },
      WithoutGil());
}

}  // namespace

void bind_cuda(nb::module_& m) {
  bind_planner(m);
  bind_compiler(m);
  bind_devices(m);
}

}  // namespace haste::binding
