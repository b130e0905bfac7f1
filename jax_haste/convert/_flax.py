"""`nn.LSTMCell`, `OptimizedLSTMCell`, `GRUCell` and `SimpleCell`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, join, lookup, split


class _Cell(NamedTuple):
    """Flax has a Dense for each gate, from the input ("i" + gate) and from h ("h" + gate)."""

    gates: tuple[str, ...]
    biased: tuple[str, ...]
    classes: str
    replacement: str


_CELLS = {
    "lstm": _Cell(("i", "g", "f", "o"), ("hi", "hg", "hf", "ho"), "(Optimized)?LSTMCell", "LSTM"),
    "gru": _Cell(("z", "r", "n"), ("iz", "ir", "in", "hn"), "GRUCell", "GRU"),
    "simple_rnn": _Cell(("",), ("i",), "SimpleCell", "SimpleRNN"),
}


def _format(cell: RecurrentFunction) -> Format:
    return Format("Flax", cell, lstm="igfo", gru="zrn", simple_rnn="h")


def _import(form: Format, denses: Mapping[str, Any], path: str) -> Layer:
    flax = _CELLS[form.function.name]
    flat = {
        f"{path}{dense}/{name}": getattr(value, "value", value)  # unboxes nn.Partitioned
        for dense, arrays in denses.items()
        for name, value in arrays.items()
    }
    first = lookup(flat, f"{path}i{flax.gates[0]}/kernel", None, None)
    inputs, hidden = first.shape

    def kernel(side: str, rows: int) -> np.ndarray:
        return np.hstack(
            [lookup(flat, f"{path}{side}{g}/kernel", rows, hidden) for g in flax.gates]
        )

    def bias(side: str) -> np.ndarray:
        zeros = np.zeros(hidden, first.dtype)
        names = (side + gate for gate in flax.gates)
        return np.hstack(
            [lookup(flat, f"{path}{n}/bias", hidden) if n in flax.biased else zeros for n in names]
        )

    return form.imported(Weights(kernel("i", inputs), kernel("h", hidden), bias("i"), bias("h")))


def from_flax(cell: RecurrentFunction, params: Mapping[str, Any]) -> dict[str, Any]:
    """Converts the parameters of a Flax cell, or every such cell within a model's.

    Within a model, `nn.RNN`'s "cell" level goes, and a name such as "OptimizedLSTMCell_0" becomes
    "LSTM_0". All else stays as it is.
    """
    form, converted = _format(cell), []
    flax = _CELLS[cell.name]
    denses = {side + gate for side in "ih" for gate in flax.gates}

    def is_cell(node: Any) -> bool:
        return isinstance(node, Mapping) and bool(node) and set(node) <= denses

    def visit(node: Any, path: str) -> Any:
        if is_cell(node):
            converted.append(path)
            return _import(form, node, path)
        if not isinstance(node, Mapping):
            return node
        if set(node) == {"cell"} and is_cell(node["cell"]):
            return visit(node["cell"], path + "cell/")
        result: dict[str, Any] = {}
        for name, child in node.items():
            renamed = (
                re.sub(f"^{flax.classes}(?=_\\d+$)", flax.replacement, name)
                if is_cell(child)
                else name
            )
            if renamed in result:
                raise ValueError(
                    f"two cells would both be named {path}{renamed}; convert each on its own"
                )
            result[renamed] = visit(child, f"{path}{name}/")
        return result

    result = visit(params, "")
    if not converted:
        came = list(params) if isinstance(params, Mapping) else type(params).__name__
        raise ValueError(
            f"params has {came}, and nowhere the keys {sorted(denses)} of a Flax {cell.name} cell"
        )
    return result


def to_flax(cell: RecurrentFunction, params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a Flax cell's parameters. A stack gives one cell's under each of its keys."""
    form = _format(cell)
    flax = _CELLS[cell.name]

    def export(layer: Layer) -> dict[str, Any]:
        weights: Any = form.exported(layer, always_biased=True)
        denses = {}
        for gate, w, r, b, b_r in zip(
            flax.gates, *(np.split(v, form.gates, -1) for v in weights), strict=True
        ):
            both = {"i" + gate, "h" + gate} <= set(flax.biased)
            for name, kernel, bias in (("i" + gate, w, b), ("h" + gate, r, b_r)):
                denses[name] = {"kernel": kernel}
                if name in flax.biased:
                    denses[name]["bias"] = bias if both else b + b_r
        return denses

    return join([[export(layer) for layer in directions] for directions in split(cell, params)])
