#include "cpu/run.h"
#include "xla/decode.h"
#include "xla/handlers.h"

namespace haste::binding {
namespace {

ffi::Error run_on_cpu(ffi::ThreadPool threads, ffi::RemainingArgs operands,
                      ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded([&] {
    cpu::run(decode(operands, results, attributes), pool_of(threads),
             attribute<std::string_view>(attributes, "limits"));
  });
}

}  // namespace
}  // namespace haste::binding

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    haste_cpu_handler, haste::binding::run_on_cpu,
    xla::ffi::Ffi::Bind().Ctx<xla::ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
