"""`torch.nn.LSTM`, `GRU`, `RNN` and their cells."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste._function import RecurrentFunction
from jax_haste._parameters import layer_name
from jax_haste.convert._common import Format, Layer, Weights, dotted, join, lookup, refuse, split

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _format(cell: RecurrentFunction) -> Format:
    return Format("PyTorch", cell, lstm="ifgo", gru="rzn", simple_rnn="h")


def from_torch(
    cell: RecurrentFunction, state_dict: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """Converts the module whose keys start with `prefix`, and ignores other keys."""
    form, prefix = _format(cell), dotted(prefix)
    pattern = re.compile(re.escape(prefix) + r"(weight|bias)_(ih|hh|hr)(?:_l(\d+))?(_reverse)?")
    found = [match for key in state_dict if (match := pattern.fullmatch(str(key)))]
    if projections := [match[0] for match in found if match[2] == "hr"]:
        raise refuse(f"an LSTM with a projection (proj_size; {projections[0]!r})")
    is_cell = bool(found) and all(match[3] is None for match in found)
    layers = 1 + max((int(match[3] or 0) for match in found), default=0)
    directions = 1 + any(match[4] for match in found)
    biased = any(match[1] == "bias" for match in found)

    def key(name: str, layer: int, direction: int) -> str:
        return prefix + name + ("" if is_cell else "_" + layer_name(layer, direction))

    inputs = lookup(state_dict, key("weight_ih", 0, 0), None, None).shape[1]
    hidden = lookup(state_dict, key("weight_hh", 0, 0), None, None).shape[1]
    rows = form.gates * hidden

    def member(layer: int, direction: int) -> Layer:
        shapes = [(rows, directions * hidden if layer else inputs), (rows, hidden)] + [
            (rows,)
        ] * 2 * biased
        arrays = (
            lookup(state_dict, key(n, layer, direction), *s)
            for n, s in zip(_NAMES, shapes, strict=False)
        )
        return form.imported(Weights(*(array.T for array in arrays)))

    return join([[member(layer, d) for d in range(directions)] for layer in range(layers)])


def to_torch(
    cell: RecurrentFunction, params: Mapping[str, Any], prefix: str = "", *, as_cell: bool = False
) -> dict[str, np.ndarray]:
    """Returns a state dict. `as_cell` names its arrays for `torch.nn.LSTMCell` and its kin."""
    form, state_dict = _format(cell), {}
    for layer, directions in enumerate(split(cell, params)):
        for direction, member in enumerate(directions):
            if as_cell and (layer or direction):
                raise ValueError("as_cell needs a single layer's parameters, but got a stack's")
            suffix = "" if as_cell else "_" + layer_name(layer, direction)
            for name, value in zip(_NAMES, form.exported(member), strict=True):
                if value is not None:
                    state_dict[dotted(prefix) + name + suffix] = np.ascontiguousarray(value.T)
    return state_dict
