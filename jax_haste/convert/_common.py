"""What all formats share: reading arrays, gate orders, biases and stacks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste._parameters import layer_name

Layer = dict[str, np.ndarray]
Stack = list[list[Layer]]  # by layer, then by direction


def read(name: str, value: Any, *shape: int | None) -> np.ndarray:
    """A copy of a floating-point array or tensor. None in `shape` allows any size."""
    if hasattr(value, "detach"):  # PyTorch gives NumPy no bfloat16, and float64 holds it exactly
        dtype = str(value.dtype).removeprefix("torch.")
        value = value.detach().cpu().double().numpy().astype(jnp.dtype(dtype))
    array = np.array(value)
    if not jnp.issubdtype(array.dtype, jnp.floating):
        raise TypeError(f"{name} has dtype {array.dtype}, but must be floating-point")
    if array.ndim != len(shape) or any(
        b not in (a, None) for a, b in zip(array.shape, shape, strict=True)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} has shape {array.shape}, but must have shape ({wanted})")
    return array


def lookup(mapping: Mapping[str, Any], key: str, *shape: int | None) -> np.ndarray:
    if key not in mapping:
        stem = key.rpartition(".")[2]
        similar = [other for other in mapping if stem in str(other)][:5]
        hint = f" Similar keys are {similar}; is the prefix right?" if similar else ""
        raise ValueError(f"the weights lack the key {key!r}.{hint}")
    return read(repr(key), mapping[key], *shape)


def dotted(prefix: str) -> str:
    return prefix if not prefix or prefix.endswith(".") else prefix + "."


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


def join(stack: Sequence[Sequence[Layer]]) -> dict[str, Any]:
    """A single layer's parameters, or a stack's."""
    members = {}
    for index, directions in enumerate(stack):
        for direction, layer in enumerate(directions):
            members[layer_name(index, direction)] = layer
    return members if len(members) > 1 else dict(stack[0][0])


def members_of(params: Mapping[str, Any]) -> list[list[Any]]:
    """The inverse of `join`."""
    if not isinstance(params, Mapping) or layer_name(0, 0) not in params:
        return [[params]]
    directions = 1 + (layer_name(0, 1) in params)
    names = [
        [layer_name(index, d) for d in range(directions)]
        for index in range(-(-len(params) // directions))
    ]
    if missing := [name for row in names for name in row if name not in params]:
        raise ValueError(f"a stack with the keys {list(params)} lacks {missing}")
    return [[params[name] for name in row] for row in names]


def split(function: RecurrentFunction, params: Mapping[str, Any]) -> Stack:
    """Checks this library's parameters, and returns their layers as NumPy arrays."""

    def checked(layer: Mapping[str, Any]) -> Layer:
        _checks.params(function.cell, layer)
        return {name: np.array(value) for name, value in layer.items()}

    return [[checked(layer) for layer in directions] for directions in members_of(params)]
