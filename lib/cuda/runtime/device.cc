#include "cuda/runtime/device.h"

#include <algorithm>

#include "cuda/runtime/kernel.h"
#include "cuda/runtime/memo.h"

namespace haste::cuda {
namespace {

constexpr int kOldestArchitecture = 75;

int handle_of(int ordinal) {
  int handle;
  check(driver().cuDeviceGet(&handle, ordinal), "find the device");
  return handle;
}

// Only a kernel can be asked how many of its clusters fit. A block with all the shared memory has a
// multiprocessor to itself, as those of the real kernels do.
void count_clusters(Device& device) {
  Limits& limits = device.limits;
  const Program program = device.program("extern \"C\" __global__ void empty() {}", limits);
  const Kernel empty(program, "empty", device.handle, limits.shared_bytes, true);
  for (unsigned size = 2; size <= kMaxCluster; ++size)
    limits.clusters[size] =
        empty.clusters_at_once({size, kWarp, unsigned(limits.shared_bytes), size});
}

Device measure(int ordinal) {
  Device device{handle_of(ordinal), {}};
  const auto attribute = [&](DeviceAttribute which) {
    int value;
    check(driver().cuDeviceGetAttribute(&value, which, device.handle), "query the device");
    return value;
  };
  Limits& limits = device.limits;
  limits.architecture =
      10 * attribute(DeviceAttribute::kMajor) + attribute(DeviceAttribute::kMinor);
  if (limits.architecture < kOldestArchitecture)
    throw std::runtime_error("the kernels need compute capability 7.5 or later");
  if (!attribute(DeviceAttribute::kCooperativeLaunch))
    throw std::runtime_error("the device does not support cooperative launches");
  nvrtc_info();  // This throws if there is no NVRTC.
  limits.hopper = limits.architecture == 90;
  limits.shared_bytes = attribute(DeviceAttribute::kSharedBytesOptIn);
  limits.multiprocessors = attribute(DeviceAttribute::kMultiprocessors);
  limits.l2_bytes = attribute(DeviceAttribute::kL2Bytes);
  if (attribute(DeviceAttribute::kClusterLaunch)) count_clusters(device);
  return device;
}

}  // namespace

// A card that is newer than NVRTC gets PTX for the newest architecture that NVRTC knows.
Program Device::program(std::string source, const Card& card) const {
  if (card.architecture < kOldestArchitecture || card.architecture > limits.architecture)
    throw std::invalid_argument("this GPU cannot run the code of that architecture");
  const std::vector<int>& known = nvrtc_info().architectures;
  const int target = std::upper_bound(known.begin(), known.end(), card.architecture)[-1];
  return {std::move(source), target, bool(card.hopper), target != limits.architecture};
}

const Device& device_at(int ordinal) {
  static auto& devices = *new Memo<int, Device>;
  return devices.get(ordinal, [&] { return measure(ordinal); });
}

bool uses_mps() try {
  int count;
  check(driver().cuDeviceGetCount(&count), "count the devices");
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    // Drivers before CUDA 12.3 refuse this attribute, and have no conditional graphs either.
    int enabled = 0;
    driver().cuDeviceGetAttribute(&enabled, DeviceAttribute::kMpsEnabled, handle_of(ordinal));
    if (enabled) return true;
  }
  return false;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace haste::cuda
