"""`haste_pytorch` and `haste_tf`, whose gate orders and names are this library's."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste._function import RecurrentFunction
from jax_haste._parameters import GAMMA
from jax_haste.convert._common import Layer, check_function, dotted, join, lookup, members_of, split


def _check(cell: RecurrentFunction) -> None:
    check_function(cell)
    if cell.name == "simple_rnn":
        raise ValueError("Haste has no simple_rnn")


def _import(function: RecurrentFunction, weights: Mapping[str, Any], prefix: str) -> Layer:
    cell, arrays = function.cell, {}
    for key, value in weights.items():  # TensorFlow's names look like "scope/kernel:0"
        if key.startswith(prefix):
            name = prefix + key.removeprefix(prefix).rpartition("/")[2].removesuffix(":0")
            if name in arrays:
                raise ValueError(
                    f"the weights have several keys for {name!r}; pass one layer's prefix"
                )
            arrays[name] = value
    arrays = {**weights, **arrays}
    kernel = lookup(arrays, prefix + "kernel", None, None)
    hidden, names = kernel.shape[1] // len(cell.gates), [p.name for p in cell.parameters]
    is_joined = prefix + "recurrent_kernel" not in arrays and len(kernel) > hidden
    if "recurrent_kernel" in names and is_joined:
        arrays[prefix + "kernel"], arrays[prefix + "recurrent_kernel"] = np.split(kernel, [-hidden])
        if "recurrent_bias" in names:
            both = lookup(arrays, prefix + "bias", 2 * kernel.shape[1])
            arrays[prefix + "bias"], arrays[prefix + "recurrent_bias"] = np.split(both, 2)
    if GAMMA in cell.parameters and np.ndim(arrays.get(prefix + "gamma", ())) == 2:
        arrays[prefix + "gamma"] = arrays[prefix + "gamma"][0]  # Haste never reads the second row
    if foreign := [
        n for n in ("gamma", "recurrent_bias") if prefix + n in arrays and n not in names
    ]:
        raise ValueError(f"the weights have {foreign}, so they are not those of {function.name}")
    inputs = len(arrays[prefix + "kernel"])
    return {
        p.name: lookup(arrays, prefix + p.name, *p.shape(cell.gates, inputs, hidden))
        for p in cell.parameters
    }


def from_haste(
    cell: RecurrentFunction, weights: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Converts a layer's weights by name. `haste_tf`'s joined kernel and GRU bias are split."""
    _check(cell)
    prefix = prefix if prefix.endswith("/") else dotted(prefix)
    return join([[_import(cell, layer, prefix) for layer in row] for row in members_of(weights)])


def to_haste(
    cell: RecurrentFunction, params: Mapping[str, Any], *, joined: bool = False
) -> dict[str, Any]:
    """Returns a `haste_pytorch` state dict, or with `joined` `haste_tf`'s variables."""
    _check(cell)

    def export(layer: Layer) -> Layer:
        zeros = np.zeros(layer["kernel"].shape[1:], layer["kernel"].dtype)
        layer = {p.name: layer.get(p.name, zeros) for p in cell.cell.parameters}
        if GAMMA in cell.cell.parameters:
            layer["gamma"] = np.stack([layer["gamma"], np.ones_like(layer["gamma"])])
        for name in ("kernel", "bias") if joined else ():
            if f"recurrent_{name}" in layer:
                layer[name] = np.concatenate([layer[name], layer.pop(f"recurrent_{name}")])
        return layer

    return join([[export(layer) for layer in directions] for directions in split(cell, params)])
