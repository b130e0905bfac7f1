"""`haste_pytorch` and `haste_tf`, whose gate orders and names are this library's."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste._cells.parameters import GAMMA
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Layer, check_function, check_mapping, dotted, listed, read
from jax_haste.convert._stack import join, members_of, runnable, split
from jax_haste.convert._state_dict import StateDict

# The parameters that some of Haste's cells have and others lack.
_TELLING = ("recurrent_kernel", "recurrent_scale", "recurrent_bias", "gamma", "gamma_h", "beta_h")
# A TensorFlow checkpoint keeps an optimizer's state below each variable, as "kernel/Adam_1".
_OPTIMIZER_SLOT = re.compile(r"(kernel|bias|" + "|".join(_TELLING) + r")/[A-Z]\w*")


def _check(cell: RecurrentFunction) -> None:
    check_function(cell)
    if cell.name == "simple_rnn":
        raise ValueError("Haste has no simple_rnn")


def _find(weights: Mapping[str, Any], prefix: str) -> tuple[StateDict, bool]:
    """The one layer under `prefix`, and whether it has TensorFlow's names, as "scope/kernel:0"."""
    check_mapping("weights", weights, "a dict of arrays by name")
    plain = {str(key).removesuffix(":0"): value for key, value in weights.items()}
    starts = (prefix.rstrip("/") + "/", dotted(prefix)) if prefix else ("",)
    scopes = [
        key.removesuffix("kernel")
        for key in plain
        if key.startswith(starts) and (key.endswith("/kernel") or key == dotted(prefix) + "kernel")
    ]
    if len(scopes) > 1:
        raise ValueError(
            f"the weights have several layers, under {listed(scopes)}; pass one layer's prefix"
        )
    scope = scopes[0] if scopes else dotted(prefix)
    layer = StateDict(plain, scope)
    layer.skip(*filter(_OPTIMIZER_SLOT.fullmatch, layer.names))
    return layer, scope.endswith("/") or f"{scope}kernel:0" in weights


def _import(
    function: RecurrentFunction, weights: Mapping[str, Any], prefix: str, joined: bool | None
) -> Layer:
    cell, (layer, is_tensorflow) = function.cell, _find(weights, prefix)
    names = [p.name for p in cell.parameters]
    if foreign := [name for name in _TELLING if name not in names and layer.has(name)]:
        raise ValueError(f"the weights have {foreign}, so they are not those of {function.name}")
    arrays = {"kernel": layer.take("kernel", None, None)}
    rows, columns = arrays["kernel"].shape
    hidden = columns // len(cell.gates)

    if "recurrent_kernel" in names and (joined or not layer.has("recurrent_kernel")):
        # Shapes alone cannot tell W above R from a tall W whose R was lost. A GRU's doubled bias
        # can, and so can TensorFlow's names, as haste_tf always joins the two.
        if joined is None:
            doubled = "recurrent_bias" in names and layer.compute("bias").size == 2 * columns
            joined = is_tensorflow or doubled
        if not joined or rows <= hidden:
            hint = " If 'kernel' holds both, as in haste_tf, pass joined=True." * (rows > hidden)
            raise ValueError(f"the weights lack the key 'recurrent_kernel'.{hint}")
        arrays["kernel"], arrays["recurrent_kernel"] = np.split(arrays["kernel"], [-hidden])
        if "recurrent_bias" in names:
            arrays["bias"], arrays["recurrent_bias"] = np.split(layer.take("bias", 2 * columns), 2)
    if GAMMA in cell.parameters and layer.compute("gamma").ndim == 2:
        arrays["gamma"] = layer.take("gamma", 2, hidden)[0]  # Haste never reads the second row

    result = {}
    for p in cell.parameters:
        shape = p.shape(cell.gates, len(arrays["kernel"]), hidden)
        known = p.name in arrays
        result[p.name] = (
            read(repr(p.name), arrays[p.name], *shape) if known else layer.take(p.name, *shape)
        )
    layer.check_all_read(function.name)
    return result


def from_haste(
    cell: RecurrentFunction,
    weights: Mapping[str, Any],
    prefix: str = "",
    *,
    joined: bool | None = None,
) -> dict[str, Any]:
    """Converts the layer under `prefix`. Each of its keys is used or refused.

    `joined` says that "kernel" holds W above R, and a GRU's "bias" both biases, as in `haste_tf`.
    By default that is so for TensorFlow's names, such as "lstm_cell/kernel:0".
    """
    _check(cell)
    stack = [[_import(cell, layer, prefix, joined) for layer in row] for row in members_of(weights)]
    return join(runnable(cell, stack))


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
