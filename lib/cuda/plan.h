#pragma once
#include <string_view>
#include "core/problem.h"
namespace haste::cuda {
struct Limits {}; struct Plan {};
constexpr Limits kHopper{};
inline Limits restrict_limits(Limits l, std::string_view) { return l; }
inline Plan make_plan(const Problem&, const Limits&) { return {}; }
inline size_t workspace_bytes(const Problem&) { return 256; }
template <class F> void for_each_field(const Plan&, F) {}
}
