"""ONNX's LSTM, GRU and RNN operators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, check_mapping, read, refuse, to_numpy
from jax_haste.convert._options import Options, check_export, confirm
from jax_haste.convert._stack import join, rows_of, runnable, shared, split

_ACTIVATIONS = {
    "lstm": {"tanh": ["Sigmoid", "Tanh", "Tanh"]},
    "gru": {"tanh": ["Sigmoid", "Tanh"]},
    "simple_rnn": {"tanh": ["Tanh"], "relu": ["Relu"]},
}
# Attributes that are read elsewhere, or that change nothing in the maths of the cells here.
_ALLOWED = (
    *("hidden_size", "direction", "activations", "linear_before_reset"),
    *("layout", "output_sequence", "activation_alpha", "activation_beta"),
)
_ABOUT_ORDER = " ONNX keeps the input's order, so give the module keep_order=True as well."


def _format(cell: RecurrentFunction) -> Format:
    return Format("ONNX", cell, lstm="iofg", gru="zrn", simple_rnn="h")


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else value


def _direction(attributes: Mapping[str, Any]) -> str:
    direction = _text(attributes.get("direction") or "forward")
    _checks.choice("direction", direction, ("forward", "reverse", "bidirectional"))
    return direction


def _activations(name: str, attributes: Mapping[str, Any], directions: int) -> list[str]:
    """This library's name for the activation of each direction."""
    given = [_text(each) for each in attributes.get("activations") or ()]
    if not given:
        return ["tanh"] * directions
    size = len(_ACTIVATIONS[name]["tanh"])
    # The RNN's default has two entries whatever its direction, and a one-way node reads the first.
    used = given[:directions] if name == "simple_rnn" and len(given) == 2 else given
    names = {tuple(theirs): ours for ours, theirs in _ACTIVATIONS[name].items()}
    groups = [tuple(map(str.capitalize, used[i : i + size])) for i in range(0, len(used), size)]
    if len(groups) != directions or any(group not in names for group in groups):
        raise refuse(f"a {_direction(attributes)} {name} with activations={given}")
    return [names[group] for group in groups]


def _check_variant(name: str, attributes: Mapping[str, Any], peepholes: Any) -> None:
    if name == "gru" and not attributes.get("linear_before_reset"):
        raise refuse("a GRU with linear_before_reset=0, ONNX's default (reset before the matmul),")
    if peepholes is not None and np.any(to_numpy(peepholes)):
        raise refuse("an LSTM with peepholes (P)")
    for key, value in attributes.items():
        if key not in _ALLOWED and value is not None and (key != "input_forget" or value):
            raise refuse(f"{key}={value!r}")


def _import(
    form: Format, w: Any, r: Any, b: Any, attributes: Mapping[str, Any], directions: int
) -> list[Layer]:
    hidden = attributes.get("hidden_size") or read("R", r, None, None, None).shape[2]
    rows = form.gates * hidden
    arrays = [read("W", w, directions, rows, None), read("R", r, directions, rows, hidden)]
    if b is not None:
        arrays += np.split(read("B", b, directions, 2 * rows), 2, axis=1)
    return [form.imported(Weights(*(array[d].T for array in arrays))) for d in range(directions)]


def from_onnx(
    cell: RecurrentFunction,
    W: Any,
    R: Any,
    B: Any,
    attributes: Any,
    P: Any = None,
    *,
    activation: str = "tanh",
    reverse: bool = False,
) -> dict[str, Any]:
    """Converts a node's operands (B may be None), given its attributes as a dict.

    For a stack, pass a list of each. Pass the node's peepholes P, if any, to have them checked.
    `activation` and `reverse` must agree with the attributes. The result cannot carry them, so pass
    them to the layer that runs it too.
    """
    form, nodes = _format(cell), [(W, R, B, attributes, P)]
    if isinstance(attributes, list | tuple):
        B, P = ([None] * len(attributes) if each is None else each for each in (B, P))
        nodes = rows_of(W=W, R=R, B=B, attributes=attributes, P=P)
    stack, directions, activations = [], [], []
    for w, r, b, settings, peepholes in nodes:
        check_mapping("attributes", settings, "a dict of the node's")
        _check_variant(cell.name, settings, peepholes)
        directions.append(_direction(settings))
        count = 2 if directions[-1] == "bidirectional" else 1
        activations += _activations(cell.name, settings, count)
        stack.append(_import(form, w, r, b, settings, count))
    is_reversed = shared("directions", directions) == "reverse"
    stack, needed = runnable(cell, stack), Options(shared("activations", activations), is_reversed)
    confirm(cell, needed, Options(activation, reverse), _ABOUT_ORDER)
    return join(stack)


def to_onnx(
    cell: RecurrentFunction,
    params: Mapping[str, Any],
    *,
    activation: str = "tanh",
    reverse: bool = False,
) -> tuple[Any, ...]:
    """Returns `(W, R, B, attributes)` for one node. A stack gives a list of each."""
    form, stack = _format(cell), split(cell, params)
    check_export(cell, stack, Options(activation, reverse))
    one_way = "reverse" if reverse else "forward"

    def export(directions: list[Layer]) -> tuple[Any, ...]:
        members: Any = [form.exported(layer, always_biased=True) for layer in directions]
        w, r, *biases = (
            np.stack([array.T for array in each]) for each in zip(*members, strict=True)
        )
        attributes = {
            "hidden_size": r.shape[2],
            "direction": "bidirectional" if len(directions) == 2 else one_way,
            "activations": _ACTIVATIONS[cell.name][activation] * len(directions),
        }
        if form.splits_bias:
            attributes["linear_before_reset"] = 1
        return w, r, np.concatenate(biases, axis=1), attributes

    nodes = [export(directions) for directions in stack]
    return nodes[0] if len(nodes) == 1 else tuple(map(list, zip(*nodes, strict=True)))
