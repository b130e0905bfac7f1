// An entry is a file that is named after the hash of its key. It holds a checksum of the rest, the
// key, a zero byte and the value. It is written under a temporary name and then renamed, so no
// process ever needs a lock.
#include "cuda/runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

namespace haste::cuda::disk_cache {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "haste-kernel-";
constexpr size_t kHashDigits = 16;

// FNV-1a, in hexadecimal.
std::string hash_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  char text[kHashDigits + 1];
  std::snprintf(text, sizeof(text), "%016" PRIx64, hash);
  return text;
}

struct File {
  const int descriptor;
  ~File() {
    if (descriptor >= 0) close(descriptor);
  }
};

std::string path_of(const fs::path& folder, const std::string& key) {
  return folder / (std::string(kPrefix) + hash_of(key));
}

// Only the user may enter the folders that this makes.
void make_folders(const fs::path& folder) {
  fs::path part;
  for (const fs::path& name : folder) mkdir((part /= name).c_str(), S_IRWXU);
}

struct Entry {
  fs::path path;
  fs::file_time_type used;
  uint64_t bytes;
};

// Temporary files count too, so those of killed processes are deleted in their turn. Files with
// other names are not the cache's, and are left alone.
std::vector<Entry> entries_in(const fs::path& folder) {
  std::vector<Entry> entries;
  std::error_code error, vanished;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    if (file->path().filename().string().rfind(kPrefix, 0) != 0) continue;
    const uint64_t bytes = file->file_size(vanished);
    if (!vanished) entries.push_back({file->path(), file->last_write_time(vanished), bytes});
  }
  return entries;
}

void evict(const fs::path& folder) {
  std::vector<Entry> entries = entries_in(folder);
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.used > b.used; });
  uint64_t kept = 0;
  for (const Entry& entry : entries) {
    if ((kept += entry.bytes) > kMostBytes) unlink(entry.path.c_str());
  }
}

}  // namespace

fs::path folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value ? value : "");
  };
  if (const fs::path own = variable("JAX_HASTE_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path cache = variable("XDG_CACHE_HOME"); cache.is_absolute())
    return cache / "jax-haste";
  const fs::path home = variable("HOME");
  return home.empty() ? home : home / ".cache" / "jax-haste";
}

std::optional<std::string> read(const std::string& key) {
  const fs::path place = folder();
  if (place.empty()) return {};
  const File file{open(path_of(place, key).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  struct stat status;
  if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0) return {};
  // The value is code that this process will run, so nobody else may have written it.
  if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)) return {};
  const size_t size = status.st_size, value_at = kHashDigits + key.size() + 1;
  if (size < value_at || size > kMostBytes) return {};
  std::string bytes(size, 0);
  if (::read(file.descriptor, bytes.data(), size) != ssize_t(size)) return {};
  const std::string expected = hash_of(std::string_view(bytes).substr(kHashDigits)) + key + '\0';
  if (bytes.compare(0, value_at, expected) != 0) return {};
  futimens(file.descriptor, nullptr);  // for evict(), this entry is now the most recently used
  return bytes.substr(value_at);
}

void write(const std::string& key, const std::string& value) {
  const fs::path place = folder();
  if (place.empty()) return;
  make_folders(place);
  const std::string path = path_of(place, key), rest = key + '\0' + value;
  const std::string bytes = hash_of(rest) + rest;
  std::string temporary = path + ".XXXXXX";
  const File file{mkostemp(temporary.data(), O_CLOEXEC)};  // which only the user may read or write
  if (file.descriptor < 0) return;
  const bool whole = ::write(file.descriptor, bytes.data(), bytes.size()) == ssize_t(bytes.size());
  if (!whole || rename(temporary.c_str(), path.c_str()) != 0) unlink(temporary.c_str());
  evict(place);
}

Usage usage() {
  Usage total;
  for (const Entry& entry : entries_in(folder())) ++total.entries, total.bytes += entry.bytes;
  return total;
}

}  // namespace haste::cuda::disk_cache
