// The custom call for the steps that jax_haste generates. Python registers each under a name, which
// the call has as an attribute. So a compiled program holds no source, and cannot leave its
// process.
#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "xla/decode.h"

namespace haste::binding {

constexpr const char* kNotRegistered =
    "this program has a fused loop that another process compiled. Compile it again here, or export "
    "it with implementation=\"xla\"";

// The addresses of the operands and then the results. Throws unless they have these sizes.
inline std::vector<void*> checked_buffers(ffi::RemainingArgs operands, ffi::RemainingRets results,
                                          size_t operand_count, const std::vector<size_t>& bytes) {
  if (operands.size() != operand_count || operands.size() + results.size() != bytes.size())
    throw std::invalid_argument("the call has the wrong number of buffers for its step");
  std::vector<void*> addresses;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const ffi::AnyBuffer buffer = i < operand_count
                                      ? *operands.get<ffi::AnyBuffer>(i)
                                      : **results.get<ffi::AnyBuffer>(i - operand_count);
    if (buffer.size_bytes() != bytes[i])
      throw std::invalid_argument("buffer " + std::to_string(i) + " has the wrong size");
    addresses.push_back(buffer.untyped_data());
  }
  return addresses;
}

// On a GPU, generated steps share the built-in cells' handlers. These are their forms of
// decode.h's.
inline bool is_generated(const ffi::Dictionary& attributes) { return attributes.contains("name"); }
Problem generated_problem(const ffi::Dictionary& attributes);
Call generated_call(ffi::RemainingArgs operands, ffi::RemainingRets results,
                    ffi::Dictionary attributes);

void bind_generated_cpu(nanobind::module_& m);
void bind_generated_cuda(nanobind::module_& m);

}  // namespace haste::binding
