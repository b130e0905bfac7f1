// The headers that kernels include. The build embeds them: see cmake/EmbedHeaders.cmake.
#pragma once

namespace haste::cuda::headers {

extern const int kCount;
extern const char* const kNames[];
extern const char* const kTexts[];
extern const char kDigest[];  // the SHA-256 of all names and texts

}  // namespace haste::cuda::headers
