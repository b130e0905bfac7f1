// The call's attributes are `name`, its sizes and `limits`. cuda/device/common/generated.cuh
// describes its buffers.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "core/check.h"
#include "cuda/planner/planner.h"
#include "xla/generated.h"

namespace haste::binding {
namespace {

struct Registered {
  std::string source;
  Variant variant;
};

std::mutex registering;
auto& registered = *new std::map<std::string, Registered, std::less<>>;

// `planes` counts those of each kind: sent, received, states, vectors, inputs and outputs.
void register_step(const std::string& name, const std::string& source, DType dtype, bool exact,
                   int hidden, const std::map<std::string, int>& planes) {
  const std::lock_guard lock(registering);
  const auto [entry, is_new] = registered.try_emplace(name, Registered{source, {}});
  if (!is_new) return;
  Variant& variant = entry->second.variant;
  CellInfo& cell = variant.cell;
  cell.name = "generated", cell.source = entry->second.source.c_str();
  cell.gates = std::max({planes.at("sent"), planes.at("received"), 1});
  cell.states = planes.at("states"), cell.vectors = planes.at("vectors");
  cell.inputs = planes.at("inputs"), cell.saved = planes.at("outputs");
  cell.dense = planes.at("sent") > 0;
  // The kernels multiply one plane to give several, or several to give one, as a backward pass
  // does.
  variant.backward = planes.at("sent") > 1;
  variant.dtype = dtype, variant.exact = exact, variant.saves = true, variant.hidden = hidden;
}

Problem problem_of(std::string_view name, int64_t groups, int64_t batch, int64_t steps) {
  const std::lock_guard lock(registering);
  const auto found = registered.find(name);
  if (found == registered.end()) throw std::invalid_argument(kNotRegistered);
  Problem problem{};
  static_cast<Variant&>(problem) = found->second.variant;
  set_sizes(problem, groups, batch, steps, problem.hidden);
  problem.inner = problem.batch;
  return problem;
}

}  // namespace

Problem generated_problem(const ffi::Dictionary& attributes) {
  const auto size = [&](const char* name) { return attribute<int64_t>(attributes, name); };
  return problem_of(attribute<std::string_view>(attributes, "name"), size("groups"), size("batch"),
                    size("steps"));
}

Call generated_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                    ffi::Dictionary attributes) {
  Call call{generated_problem(attributes), {}};
  const CellInfo& cell = call.cell;
  const size_t groups = call.groups, plane = call.width * size_of(call.dtype);
  const size_t real_plane = call.width * size_of(real_of(call.dtype));
  const size_t steps = call.sequences() * call.steps * plane;
  const size_t carry = call.sequences() * cell.states * real_plane;
  call.workspace_bytes = cuda::workspace_bytes(call);
  const std::vector<void*> buffers = checked_buffers(
      operands, results, 5,
      {groups * cell.dense * call.width * cell.gates * plane, groups * cell.vectors * real_plane,
       groups, steps * cell.inputs, carry, carry, steps * cell.saved, call.workspace_bytes});
  call.recurrent = buffers[0], call.vectors = buffers[1], call.reverse = buffers[2];
  call.projected = buffers[3], call.carry_in[0] = buffers[4], call.carry_out[0] = buffers[5];
  call.saved = buffers[6], call.workspace = buffers[7];
  return call;
}

void bind_generated_cuda(nanobind::module_& m) {
  m.def("register_cuda_step", &register_step);
  m.def("cuda_step_problem", &problem_of);
}

}  // namespace haste::binding
