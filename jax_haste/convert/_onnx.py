"""ONNX's LSTM, GRU and RNN operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, join, read, refuse, split

_ACTIVATIONS = {
    "lstm": {"tanh": ["Sigmoid", "Tanh", "Tanh"]},
    "gru": {"tanh": ["Sigmoid", "Tanh"]},
    "simple_rnn": {"tanh": ["Tanh"], "relu": ["Relu"]},
}
_HARMLESS = ("hidden_size", "direction", "layout", "activation_alpha", "activation_beta")


def _format(cell: RecurrentFunction) -> Format:
    return Format("ONNX", cell, lstm="iofg", gru="zrn", simple_rnn="h")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _check_attributes(name: str, attributes: Mapping[str, Any], directions: int) -> None:
    if name == "gru" and not attributes.get("linear_before_reset"):
        raise refuse("a GRU with linear_before_reset=0, ONNX's default (reset before the matmul),")
    for key, value in attributes.items():
        if key == "activations":
            given = [_text(each).capitalize() for each in value]
            if given not in [each * directions for each in _ACTIVATIONS[name].values()]:
                raise refuse(f"activations={[_text(each) for each in value]}")
        elif key == "P":
            raise refuse("an LSTM with peepholes (P)")
        elif key not in (*_HARMLESS, "linear_before_reset") and (key != "input_forget" or value):
            raise refuse(f"{key}={value!r}")


def _import(form: Format, w: Any, r: Any, b: Any, attributes: Mapping[str, Any]) -> list[Layer]:
    direction = _text(attributes.get("direction", "forward"))
    _checks.choice("direction", direction, ("forward", "reverse", "bidirectional"))
    directions = 1 + (direction == "bidirectional")
    _check_attributes(form.function.name, attributes, directions)
    hidden = attributes.get("hidden_size") or read("R", r, None, None, None).shape[2]
    rows = form.gates * hidden
    arrays = [read("W", w, directions, rows, None), read("R", r, directions, rows, hidden)]
    if b is not None:
        arrays += np.split(read("B", b, directions, 2 * rows), 2, axis=1)
    return [form.imported(Weights(*(array[d].T for array in arrays))) for d in range(directions)]


def from_onnx(
    cell: RecurrentFunction, W: Any, R: Any, B: Any, attributes: Any, P: Any = None
) -> dict[str, Any]:
    """Converts a node's operands (B may be None), given its attributes as a dict.

    For a stack, pass a list of each. Pass the node's peepholes P, if any, to have them checked.
    """
    form = _format(cell)
    if P is not None and np.any(P):
        raise refuse("an LSTM with peepholes (P)")
    if isinstance(attributes, Mapping):
        return join([_import(form, W, R, B, attributes)])
    if not isinstance(attributes, list | tuple) or not all(
        isinstance(a, Mapping) for a in attributes
    ):
        raise TypeError(
            f"attributes must be a dict of the node's, but got {type(attributes).__name__}"
        )
    return join([_import(form, *node) for node in zip(W, R, B, attributes, strict=True)])


def to_onnx(
    cell: RecurrentFunction, params: Mapping[str, Any], *, activation: str = "tanh"
) -> tuple[Any, ...]:
    """Returns `(W, R, B, attributes)` for one node. A stack gives a list of each."""
    form = _format(cell)
    _checks.choice("activation", activation, _ACTIVATIONS[cell.name])

    def export(directions: list[Layer]) -> tuple[Any, ...]:
        members: Any = [form.exported(layer, always_biased=True) for layer in directions]
        w, r, *biases = (
            np.stack([array.T for array in each]) for each in zip(*members, strict=True)
        )
        attributes = {
            "hidden_size": r.shape[2],
            "direction": "bidirectional" if len(directions) == 2 else "forward",
            "activations": _ACTIVATIONS[cell.name][activation] * len(directions),
        }
        if form.splits_bias:
            attributes["linear_before_reset"] = 1
        return w, r, np.concatenate(biases, axis=1), attributes

    nodes = [export(directions) for directions in split(cell, params)]
    return nodes[0] if len(nodes) == 1 else tuple(map(list, zip(*nodes, strict=True)))
