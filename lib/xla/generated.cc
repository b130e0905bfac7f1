// The call's attributes are `name`, under which its step was loaded, and its sizes and direction.
// cpu/generated.h describes its buffers.
#include "xla/generated.h"

#include <nanobind/stl/string.h>

#include <map>
#include <mutex>

#include "core/check.h"
#include "cpu/run.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/headers.h"
#include "cuda/runtime/shared_library.h"
#include "xla/decode.h"

namespace haste::binding {
namespace {

namespace nb = nanobind;

std::mutex loading;
std::map<std::string, const cpu::GeneratedStep*, std::less<>> loaded;

void load(const std::string& name, const std::string& file) {
  const cpu::GeneratedStep* (*step)() = cuda::SharedLibrary(file)["haste_generated_step"];
  const std::lock_guard lock(loading);
  loaded[name] = step();
}

cpu::GeneratedCall call_of(std::string_view name, int64_t groups, int64_t batch, int64_t steps) {
  const std::lock_guard lock(loading);
  const auto found = loaded.find(name);
  if (found == loaded.end()) {
    throw std::invalid_argument(
        "this program has a fused loop that another process compiled. Compile it again here, or "
        "save it with jax.export");
  }
  Problem sizes{};
  set_sizes(sizes, groups, batch, steps, found->second->width);
  return {found->second, sizes.groups, sizes.batch, sizes.steps, false, nullptr};
}

ffi::Error run(ffi::ThreadPool threads, ffi::RemainingArgs operands, ffi::RemainingRets results,
               ffi::Dictionary attributes) {
  return guarded([&] {
    const auto size = [&](const char* name) { return attribute<int64_t>(attributes, name); };
    cpu::GeneratedCall call = call_of(attribute<std::string_view>(attributes, "name"),
                                      size("groups"), size("batch"), size("steps"));
    call.reverse = attribute<bool>(attributes, "reverse");
    const size_t count = call.code->buffers;
    if (operands.size() != size_t(call.code->operands) || operands.size() + results.size() != count)
      throw std::invalid_argument("the call has the wrong number of buffers for its step");
    std::vector<void*> buffers;
    for (size_t i = 0; i < count; ++i) {
      const ffi::AnyBuffer buffer = i < operands.size()
                                        ? *operands.get<ffi::AnyBuffer>(i)
                                        : **results.get<ffi::AnyBuffer>(i - operands.size());
      if (buffer.size_bytes() != (i + 1 < count ? call.bytes_of(i) : cpu::workspace_bytes(call)))
        throw std::invalid_argument("buffer " + std::to_string(i) + " has the wrong size");
      buffers.push_back(buffer.untyped_data());
    }
    call.buffers = buffers.data();
    if (call.sequences() > 0 && call.steps > 0) cpu::run(call, pool_of(threads));
  });
}

XLA_FFI_DEFINE_HANDLER(
    handler, run, ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());

}  // namespace

void bind_generated(nb::module_& m) {
  m.attr("generated_cpu_handler") = nb::capsule(reinterpret_cast<void*>(handler));
  m.def("load_generated", &load);
  m.def("generated_workspace_bytes", [](const std::string& name, int64_t groups, int64_t batch) {
    return cpu::workspace_bytes(call_of(name, groups, batch, 0));
  });

  m.attr("HEADERS_DIGEST") = +cuda::headers::kDigest;
  m.def("headers", [] {
    nb::dict texts;
    for (int i = 0; i < cuda::headers::kCount; ++i)
      texts[cuda::headers::kNames[i]] = cuda::headers::kTexts[i];
    return texts;
  });
  m.def("cache_read", [](const std::string& key) -> nb::object {
    const std::optional<std::string> value = cuda::disk_cache::read(key);
    if (!value) return nb::none();
    return nb::bytes(value->data(), value->size());
  });
  m.def("cache_write", [](const std::string& key, nb::bytes value) {
    cuda::disk_cache::write(key, std::string(value.c_str(), value.size()));
  });
}

}  // namespace haste::binding
