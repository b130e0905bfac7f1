"""What all formats share: reading arrays, gate orders and biases."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jax_haste._function import RecurrentFunction

type Layer = dict[str, np.ndarray]


def to_numpy(value: Any) -> np.ndarray:
    """A copy of an array or a PyTorch tensor."""
    if hasattr(value, "detach"):  # PyTorch gives NumPy no bfloat16, and float64 holds it exactly
        dtype = str(value.dtype).removeprefix("torch.")
        return value.detach().cpu().double().numpy().astype(jnp.dtype(dtype))
    return np.array(value)


def read(name: str, value: Any, *shape: int | None) -> np.ndarray:
    """A copy of a floating-point array or tensor. None in `shape` allows any size."""
    array = to_numpy(value)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} has dtype {array.dtype}, but must be floating-point")
    if array.ndim != len(shape) or any(
        b not in (a, None) for a, b in zip(array.shape, shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {array.shape}, but must have shape ({wanted})")
    return array


def check_mapping(name: str, value: Any, expected: str) -> None:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be {expected}, but got {type(value).__name__}")


def listed(names: Iterable[str], limit: int = 12) -> str:
    """Names for an error message, which a whole model's keys must not flood."""
    names = list(names)
    return str(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")


def dotted(prefix: str) -> str:
    return prefix if not prefix or prefix.endswith((".", "/")) else prefix + "."


def refuse(variant: str) -> ValueError:
    return ValueError(f"{variant} is not supported: its maths differs from every cell here")


def check_function(function: Any) -> None:
    if not isinstance(function, RecurrentFunction):
        raise TypeError(
            f"cell must be one such as jax_haste.lstm, but got {type(function).__name__}"
        )


class Weights(NamedTuple):
    """One layer in another library's gate order, with gates on the last axis."""

    kernel: np.ndarray
    recurrent_kernel: np.ndarray
    bias: np.ndarray | None = None
    recurrent_bias: np.ndarray | None = None


class Format:
    """Another library's gate order for one cell, in this library's letters."""

    def __init__(self, library: str, function: RecurrentFunction, **orders: str):
        check_function(function)
        if function.name not in orders:
            raise ValueError(f"{library} has no {function.name}; it has {', '.join(orders)}")
        self.function, self.order = function, orders[function.name]
        self.gates = len(self.order)
        self.splits_bias = any(p.name == "recurrent_bias" for p in function.cell.parameters)

    def _reorder(self, array: np.ndarray, old: str, new: str) -> np.ndarray:
        gates = np.split(array, self.gates, axis=-1)
        return np.ascontiguousarray(np.concatenate([gates[old.index(gate)] for gate in new], -1))

    def imported(self, weights: Weights) -> Layer:
        layer = {name: value for name, value in weights._asdict().items() if value is not None}
        if not self.splits_bias and "recurrent_bias" in layer:
            layer["bias"] = layer["bias"] + layer.pop("recurrent_bias")
        own = self.function.cell.gates
        return {name: self._reorder(value, self.order, own) for name, value in layer.items()}

    def exported(self, layer: Layer, always_biased: bool = False) -> Weights:
        """Has both biases, or neither."""
        if always_biased or "bias" in layer or "recurrent_bias" in layer:
            zeros = np.zeros(layer["kernel"].shape[1:], layer["kernel"].dtype)
            layer = {"bias": zeros, "recurrent_bias": zeros, **layer}
        own = self.function.cell.gates
        return Weights(
            **{name: self._reorder(value, own, self.order) for name, value in layer.items()}
        )
