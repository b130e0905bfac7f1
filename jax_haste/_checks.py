"""Checks of the public arguments. Each message names the argument, what came and what should."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import DotAlgorithmPreset, Precision

from jax_haste._cells.control import Steps
from jax_haste._cells.definitions import Cell

IMPLEMENTATIONS = (None, "native", "xla")
_FLOATS = tuple(map(jnp.dtype, (jnp.bfloat16, jnp.float16, jnp.float32, jnp.float64)))
_KINDS = {
    "floating": ("bfloat16, float16, float32 or float64", lambda dtype: dtype in _FLOATS),
    "integer": ("an integer type", lambda dtype: jnp.issubdtype(dtype, jnp.integer)),
    "boolean": ("bool", lambda dtype: dtype == jnp.bool_),
    "flags": (
        "bool, or an integer or floating type",
        lambda dtype: any(jnp.issubdtype(dtype, t) for t in (jnp.bool_, jnp.integer, jnp.floating)),
    ),
}
# Precisions that allow TF32's accuracy or less. Any other gets true float32.
_FAST_PRECISIONS = (
    *(None, "default", "fastest", "bfloat16", "high", "tensorfloat32", "bfloat16_3x"),
    *(Precision.DEFAULT, Precision.HIGH),
    *(
        form
        for name in ("DEFAULT", "TF32_TF32_F32", "BF16_BF16_F32", "F16_F16_F32")
        for form in (name, DotAlgorithmPreset[name])
    ),
)


def array(name: str, value: Any, kind: str, shape: tuple[int, ...] | None = None) -> Array:
    try:
        result = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array, but got {type(value).__name__}") from error
    expected, accepts = _KINDS[kind]
    if not accepts(result.dtype):
        raise TypeError(f"{name} has dtype {result.dtype}, but must be {expected}")
    if shape is not None and result.shape != shape:
        raise ValueError(f"{name} has shape {result.shape}, but must have shape {shape}")
    return result


def float_dtype(name: str, value: Any) -> np.dtype:
    try:
        dtype = jnp.dtype(value)
    except TypeError as error:
        raise TypeError(f"{name} must be {_KINDS['floating'][0]}, but got {value!r}") from error
    choice(name, dtype.name, [each.name for each in _FLOATS])
    return dtype


def size(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be an integer, but got {value!r}")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, but got {value}")
    return int(value)


def rate(name: str, value: Any) -> float:
    if isinstance(value, jax.core.Tracer | str | bool | None) or np.ndim(value) != 0:
        raise TypeError(f"{name} must be a number that is known while tracing, but got {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a probability from 0 to 1, but got {value}")
    return float(value)


def choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    if value not in tuple(allowed):
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, allowed))}, but got {value!r}"
        )


def key(value: Any) -> Array:
    dtype, shape = getattr(value, "dtype", None), getattr(value, "shape", None)
    typed = dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)
    if not (shape == () if typed else dtype == jnp.uint32 and np.ndim(value) == 1):
        came = repr(value) if dtype is None else f"{dtype} of shape {shape}"
        raise TypeError(f"key must be one PRNG key, as from jax.random.key, but got {came}")
    return value


def precision(value: Any) -> tuple[Any, bool]:
    """The precision that applies now, and whether it asks for true float32."""
    value = jax.default_matmul_precision.value if value is None else value
    value = tuple(value) if isinstance(value, list) else value
    pair = value if type(value) is tuple else (value,)
    return value, any(each not in _FAST_PRECISIONS for each in pair)


def params(cell: Cell, given: Any) -> tuple[dict[str, Array], int, int]:
    """Returns the parameters as arrays, the input size and the hidden size."""
    names = [p.name for p in cell.parameters]
    if not isinstance(given, Mapping):
        raise TypeError(
            f"params must be a dict with the keys {names}, but got {type(given).__name__}"
        )
    missing = [p.name for p in cell.parameters if not p.optional and p.name not in given]
    unknown = [name for name in given if name not in names]
    if missing or unknown:
        faults = [f"lacks {missing}"] * bool(missing) + [f"has unknown {unknown}"] * bool(unknown)
        hint = ' Pass variables["params"], not all variables.' * ("params" in given)
        raise ValueError(f"params {' and '.join(faults)}; {cell.name} takes {names}.{hint}")
    kernel, gates = array("params['kernel']", given["kernel"], "floating"), len(cell.gates)
    if kernel.ndim != 2 or kernel.shape[1] % gates or not kernel.shape[1]:
        raise ValueError(
            f"params['kernel'] has shape {kernel.shape}, but {cell.name} needs [C, {gates} * H]"
        )
    sizes = kernel.shape[0], kernel.shape[1] // gates
    arrays = {
        p.name: array(f"params[{p.name!r}]", given[p.name], "floating", p.shape(cell.gates, *sizes))
        for p in cell.parameters
        if p.name in given
    }
    return arrays, *sizes


def sequence(x: Any, time_major: bool) -> tuple[Array, tuple[int, ...], int]:
    """Returns x as an array, its batch shape and its number of steps."""
    x = array("x", x, "floating")
    if x.ndim < 2:
        layout = "[T, *batch, C]" if time_major else "[*batch, T, C]"
        raise ValueError(f"x has shape {x.shape}, but must be {layout}")
    return (x, x.shape[1:-1], x.shape[0]) if time_major else (x, x.shape[:-2], x.shape[-2])


def step_input(x_t: Any) -> Array:
    x_t = array("x_t", x_t, "floating")
    if x_t.ndim < 1:
        raise ValueError(f"x_t has shape {x_t.shape}, but must be [*batch, C]")
    return x_t


def _known(value: Any) -> np.ndarray | None:
    """The numbers that this process holds of a value, in any order. None if it is traced.

    They are read from the value as it was given, because JAX may narrow 64-bit numbers.
    """
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        return None
    if isinstance(value, Array):
        shards = jax.device_get([shard.data for shard in value.addressable_shards])
        return np.concatenate(shards, axis=None)
    return np.ravel(value)


def _lengths(value: Any, batch: tuple[int, ...], count: int) -> Array:
    lengths, known = array("seq_lengths", value, "integer", batch), _known(value)
    if known is not None and known.size and isinstance(count, int):
        low, high = int(known.min()), int(known.max())
        if low < 0 or high > count:
            raise ValueError(f"seq_lengths must be from 0 to T = {count}, but has {low} to {high}")
    return lengths


def flags(name: str, value: Any, shape: tuple[int, ...] | None) -> Array:
    """Booleans, which may come as the numbers 0 and 1."""
    result = array(name, value, "flags", shape)
    if result.dtype == jnp.bool_:
        return result
    if (known := _known(value)) is not None and (others := known[(known != 0) & (known != 1)]).size:
        raise ValueError(
            f"{name} must hold only 0 and 1, but has {others[0]}. Pass booleans, as in {name} > 0."
        )
    return result.astype(bool)


def reverse(value: Any) -> bool | Array:
    """A direction that is known on the host stays there, as a Python bool."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return array("reverse", value, "boolean", ())


def steps(given: Steps, batch: tuple[int, ...], count: int, hidden: int, time_major: bool) -> Steps:
    """Returns them as arrays, with batch axes first."""

    def per_step(name: str, *features: int) -> Array | None:
        if (value := getattr(given, name)) is None:
            return None
        if not time_major:
            return flags(name, value, (*batch, count, *features))
        return jnp.moveaxis(flags(name, value, (count, *batch, *features)), 0, len(batch))

    lengths = None if given.seq_lengths is None else _lengths(given.seq_lengths, batch, count)
    return Steps(lengths, per_step("mask"), per_step("resets"), per_step("zoneout_mask", hidden))
