// The part of CUDA's driver API that the kernels need, declared here so that the build needs no
// toolkit. The names, layouts and numbers are those of cuda.h in CUDA 12 and 13.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/runtime/shared_library.h"

struct CUstream_st;

namespace haste::cuda {

using Stream = CUstream_st*;  // the same type as CUstream and cudaStream_t

struct LaunchAttribute {
  enum Id { kCooperative = 2, kClusterDimension = 4 } id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

enum class DeviceAttribute {
  kMultiprocessors = 16,
  kL2Bytes = 38,
  kMajor = 75,
  kMinor = 76,
  kCooperativeLaunch = 95,
  kSharedBytesOptIn = 97,
  kClusterLaunch = 120,
  kMpsEnabled = 133,
};

enum class KernelAttribute { kMaxDynamicSharedBytes = 8, kNonPortableClusterSize = 14 };

// Each function returns a CUresult for check(). A device is an int, and other handles are void*.
struct Driver {
  SharedLibrary library{"libcuda.so.1"};

  int (*cuInit)(unsigned) = library["cuInit"];
  int (*cuDriverGetVersion)(int*) = library["cuDriverGetVersion"];
  int (*cuGetErrorString)(int, const char**) = library["cuGetErrorString"];
  int (*cuDeviceGetCount)(int*) = library["cuDeviceGetCount"];
  int (*cuDeviceGet)(int*, int) = library["cuDeviceGet"];
  int (*cuDeviceGetAttribute)(int*, DeviceAttribute, int) = library["cuDeviceGetAttribute"];

  int (*cuDevicePrimaryCtxRetain)(void**, int) = library["cuDevicePrimaryCtxRetain"];
  int (*cuCtxGetCurrent)(void**) = library["cuCtxGetCurrent"];
  int (*cuCtxGetDevice)(int*) = library["cuCtxGetDevice"];
  int (*cuCtxPushCurrent)(void*) = library["cuCtxPushCurrent_v2"];
  int (*cuCtxPopCurrent)(void**) = library["cuCtxPopCurrent_v2"];

  int (*cuLibraryLoadData)(void**, const void*, void*, void**, unsigned, void*, void**,
                           unsigned) = library["cuLibraryLoadData"];
  int (*cuLibraryGetKernel)(void**, void*, const char*) = library["cuLibraryGetKernel"];
  int (*cuKernelGetFunction)(void**, void*) = library["cuKernelGetFunction"];
  int (*cuKernelSetAttribute)(KernelAttribute, int, void*, int) = library["cuKernelSetAttribute"];
  int (*cuOccupancyMaxActiveClusters)(int*, void*, const LaunchConfig*) =
      library["cuOccupancyMaxActiveClusters"];

  int (*cuLaunchKernelEx)(const LaunchConfig*, void*, const void* const*,
                          void**) = library["cuLaunchKernelEx"];
  int (*cuMemsetD8Async)(void*, uint8_t, size_t, Stream) = library["cuMemsetD8Async"];
};

// Opens and initialises the driver at the first call. Throws if there is none for CUDA 12 or later.
const Driver& driver();

// Throws "CUDA could not <action>" with the driver's reason, unless the status is success.
void check(int status, const char* action);

// Makes a context of the device current while it lives: the thread's own if that is the device's,
// and otherwise the primary one, which XLA and CUDA's runtime API use too.
class ContextScope {
 public:
  explicit ContextScope(int device);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace haste::cuda
