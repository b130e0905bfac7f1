#include "cuda/runtime/run.h"
#include "xla/decode.h"
#include "xla/handlers.h"

namespace haste::binding {
namespace {

ffi::Error run_on_cuda(cudaStream_t stream, ffi::RemainingArgs operands, ffi::RemainingRets results,
                       ffi::Dictionary attributes) {
  return guarded([&] {
    const Call call = decode(operands, results, attributes);
    const auto limits = attribute<std::string_view>(attributes, "limits");
    cuda::run(call, cuda::make_plan(call, cuda::restrict_limits(cuda::current_limits(), limits)),
              stream);
  });
}

}  // namespace
}  // namespace haste::binding

XLA_FFI_DEFINE_HANDLER_SYMBOL(haste_cuda_handler, haste::binding::run_on_cuda,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::PlatformStream<cudaStream_t>>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attrs(),
                              {xla::ffi::Traits::kCmdBufferCompatible});
