// Turns an XLA custom call into a checked Call.
//
// Attributes: cell and buffers (strings); backward, exact, relu and time_major (bool); hidden and
// groups (int64); zoneout and cell_zoneout (float64 rates of evaluation mode). The handlers also
// read `limits`, a string that is empty outside tests: see cpu::run and cuda::restrict_limits.
//
// `buffers` names the operands and then the results, separated by spaces. The names are those of
// the members of Buffers, with _h or _c after carry_in, carry_out and history.
//
// Every buffer starts with the same number of batch axes. Bit i of `groups` says that axis i has
// weights of its own. The layouts must put these axes in this order in memory:
//   step buffers, [*batch, T, F]: group axes, other axes, T, F; with time_major, T comes before the
//     last batch axis, which is then no group axis
//   sequence buffers, [*batch, F]: group axes, other axes, F
//   group buffers, [*batch, F] or [*batch, W, F]: other axes (of any size: the first copy is
//     read), group axes, the rest
//
// Of `vector_gradients`, only the sums over the last batch axis count, unless that is a group axis.
#pragma once

#include "core/problem.h"
#include "cpu/workers.h"
#include "xla/ffi/api/ffi.h"

namespace haste::binding {

namespace ffi = ::xla::ffi;

// The call's problem alone, which is quick: it checks little, and needs no buffer's address.
Problem decode_problem(ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes);

// Throws std::invalid_argument, having read no buffer, unless each has the right type and shape.
Call decode(ffi::RemainingArgs operands, ffi::RemainingRets results, ffi::Dictionary attributes);

template <class T>
T attribute(const ffi::Dictionary& attributes, const char* name) {
  auto value = attributes.get<T>(name);
  if (!value.has_value()) {
    throw std::invalid_argument(std::string("attribute '") + name + "' is missing or mistyped");
  }
  return *value;
}

inline cpu::Pool pool_of(ffi::ThreadPool& threads) {
  return {int(threads.num_threads()),
          [&](std::function<void()> task) { threads.Schedule(std::move(task)); }};
}

// Runs f, and returns what it throws as an error for XLA.
template <class F>
ffi::Error guarded(F&& f) {
  try {
    f();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_haste: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_haste: ") + error.what());
  }
}

}  // namespace haste::binding
