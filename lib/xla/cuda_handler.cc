// XLA initialises every call of a program before it executes any, and outside graph capture.
// Kernels are loaded then, because loading is not allowed during capture, and may wait for the
// whole GPU, which could deadlock with a collective that has already started on another.
#include "cuda/runtime/run.h"
#include "xla/decode.h"
#include "xla/generated.h"
#include "xla/handlers.h"

namespace haste::binding {
namespace {

const cuda::LoadedPass& pass_for(const Problem& problem, int device,
                                 const ffi::Dictionary& attributes) {
  return cuda::load_pass(problem, device, attribute<std::string_view>(attributes, "limits"));
}

ffi::Error initialize(int32_t device, ffi::RemainingArgs operands, ffi::RemainingRets results,
                      ffi::Dictionary attributes) {
  return guarded([&] {
    const Problem problem = is_generated(attributes)
                                ? generated_problem(attributes)
                                : decode_problem(operands, results, attributes);
    if (problem.sequences() > 0) pass_for(problem, device, attributes);
  });
}

ffi::Error execute(int32_t device, cuda::Stream stream, ffi::RemainingArgs operands,
                   ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded([&] {
    const Call call =
        (is_generated(attributes) ? generated_call : decode)(operands, results, attributes);
    if (call.sequences() > 0) pass_for(call, device, attributes).run(call, stream);
  });
}

// XLA puts calls with this trait into CUDA graphs, conditional ones included. Under MPS, CUDA does
// not allow a cooperative launch in a conditional graph, and the trait cannot tell the kinds apart.
auto* bind_execute() {
  auto binding = ffi::Ffi::Bind()
                     .Ctx<ffi::DeviceOrdinal>()
                     .Ctx<ffi::PlatformStream<cuda::Stream>>()
                     .RemainingArgs()
                     .RemainingRets()
                     .Attrs();
  if (cuda::uses_mps()) return std::move(binding).To(execute).release();
  return std::move(binding).To(execute, {ffi::Traits::kCmdBufferCompatible}).release();
}

}  // namespace
}  // namespace haste::binding

XLA_FFI_DEFINE_HANDLER_SYMBOL(haste_cuda_initialize, haste::binding::initialize,
                              xla::ffi::Ffi::BindInitialize()
                                  .Ctx<xla::ffi::DeviceOrdinal>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs());

// XLA first calls this to ask for the traits, once JAX has started its CUDA plugin.
extern "C" XLA_FFI_Error* haste_cuda_execute(XLA_FFI_CallFrame* frame) {
  static auto* const handler = haste::binding::bind_execute();
  return handler->Call(frame);
}
