// What the kernels need of the standard library, whose headers NVRTC does not have.
#pragma once

using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
using int32_t = int;
using int64_t = long;
using uintptr_t = unsigned long;

namespace std {

template <bool, class IfTrue, class IfFalse>
struct conditional {
  using type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct conditional<false, IfTrue, IfFalse> {
  using type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using conditional_t = typename conditional<kCondition, IfTrue, IfFalse>::type;

template <class, class>
constexpr bool is_same_v = false;
template <class A>
constexpr bool is_same_v<A, A> = true;

template <class A, A kValue>
struct integral_constant {
  static constexpr A value = kValue;
  constexpr operator A() const { return kValue; }
};

}  // namespace std
