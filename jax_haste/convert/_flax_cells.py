"""Finds the recurrent cells in a tree of Flax variables, and converts one cell's weights."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

import jax_haste
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, listed, read

type Path = tuple[str, ...]
type Leaves = dict[Path, Any]


class Layout(NamedTuple):
    """How a Flax cell spreads its gates over Dense layers, in the gate order `order`."""

    order: str
    from_input: tuple[str, ...]
    from_hidden: tuple[str, ...]
    biased: tuple[str, ...]

    @property
    def denses(self) -> tuple[str, ...]:
        return self.from_input + self.from_hidden


_LSTM_HIDDEN = ("hi", "hg", "hf", "ho")
LINEN = {
    "lstm": Layout("igfo", ("ii", "ig", "if", "io"), _LSTM_HIDDEN, _LSTM_HIDDEN),
    "gru": Layout("zrn", ("iz", "ir", "in"), ("hz", "hr", "hn"), ("iz", "ir", "in", "hn")),
    "simple_rnn": Layout("h", ("i",), ("h",), ("i",)),
}
_LAYOUTS = (
    *LINEN.items(),
    # NNX's LSTMCell is linen's but for one name. Its other cells have one Dense for all gates.
    ("lstm", LINEN["lstm"]._replace(from_input=("ii", "ig", "if_", "io"))),
    ("lstm", Layout("ifgo", ("dense_i",), ("dense_h",), ("dense_h",))),
    ("gru", Layout("rzn", ("dense_i",), ("dense_h",), ("dense_i",))),
    ("simple_rnn", Layout("h", ("dense_i",), ("dense_h",), ("dense_i",))),
)
_FUSED = {"kernel", "recurrent_kernel", "bias", "recurrent_bias"}
RNGS = "rngs"  # NNX keeps a module's random streams beside its weights, under this name


class Cell(NamedTuple):
    """A Flax cell in a tree, or with no `layout` one layer and direction of this library's."""

    kind: str  # such as "lstm"
    path: Path
    layout: Layout | None
    arrays: Leaves  # by their paths within the cell
    sizes: tuple[int, ...]  # any leading axes, then C and H


def text(path: Path) -> str:
    return "/".join(path)


def flax_format(function: RecurrentFunction) -> Format:
    return Format("Flax", function, **{kind: layout.order for kind, layout in LINEN.items()})


def path_of(keys: tuple[Any, ...]) -> Path:
    """A leaf's path, without the "value" level of `nn.Partitioned`, `nnx.Param` and their files."""
    names = [jax.tree_util.keystr((key,), simple=True) for key in keys]
    boxes = [isinstance(key, jax.tree_util.GetAttrKey) for key in keys[:-1]] + [True]
    return tuple(n for n, box in zip(names, boxes, strict=False) if not (box and n == "value"))


def leaves_of(tree: Any) -> Leaves:
    return {path_of(keys): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def _sizes(arrays: Leaves, kernel: Path, recurrent: Path, gates: int) -> tuple[int, ...] | None:
    """A cell's sizes, if the shapes are those of one with `gates` gates in each kernel."""
    w, r = (np.shape(arrays.get(path, ())) for path in (kernel, recurrent))
    if min(len(w), len(r)) < 2 or r[-1] != gates * r[-2]:
        return None
    return (*w[:-1], r[-2])


def _recognise(path: Path, arrays: Leaves) -> Cell | None:
    names = {inner[0] for inner in arrays}
    # The best fit comes first. A cell that lacks a few Dense layers still counts as one, so that
    # the error can name them.
    for kind, layout in sorted(_LAYOUTS, key=lambda each: len(set(each[1].denses) - names)):
        if names <= set(layout.denses) and 2 * len(names) > len(layout.denses):
            kernel, recurrent = (
                (next(name for name in side if name in names), "kernel")
                for side in (layout.from_input, layout.from_hidden)
            )
            gates = len(layout.order) // len(layout.from_hidden)
            if sizes := _sizes(arrays, kernel, recurrent, gates):
                return Cell(kind, path, layout, arrays, sizes)
    if names <= _FUSED:
        for kind, layout in LINEN.items():
            if sizes := _sizes(arrays, ("kernel",), ("recurrent_kernel",), len(layout.order)):
                return Cell(kind, path, None, arrays, sizes)
    return None


def find_cells(leaves: Mapping[Path, Any]) -> list[Cell]:
    """Every LSTM, GRU and simple RNN in a tree, be it Flax's or this library's."""
    nodes: dict[Path, Leaves] = defaultdict(dict)
    for path, leaf in leaves.items():
        for depth in range(len(path)):
            if path[depth] != RNGS:
                nodes[path[:depth]][path[depth:]] = leaf
    return [cell for path, arrays in nodes.items() if (cell := _recognise(path, arrays))]


def imported(cell: Cell) -> Layer:
    """This library's parameters for a Flax cell, with the cell's leading axes."""
    layout, (*leading, inputs, hidden) = cell.layout, cell.sizes
    assert layout is not None
    known = [(dense, name) for dense in layout.denses for name in ("kernel", "bias")]
    if unknown := [text(cell.path + inner) for inner in cell.arrays if inner not in known]:
        raise ValueError(f"the weights have {listed(unknown)}, which no Flax {cell.kind} cell has")
    columns = hidden * len(layout.order) // len(layout.from_input)

    def take(dense: str, name: str, *rows: int) -> np.ndarray:
        key = repr(text((*cell.path, dense, name)))
        if (dense, name) not in cell.arrays:
            raise ValueError(f"the weights lack the key {key}")
        return read(key, cell.arrays[dense, name], *leading, *rows, columns)

    sides = (layout.from_input, layout.from_hidden)
    kernels = [
        np.concatenate([take(dense, "kernel", rows) for dense in side], axis=-1)
        for side, rows in zip(sides, (inputs, hidden), strict=True)
    ]

    def bias(dense: str) -> np.ndarray:
        if dense in layout.biased or (dense, "bias") in cell.arrays:
            return take(dense, "bias")
        return np.zeros((*leading, columns), kernels[0].dtype)

    biases = [np.concatenate([bias(dense) for dense in side], axis=-1) for side in sides]
    form = Format("Flax", getattr(jax_haste, cell.kind), **{cell.kind: layout.order})
    return form.imported(Weights(*kernels, *biases))
