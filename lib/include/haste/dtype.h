#pragma once

namespace haste {

enum class DType { kBFloat16, kFloat16, kFloat32, kFloat64 };

}  // namespace haste
