// A stand-in for libcuda.so.1 that describes an H100 and runs nothing. With it, tests reach the
// CUDA back end's host code on a machine without a GPU. FAKE_ARCHITECTURE and FAKE_MPS change the
// device, and each load of a kernel is printed.
#include <cstdio>
#include <cstdlib>

#include "cuda/planner/limits.h"
#include "cuda/runtime/driver.h"
#include "xla/ffi/api/c_api.h"

using namespace haste::cuda;

namespace {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}

int value_of(DeviceAttribute attribute) {
  const int architecture = setting("FAKE_ARCHITECTURE", 90);
  switch (attribute) {
    case DeviceAttribute::kMultiprocessors:
      return kHopper.multiprocessors;
    case DeviceAttribute::kL2Bytes:
      return kHopper.l2_bytes;
    case DeviceAttribute::kMajor:
      return architecture / 10;
    case DeviceAttribute::kMinor:
      return architecture % 10;
    case DeviceAttribute::kCooperativeLaunch:
      return 1;
    case DeviceAttribute::kSharedBytesOptIn:
      return kHopper.shared_bytes;
    case DeviceAttribute::kClusterLaunch:
      return architecture >= 90;
    case DeviceAttribute::kMpsEnabled:
      return setting("FAKE_MPS", 0);
  }
  return 0;
}

}  // namespace

#define FAKE(name, parameters, result) \
  extern "C" int name parameters { return result; }

FAKE(cuInit, (unsigned), 0)
FAKE(cuDriverGetVersion, (int* version), (*version = 13000, 0))
FAKE(cuGetErrorString, (int, const char** text), (*text = "a fake error", 0))
FAKE(cuDeviceGetCount, (int* count), (*count = 1, 0))
FAKE(cuDeviceGet, (int* device, int ordinal), (*device = ordinal, ordinal != 0))
FAKE(cuDeviceGetAttribute, (int* value, DeviceAttribute which, int), (*value = value_of(which), 0))
FAKE(cuDevicePrimaryCtxRetain, (void**, int), 0)
FAKE(cuCtxGetCurrent, (void** context), (*context = nullptr, 0))
FAKE(cuCtxGetDevice, (int* device), *device = 0)
FAKE(cuCtxPushCurrent_v2, (void*), 0)
FAKE(cuCtxPopCurrent_v2, (void**), 0)
FAKE(cuLibraryLoadData, (void**, const char* image),
     std::puts(image[0] == 0x7f ? "cubin" : "PTX") < 0)
FAKE(cuLibraryGetKernel, (void**), 0)
FAKE(cuKernelGetFunction, (void**), 0)
FAKE(cuKernelSetAttribute, (), 0)
FAKE(cuOccupancyMaxActiveClusters, (int* count, void*, const LaunchConfig* config),
     (*count = kHopper.clusters[config->grid[0]], 0))
FAKE(cuLaunchKernelEx, (), 0)
FAKE(cuMemsetD8Async, (), 0)

// Asks a handler, as XLA does when it is registered, whether it may be part of a CUDA graph.
extern "C" int may_be_captured(XLA_FFI_Handler* handler) {
  XLA_FFI_Metadata metadata{};
  metadata.struct_size = XLA_FFI_Metadata_STRUCT_SIZE;
  XLA_FFI_Metadata_Extension question{
      {XLA_FFI_Metadata_Extension_STRUCT_SIZE, XLA_FFI_Extension_Metadata, nullptr}, &metadata};
  XLA_FFI_CallFrame frame{};
  frame.struct_size = XLA_FFI_CallFrame_STRUCT_SIZE,
  frame.extension_start = &question.extension_base;
  if (handler(&frame)) return -1;
  return bool(metadata.traits & XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE);
}
