// Finds out what a device can do.
#include <map>
#include <mutex>

#include "cuda/device/ptx/ptx.cuh"
#include "cuda/runtime/kernels.h"
#include "cuda/runtime/run.h"

namespace haste::cuda {
namespace {

// Never runs. Its attributes tell which of the compiled architectures the device would run.
constexpr int kThreadsPerChunk = kBlockThreads / kManyChunks;
__global__ __launch_bounds__((kIsHopper ? kManyChunks : kFewChunks) *
                             kThreadsPerChunk) void witness() {}

int attribute(cudaDeviceAttr which, int device) {
  int value;
  check(cudaDeviceGetAttribute(&value, which, device), "query the device");
  return value;
}

// A block with all the shared memory has a multiprocessor to itself, as the real kernels do.
int clusters_at_once(int size, const Limits& limits) {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(size), 1, 1};
  const cudaLaunchConfig_t launch{dim3(size), dim3(kWarp), size_t(limits.shared_bytes),
                                  nullptr,    &cluster,    1};
  int count = 0;
  if (cudaOccupancyMaxActiveClusters(&count, witness, &launch) == cudaSuccess) return count;
  cudaGetLastError();  // the device refuses this size
  return 0;
}

Limits measure(int device) {
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, witness), "load the kernels");
  if (!attribute(cudaDevAttrCooperativeLaunch, device)) {
    throw std::runtime_error("the device does not support cooperative launches");
  }
  Limits limits{};
  limits.multiprocessors = attribute(cudaDevAttrMultiProcessorCount, device);
  limits.shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  limits.l2_bytes = attribute(cudaDevAttrL2CacheSize, device);
  limits.register_chunks =
      compiled.ptxVersion < 80 ? 0 : compiled.maxThreadsPerBlock / kThreadsPerChunk;
  limits.shelves = limits.register_chunks == kManyChunks;
  const bool clusters = compiled.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch, device);
  limits.largest_cluster = clusters ? kMaxCluster : 1;
  allow_large_launches(reinterpret_cast<const void*>(witness), limits);
  for (int size = 2; size <= limits.largest_cluster; ++size) {
    limits.clusters[size] = clusters_at_once(size, limits);
  }
  return limits;
}

int current_device() {
  int device;
  check(cudaGetDevice(&device), "find a device");
  return device;
}

struct DeviceScope {
  const int before = current_device(), inside;
  explicit DeviceScope(int device) : inside(device) {
    if (inside != before) check(cudaSetDevice(inside), "select the device");
  }
  ~DeviceScope() {
    if (inside != before) cudaSetDevice(before);
  }
};

}  // namespace

void allow_large_launches(const void* kernel, const Limits& device) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             device.shared_bytes),
        "reserve shared memory");
  if (device.largest_cluster > 1) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "allow large clusters");
  }
}

const Limits& device_limits(int device) {
  static std::mutex mutex;
  static std::map<int, Limits> known;
  const std::lock_guard lock(mutex);
  if (!known.count(device)) {
    const DeviceScope scope(device);
    known.emplace(device, measure(device));
  }
  return known.at(device);
}

const Limits& current_limits() { return device_limits(current_device()); }

}  // namespace haste::cuda
