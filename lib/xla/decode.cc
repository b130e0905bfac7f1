#include "xla/decode.h"

#include <algorithm>
#include <string>
#include <vector>

#include "cells/registry.h"
#include "core/check.h"

namespace haste::binding {
namespace {

enum class Axes { kStep, kSequence, kGroup };
enum class Role { kOperand, kResult };

[[noreturn]] void refuse(std::string_view name, const std::string& complaint) {
  throw std::invalid_argument("buffer '" + std::string(name) + "' " + complaint);
}

template <class Dimensions>
std::string text_of(const Dimensions& dimensions) {
  std::string text;
  for (int64_t size : dimensions) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

// The buffers of a call by name. Each must be taken exactly once.
class NamedBuffers {
 public:
  NamedBuffers(std::string_view names, ffi::RemainingArgs operands, ffi::RemainingRets results) {
    const auto add = [&](Role role, ffi::AnyBuffer buffer) {
      if (names.empty()) throw std::invalid_argument("'buffers' has too few names");
      const size_t end = std::min(names.find(' '), names.size());
      entries_.push_back({names.substr(0, end), role, buffer, false});
      names.remove_prefix(std::min(end + 1, names.size()));
    };
    entries_.reserve(operands.size() + results.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      add(Role::kOperand, checked(operands.get<ffi::AnyBuffer>(i)));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      add(Role::kResult, *checked(results.get<ffi::AnyBuffer>(i)));
    }
    if (!names.empty()) throw std::invalid_argument("'buffers' has too many names");
  }

  bool has(std::string_view name) { return find(name) != entries_.end(); }

  const ffi::AnyBuffer& take(std::string_view name, Role role) {
    const auto entry = find(name);
    if (entry == entries_.end()) refuse(name, "is missing");
    if (entry->role != role) {
      refuse(name, role == Role::kOperand ? "must be an operand" : "must be a result");
    }
    if (reinterpret_cast<uintptr_t>(entry->buffer.untyped_data()) % 16 != 0) {
      refuse(name, "is not aligned to 16 bytes");
    }
    entry->taken = true;
    return entry->buffer;
  }

  void expect_all_taken() const {
    for (const Entry& entry : entries_) {
      if (!entry.taken) refuse(entry.name, "has no use in this call");
    }
  }

 private:
  struct Entry {
    std::string_view name;
    Role role;
    ffi::AnyBuffer buffer;
    bool taken;
  };

  template <class T>
  static T checked(ffi::ErrorOr<T> value) {
    if (!value.has_value()) throw std::invalid_argument(value.error().message());
    return *value;
  }

  std::vector<Entry>::iterator find(std::string_view name) {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const Entry& entry) { return entry.name == name; });
  }

  std::vector<Entry> entries_;
};

constexpr ffi::DataType kTypes[] = {ffi::BF16, ffi::F16, ffi::F32, ffi::F64};  // in DType's order

// Takes buffers and checks their shapes against the batch axes of xW.
struct Binder {
  NamedBuffers& buffers;
  ffi::Span<const int64_t> batch;
  int64_t group_axes, steps;

