"""`torch.nn.LSTM`, `GRU`, `RNN` and their cells, and Equinox's cells, which follow PyTorch's."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste._cells.parameters import layer_name
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, check_mapping, dotted, refuse
from jax_haste.convert._stack import join, split
from jax_haste.convert._state_dict import StateDict

_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
# The start of a weight's key. Pruning and the norms add to the name, or nest it.
_KEY = re.compile(
    r"(?:parametrizations\.)?(?P<kind>weight|bias)_(?P<side>ih|hh|hr)"
    r"(?:_l(?P<layer>\d+)(?P<reverse>_reverse)?)?(?=$|[._])"
)
_EQUINOX_SETTINGS = ("input_size", "hidden_size", "use_bias")


def _format(cell: RecurrentFunction) -> Format:
    return Format("PyTorch", cell, lstm="ifgo", gru="rzn", simple_rnn="h")


def _equinox_biases(form: Format, module: StateDict, hidden: int) -> list[np.ndarray]:
    """Equinox has one bias, and in a GRU a second for the candidate gate alone."""
    bias = module.take("bias", form.gates * hidden)
    if not form.splits_bias:
        return [bias]
    candidate = module.take("bias_n", hidden)
    return [bias, np.concatenate([np.zeros(2 * hidden, candidate.dtype), candidate])]


def from_torch(cell: RecurrentFunction, state_dict: Any, prefix: str = "") -> dict[str, Any]:
    """Converts the module whose keys start with `prefix`. Each of those keys is used or refused.

    Pruning, weight norm and spectral norm are worked out as in evaluation mode. `state_dict` may
    also be an Equinox cell, or a dict of its fields.
    """
    form = _format(cell)
    if dataclasses.is_dataclass(state_dict):
        state_dict = {f.name: getattr(state_dict, f.name) for f in dataclasses.fields(state_dict)}
    check_mapping("state_dict", state_dict, "module.state_dict() or an Equinox cell")
    module = StateDict(state_dict, dotted(prefix))
    module.skip(*_EQUINOX_SETTINGS)
    found = [match for name in module.names if (match := _KEY.match(name))]
    if projections := [dotted(prefix) + match.string for match in found if match["side"] == "hr"]:
        raise refuse(f"an LSTM with a projection (proj_size; {projections[0]!r})")
    is_cell = bool(found) and all(match["layer"] is None for match in found)
    layers = 1 + max((int(match["layer"] or 0) for match in found), default=0)
    directions = 1 + any(match["reverse"] for match in found)
    biased = any(match["kind"] == "bias" for match in found)

    first = "" if is_cell else "_" + layer_name(0, 0)
    inputs, hidden = (module.take(name + first, None, None).shape[1] for name in _NAMES[:2])
    rows = form.gates * hidden

    def member(layer: int, direction: int) -> Layer:
        suffix = "" if is_cell else "_" + layer_name(layer, direction)
        arrays = [
            module.take("weight_ih" + suffix, rows, directions * hidden if layer else inputs).T,
            module.take("weight_hh" + suffix, rows, hidden).T,
        ]
        if biased:
            arrays += [module.take(name + suffix, rows) for name in _NAMES[2:]]
        elif is_cell and module.has("bias"):
            arrays += _equinox_biases(form, module, hidden)
        return form.imported(Weights(*arrays))

    stack = [[member(layer, d) for d in range(directions)] for layer in range(layers)]
    module.check_all_read(cell.name)
    return join(stack)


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
