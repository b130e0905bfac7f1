"""A node as a C++ expression, for either back end. Each has a generated_maths header for them.

Only numbers and the compiler's own text reach a kernel's source, and nothing of a user's names.
"""

import math
from collections.abc import Sequence

from jax_haste._compiler.program import Node

_FROM_LIBM = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
    *("sqrt", "cbrt", "exp2", "erf", "erfc", "floor", "ceil"),
)
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=", "xor": "!="}
# By the names of JAX's primitives.
ELEMENTWISE = {
    **{name: f"HASTE_BY_LANE({name}, {{}})" for name in _FROM_LIBM},
    **{name: f"boolean({{}} {sign} {{}})" for name, sign in _COMPARISONS.items()},
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "div": "{} / {}",
    "neg": "-{}",
    "square": "{0} * {0}",
    "one_minus_square": "(X(1) - {0}) * (X(1) + {0})",
    "max": "maximum({}, {})",
    "min": "minimum({}, {})",
    "clamp": "minimum(maximum({1}, {0}), {2})",
    "abs": "magnitude({})",
    "sign": "sign({})",
    "exp": "exp({})",
    "expm1": "expm1({})",
    "log": "logarithm({})",
    "log1p": "logarithm_of_one_plus({})",
    "log2": "HASTE_BY_LANE(log2, {})",
    "fma": "HASTE_BY_LANE(fma, {}, {}, {})",
    "fmuladd": "{} * {} + {}",
    "logistic": "logistic({})",
    "tanh": "tanh({})",
    "rsqrt": "X(1) / HASTE_BY_LANE(sqrt, {})",
    "pow": "HASTE_BY_LANE(pow, {}, {})",
    "atan2": "HASTE_BY_LANE(atan2, {}, {})",
    "rem": "HASTE_BY_LANE(fmod, {}, {})",
    "is_finite": "boolean(magnitude({}) < X(kInfinity))",
    "and": "{} * {}",
    "or": "maximum({}, {})",
    "not": "X(1) - {}",
}
_EXPRESSIONS = ELEMENTWISE | {
    "where": "where({}, {}, {})",
    "round_to_even": "HASTE_BY_LANE(nearbyint, {})",
    "round_away": "HASTE_BY_LANE(round, {})",
    "to_bfloat16": "rounded_to<BFloat16>({})",
    "to_float16": "rounded_to<Float16>({})",
    "to_float32": "rounded_to<float>({})",
}


def expression(node: Node, arguments: Sequence[str]) -> str:
    return _EXPRESSIONS[node.kind].format(*arguments)


def number(value: float) -> str:
    if math.isfinite(value):
        return f"X(Real({value.hex()}))"
    return "X(kNan)" if math.isnan(value) else f"X({'-' * (value < 0)}kInfinity)"
