// The call's attributes are `name`, under which its step was loaded, and its sizes and direction.
// cpu/generated.h describes its buffers.
#include <nanobind/stl/string.h>

#include <map>
#include <mutex>

#include "core/check.h"
#include "cpu/run.h"
#include "cuda/runtime/disk_cache.h"
#include "cuda/runtime/headers.h"
#include "cuda/runtime/shared_library.h"
#include "xla/generated.h"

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
  if (found == loaded.end()) throw std::invalid_argument(kNotRegistered);
  Problem sizes{};
  set_sizes(sizes, groups, batch, steps, /*hidden=*/1);
  return {found->second, sizes.groups, sizes.batch, sizes.steps, false, nullptr};
}

ffi::Error run(ffi::ThreadPool threads, ffi::RemainingArgs operands, ffi::RemainingRets results,
               ffi::Dictionary attributes) {
  return guarded([&] {
    const auto size = [&](const char* name) { return attribute<int64_t>(attributes, name); };
    cpu::GeneratedCall call = call_of(attribute<std::string_view>(attributes, "name"),
                                      size("groups"), size("batch"), size("steps"));
    call.reverse = attribute<bool>(attributes, "reverse");
    std::vector<size_t> bytes;
    for (int i = 0; i + 1 < call.code->buffers; ++i) bytes.push_back(call.bytes_of(i));
    bytes.push_back(cpu::workspace_bytes(call));
    const std::vector<void*> buffers =
        checked_buffers(operands, results, call.code->operands, bytes);
    call.buffers = buffers.data();
    if (call.sequences() > 0 && call.steps > 0) cpu::run(call, pool_of(threads));
  });
}

XLA_FFI_DEFINE_HANDLER(
    handler, run, ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());

}  // namespace

void bind_generated_cpu(nb::module_& m) {
  m.attr("generated_cpu_handler") = nb::capsule(reinterpret_cast<void*>(handler));
  m.def("load_cpu_step", &load);
  m.def("cpu_step_workspace_bytes", [](const std::string& name, int64_t groups, int64_t batch) {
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
