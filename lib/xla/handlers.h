// The custom calls. Each runs either pass of any cell; decode.h describes their arguments.
#pragma once

#include "xla/ffi/api/ffi.h"

XLA_FFI_DECLARE_HANDLER_SYMBOL(haste_cpu_handler);
XLA_FFI_DECLARE_HANDLER_SYMBOL(haste_cuda_initialize);
XLA_FFI_DECLARE_HANDLER_SYMBOL(haste_cuda_execute);
