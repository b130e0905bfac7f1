"""Stacks of layers: their keys, and which of them one module can run."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_haste import _checks
from jax_haste._cells.parameters import layer_name
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Layer

Stack = list[list[Layer]]  # by layer, then by direction


def cannot_stack(fault: str) -> ValueError:
    return ValueError(
        f"no one layer here can run this stack: {fault}. Convert and run each part on its own."
    )


def shared(what: str, values: Sequence[Any]) -> Any:
    """The value of a setting that a module has once, for all of its layers and directions."""
    if len(values) == 0:
        raise ValueError("a stack needs at least one layer, but the lists are empty")
    if any(value != values[0] for value in values):
        raise cannot_stack(f"it mixes the {what} {list(values)}")
    return values[0]


def rows_of(**columns: Any) -> list[tuple[Any, ...]]:
    """Pairs up the lists that describe a stack, each of which has one entry per layer."""
    lengths = {
        name: len(column) if hasattr(column, "__len__") else None
        for name, column in columns.items()
    }
    if len(set(lengths.values())) > 1:
        raise ValueError(f"a stack takes lists with one entry per layer, but got lengths {lengths}")
    return list(zip(*columns.values(), strict=True))


def runnable(function: RecurrentFunction, stack: Stack) -> Stack:
    """Checks that one module can run the layers, and gives biases to all of them if any has one."""
    layers = [layer for directions in stack for layer in directions]
    kinds = ["bidirectional" if len(directions) == 2 else "one-way" for directions in stack]
    shared("directions", kinds)
    gates = len(function.cell.gates)
    hidden = shared("widths", [layer["kernel"].shape[1] // gates for layer in layers])
    for index, directions in enumerate(stack):
        inputs = shared("input sizes", [len(layer["kernel"]) for layer in directions])
        if index and inputs != hidden * len(directions):
            raise cannot_stack(
                f"layer {index} takes {inputs} inputs, "
                f"but layer {index - 1} gives {hidden * len(directions)}"
            )
    # Only biases are optional, so they are all that one layer can have and another lack.
    names = {name: value for layer in layers for name, value in layer.items()}
    return [
        [layer | {n: np.zeros_like(v) for n, v in names.items() if n not in layer} for layer in row]
        for row in stack
    ]


def join(stack: Sequence[Sequence[Mapping[str, Any]]]) -> dict[str, Any]:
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

    return runnable(function, [[checked(layer) for layer in row] for row in members_of(params)])