  void* operator()(std::string_view name, Role role, ffi::DataType type, Axes axes,
                   std::initializer_list<int64_t> features) const {
    const ffi::AnyBuffer& buffer = buffers.take(name, role);
    if (buffer.element_type() != type) refuse(name, "has the wrong dtype");
    const auto actual = buffer.dimensions();
    std::vector<int64_t> expected(batch.begin(), batch.end());
    if (axes == Axes::kStep) expected.push_back(steps);
    expected.insert(expected.end(), features);
    for (size_t i = 0; axes == Axes::kGroup && i < std::min(batch.size(), actual.size()); ++i) {
      if (!(group_axes >> i & 1)) expected[i] = std::max<int64_t>(actual[i], batch[i] > 0);
    }
    if (!std::equal(actual.begin(), actual.end(), expected.begin(), expected.end())) {
      refuse(name, "has shape " + text_of(actual) + ", not " + text_of(expected));
    }
    return buffer.untyped_data();
  }
};

void bind_buffers(Call& call, const Binder& bind) {
  NamedBuffers& buffers = bind.buffers;
  const CellInfo& cell = call.cell;
  const int64_t width = call.width, gates = cell.gates * width, vectors = cell.vectors * width;
  const auto type = kTypes[int(call.dtype)], real = kTypes[int(real_of(call.dtype))];
  const Role in = Role::kOperand, out = Role::kResult;
  const Role forward_in = call.backward ? out : in, forward_out = call.backward ? in : out;

  call.projected = bind("projected", forward_in, type, Axes::kStep, {gates});
  call.output = bind("output", forward_out, type, Axes::kStep, {width});
  call.vectors = bind("vectors", in, kTypes[int(call.vector_dtype())], Axes::kGroup, {vectors});
  if (cell.dense) call.recurrent = bind("recurrent", in, type, Axes::kGroup, {width, gates});
  if (buffers.has("reverse")) call.reverse = bind("reverse", in, ffi::U8, Axes::kGroup, {1});
  if (call.control_width) {
    call.control = bind("control", in, ffi::U8, Axes::kStep, {call.control_width});
  }
  for (int s = 0; s < cell.states; ++s) {
    const std::string suffix = s == 0 ? "_h" : "_c";
    call.carry_out[s] = bind("carry_out" + suffix, out, real, Axes::kSequence, {width});
    if (buffers.has("carry_in" + suffix)) {
      call.carry_in[s] = bind("carry_in" + suffix, in, real, Axes::kSequence, {width});
    }
    if (call.has_history[s]) {
      call.history[s] = bind("history" + suffix, forward_out, real, Axes::kStep, {width});
    }
  }
  if (call.saves) {
    call.saved = bind("saved", forward_out, type, Axes::kStep, {cell.saved * width});
    call.previous = bind("previous", forward_out, type, Axes::kStep, {width});
    if (cell.norms) call.scales = bind("scales", forward_out, real, Axes::kStep, {kMaxNorms});
  }
  if (call.backward) {
    call.vector_gradients = bind("vector_gradients", out, real, Axes::kSequence, {vectors});
    if (cell.splits_gradient) {
      call.product_gradient = bind("product_gradient", out, type, Axes::kStep, {gates});
    }
  }
  const ffi::AnyBuffer& workspace = buffers.take("workspace", out);
  call.workspace = workspace.untyped_data(), call.workspace_bytes = workspace.size_bytes();
  buffers.expect_all_taken();
}

// Reads the options that the presence, type or size of a buffer gives.
void find_options(Problem& problem, NamedBuffers& buffers) {
  const ffi::DataType real = kTypes[int(real_of(problem.dtype))];
  problem.narrow_vectors = buffers.take("vectors", Role::kOperand).element_type() != real;
  problem.saves = problem.backward || buffers.has("saved");
  // Forward writes every state's history or none. Backward reads those that have gradients.
  problem.has_history[0] = buffers.has("history_h");
  problem.has_history[1] = problem.cell.states > 1 &&
                           (problem.backward ? buffers.has("history_c") : problem.has_history[0]);
  if (buffers.has("control")) {
    const auto shape = buffers.take("control", Role::kOperand).dimensions();
    const bool narrow = shape.size() > 0 && shape.back() == kNarrowControl;
    problem.control_width = narrow ? kNarrowControl : problem.width;
  }
}

// Fills in the problem, and returns what binds its buffers.
Binder read_problem(Problem& problem, NamedBuffers& buffers, const ffi::Dictionary& attributes) {
  problem.cell = find_cell(attribute<std::string_view>(attributes, "cell"));
  problem.backward = attribute<bool>(attributes, "backward");
  problem.exact = attribute<bool>(attributes, "exact");
  problem.relu = attribute<bool>(attributes, "relu");
  problem.set_zoneout(0, attribute<double>(attributes, "zoneout"));
  problem.set_zoneout(1, attribute<double>(attributes, "cell_zoneout"));

  const auto& projected =
      buffers.take("projected", problem.backward ? Role::kResult : Role::kOperand);
  const auto* type = std::find(std::begin(kTypes), std::end(kTypes), projected.element_type());
  if (type == std::end(kTypes)) refuse("projected", "must have a floating-point dtype");
  problem.dtype = DType(type - kTypes);

  const auto shape = projected.dimensions();
  const int rank = in_range("the number of batch axes", int64_t(shape.size()) - 2, 1, 62);
  const bool time_major = attribute<bool>(attributes, "time_major");
  const int64_t group_axes = attribute<int64_t>(attributes, "groups");
  if (group_axes < 0 || group_axes >> (rank - time_major) != 0) {
    throw std::invalid_argument("'groups' names an axis that cannot have weights of its own");
  }
  int64_t groups = 1, batch = 1;
  for (int i = 0; i < rank; ++i) (group_axes >> i & 1 ? groups : batch) *= shape[i];
  set_sizes(problem, groups, batch, shape[rank], attribute<int64_t>(attributes, "hidden"));
  problem.per_sequence = batch != shape[rank - 1] || group_axes >> (rank - 1);
  problem.inner = time_major ? int(shape[rank - 1]) : 1;
  find_options(problem, buffers);
  return {buffers, shape.first(rank), group_axes, problem.steps};
}

}  // namespace

Problem decode_problem(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  Problem problem{};
  NamedBuffers buffers(attribute<std::string_view>(attributes, "buffers"), operands, results);
  read_problem(problem, buffers, attributes);
  return problem;
}

Call decode(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes) {
  Call call{};
  NamedBuffers buffers(attribute<std::string_view>(attributes, "buffers"), operands, results);
  bind_buffers(call, read_problem(call, buffers, attributes));
  return call;
}

}  // namespace haste::binding
