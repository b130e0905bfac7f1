// Compiled kernels on disk, which all of a user's processes share.
//
// The cache can only save time. Whatever is wrong with an entry or the disk makes a read miss or a
// write do nothing, and the caller compiles again.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace haste::cuda::disk_cache {

// Beyond this, the entries that have gone unused for longest are deleted.
constexpr uint64_t kMostBytes = 256 << 20;

// $JAX_HASTE_CACHE_DIR, or jax-haste in the user's cache folder. Empty if the user has no home.
std::filesystem::path folder();

// A key may be any text. Entries hold their whole keys, so two keys never share a value.
std::optional<std::string> read(const std::string& key);
void write(const std::string& key, const std::string& value);

struct Usage {
  int entries = 0;
  uint64_t bytes = 0;
};
Usage usage();

}  // namespace haste::cuda::disk_cache
