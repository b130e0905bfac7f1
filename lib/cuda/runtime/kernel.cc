#include "cuda/runtime/kernel.h"

#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/memo.h"

namespace haste::cuda {
namespace {

// One library serves all devices.
void* library_of(const Program& program) {
  static auto& libraries = *new Memo<const std::string*, void*>;
  const std::string& image = image_of(program);
  return libraries.get(&image, [&] {
    void* library;
    check(driver().cuLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr,
                                     0),
          "load a kernel");
    return library;
  });
}

// Calls f(const LaunchConfig*), and returns its result.
template <class F>
int with_config(const LaunchShape& shape, Stream stream, F f) {
  const LaunchAttribute attributes[] = {
      {LaunchAttribute::kCooperative, {shape.cooperative}},
      {LaunchAttribute::kClusterDimension, {shape.cluster, 1, 1}}};
  const LaunchConfig config{{shape.blocks, 1, 1}, {shape.threads, 1, 1},
                            shape.shared_bytes,   stream,
                            attributes,           1u + (shape.cluster > 1)};
  return f(&config);
}

}  // namespace

const std::string& image_of(const Program& program) {
  static auto& images = *new Memo<std::string, std::string>;
  const std::string key = fingerprint(program);
  return images.get(key, [&] {
    if (std::optional<std::string> stored = disk_cache::read(key)) return *stored;
    const std::string image = compile(program);
    disk_cache::write(key, image);
    return image;
  });
}

Kernel::Kernel(const Program& program, const char* name, int device, int shared_bytes,
               bool clusters)
    : device_(device) {
  const ContextScope scope(device);
  check(driver().cuLibraryGetKernel(&handle_, library_of(program), name), "find a kernel");
  const auto set = [&](KernelAttribute attribute, int value) {
    check(driver().cuKernelSetAttribute(attribute, value, handle_, device), "configure a kernel");
  };
  if (shared_bytes) set(KernelAttribute::kMaxDynamicSharedBytes, shared_bytes);
  if (clusters) set(KernelAttribute::kNonPortableClusterSize, 1);
  function();  // The driver would otherwise put off loading until the first launch.
}

void* Kernel::function() const {
  void* function;
  check(driver().cuKernelGetFunction(&function, handle_), "load a kernel");
  return function;
}

void Kernel::launch_with(const LaunchShape& shape, Stream stream,
                         const void* const* arguments) const {
  const auto launch = [&](const LaunchConfig* config) {
    return driver().cuLaunchKernelEx(config, function(), arguments, nullptr);
  };
  check(with_config(shape, stream, launch), "launch a kernel");
}

int Kernel::clusters_at_once(const LaunchShape& shape) const {
  const ContextScope scope(device_);
  int count = 0;
  const auto query = [&](const LaunchConfig* config) {
    return driver().cuOccupancyMaxActiveClusters(&count, function(), config);
  };
  return with_config(shape, nullptr, query) == 0 ? count : 0;
}

}  // namespace haste::cuda
