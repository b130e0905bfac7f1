"""`LSTMCell`, `OptimizedLSTMCell`, `GRUCell` and `SimpleCell`, of linen and NNX."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

import jax_haste
from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste.convert import _nnx
from jax_haste.convert._common import Layer, check_mapping, listed
from jax_haste.convert._flax_cells import (
    LINEN,
    RNGS,
    Cell,
    Leaves,
    Path,
    find_cells,
    flax_format,
    imported,
    leaves_of,
    path_of,
    text,
)
from jax_haste.convert._flax_pairs import pair_cells
from jax_haste.convert._options import activations_of
from jax_haste.convert._stack import join, split

# Flax's classes for each cell, and the layer of flax_layers that replaces them.
_CLASSES = {
    "lstm": ("(Optimized)?LSTMCell", "LSTM"),
    "gru": ("GRUCell", "GRU"),
    "simple_rnn": ("SimpleCell", "SimpleRNN"),
}


def _in_place(kind: str, tree: Mapping[str, Any], converted: Mapping[Path, Layer]) -> Any:
    """Puts each converted cell where the layer that replaces it would be, if it has no name."""
    classes, layer = _CLASSES[kind]
    automatic = re.compile(rf"^(Scan|Checkpoint)*{classes}(?=_\d+$)")

    def visit(node: Any, path: Path) -> Any:
        if path in converted:
            return converted[path]
        if not isinstance(node, Mapping):
            return node
        if set(node) - {RNGS} == {"cell"} and (*path, "cell") in converted:
            return converted[(*path, "cell")]
        result = {}
        for name, child in node.items():
            inner = (*path, str(name))
            if inner in converted and isinstance(name, str):
                name = automatic.sub(layer, name)
            if name in result:
                raise ValueError(
                    f"two cells would both be named {text((*path, name))}; "
                    "pass the new model's variables as like="
                )
            result[name] = visit(child, inner)
        return result

    return visit(tree, ())


def _moved(source: Cell, target: Cell, convert: Callable[[Cell], Layer]) -> Leaves:
    """The source's arrays under the target's paths. They are converted if it was replaced."""
    arrays = source.arrays
    if source.layout and not target.layout:
        # A layer with use_bias=False may leave out a bias, but only one that is zero.
        arrays = {
            (name,): value
            for name, value in convert(source).items()
            if (name,) in target.arrays or np.any(value)
        }
    return {target.path + inner: value for inner, value in arrays.items()}


def _shaped_like(
    kind: str, old: Leaves, like: Any, pairs: Mapping[str, str], convert: Callable[[Cell], Layer]
) -> Any:
    new = leaves_of(like)
    sources, targets = find_cells(old), find_cells(new)
    if not any(target.kind == kind and not target.layout for target in targets):
        raise ValueError(
            f"like has no {_CLASSES[kind][1]} layer among {listed(map(text, new))}; "
            "pass the variables of the model that uses flax_layers"
        )
    source_of = pair_cells(sources, targets, (old, new), pairs)
    in_cells = {source.path + inner for source in sources for inner in source.arrays}
    result = {path: leaf for path, leaf in old.items() if path not in in_cells}
    for target in targets:
        result |= _moved(source_of[target.path], target, convert)

    # Random streams are not weights, so either model may have some that the other lacks.
    result = {path: leaf for path, leaf in new.items() if RNGS in path} | result
    missing = [text(path) for path in new if path not in result]
    unused = [text(path) for path in result if path not in new and RNGS not in path]
    if missing or unused:
        faults = [f"params has nothing for {listed(missing)}"] * bool(missing)
        faults += [f"like has no place for {listed(unused)}"] * bool(unused)
        raise ValueError(
            f"{', and '.join(faults)}. The two must hold the same collections, and the models may "
            "differ only in their recurrent layers, which need use_bias=True for a Flax cell."
        )
    for path, leaf in new.items():
        if np.shape(result[path]) != np.shape(leaf):
            raise ValueError(
                f"{text(path)!r} has shape {np.shape(result[path])}, but {np.shape(leaf)} in like"
            )
    return jax.tree.map_with_path(lambda keys, _: result[path_of(keys)], like)


def from_flax(
    cell: RecurrentFunction,
    params: Any,
    *,
    like: Any = None,
    pairs: Mapping[str, str] | None = None,
    activation: str = "tanh",
) -> Any:
    """Converts the parameters of a Flax cell, or of the cells within a model.

    Args:
      cell: The function that replaces the cells, such as `jax_haste.lstm`.
      params: linen variables, or an NNX state or module. Arrays may have leading axes (seeds).
      like: The new model's variables, which may come from `jax.eval_shape`. The result is then
        shaped like them, and the cells that the new model replaced are converted, of whatever
        kind. Without it, every cell of this kind is converted where it is: `nn.RNN`'s "cell" level
        goes, and a name such as "OptimizedLSTMCell_0" becomes "LSTM_0".
      pairs: With `like`, the new path for an old cell's, as {"GRUCell_0": "encoder"}. It is needed
        only where names and shapes leave a choice, and the error then lists the paths.
      activation: Must agree with the simple cells of an NNX module. Bare weights do not show it.
    """
    flax_format(cell)
    _checks.choice("activation", activation, activations_of(cell))
    tree = _nnx.state_of(params)
    check_mapping("params", tree, "Flax variables, or an NNX state or module")
    leaves = leaves_of(tree)

    def convert(source: Cell) -> Layer:
        _nnx.check_settings(params, source, getattr(jax_haste, source.kind), activation)
        return imported(source)

    if like is not None:
        like = _nnx.state_of(like)
        check_mapping("like", like, "the new model's variables")
        return _shaped_like(cell.name, leaves, like, pairs or {}, convert)
    if pairs:
        raise ValueError("pairs names paths in the new model, so it needs like= too")
    found = [each for each in find_cells(leaves) if each.kind == cell.name and each.layout]
    if not found:
        raise ValueError(
            f"params has {listed(map(text, leaves))}, and nowhere the keys and shapes of a Flax "
            f"{cell.name} cell: {sorted(LINEN[cell.name].denses)}, or NNX's dense_i and dense_h"
        )
    return _in_place(cell.name, tree, {each.path: convert(each) for each in found})


def to_flax(cell: RecurrentFunction, params: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a linen cell's parameters. A stack gives one cell's under each of its keys."""
    form = flax_format(cell)
    layout = LINEN[cell.name]

    def export(layer: Layer) -> dict[str, Any]:
        weights: Any = form.exported(layer, always_biased=True)
        denses = {}
        for from_input, from_hidden, w, r, b, b_r in zip(
            layout.from_input,
            layout.from_hidden,
            *(np.split(v, form.gates, -1) for v in weights),
            strict=True,
        ):
            both = {from_input, from_hidden} <= set(layout.biased)
            for name, kernel, bias in ((from_input, w, b), (from_hidden, r, b_r)):
                denses[name] = {"kernel": kernel}
                if name in layout.biased:
                    denses[name]["bias"] = bias if both else b + b_r
        return denses

    return join([[export(layer) for layer in directions] for directions in split(cell, params)])
