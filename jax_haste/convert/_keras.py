"""Keras's `LSTM`, `GRU` and `SimpleRNN`, their cells, and `RNN` and `Bidirectional` around them."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, check_mapping, read, refuse
from jax_haste.convert._options import Options, activations_of, check_export, confirm
from jax_haste.convert._stack import Stack, cannot_stack, join, rows_of, runnable, shared, split

type Config = Mapping[str, Any]

_CLASSES = {"lstm": "LSTM", "gru": "GRU", "simple_rnn": "SimpleRNN"}
_ABOUT_ORDER = (
    " With go_backwards Keras returns the last step's output first, as the module does. "
    "The function keeps the input's order, so flip its y along time."
)


def _format(cell: RecurrentFunction) -> Format:
    return Format("Keras", cell, lstm="ifgo", gru="zrn", simple_rnn="h")


def _required(cell: RecurrentFunction) -> dict[str, tuple[Any, ...]]:
    """The settings that decide a layer's maths, and the values that they may have."""
    required: dict[str, tuple[Any, ...]] = {"activation": activations_of(cell)}
    if not cell.cell.has_activation:
        required["recurrent_activation"] = ("sigmoid",)
    return {**required, "reset_after": (True,)} if cell.name == "gru" else required


def _forward(config: Config) -> Config:
    """The layer's own settings, which `Bidirectional` keeps in the layer that it wraps."""
    return config["layer"]["config"] if "layer" in config else config


def _cells(config: Config) -> list[list[Config]]:
    """The settings of each cell within one Keras layer, by depth and then by direction."""
    if "layer" in config:
        if config.get("merge_mode", "concat") != "concat":
            raise refuse(f"Bidirectional with merge_mode={config['merge_mode']!r}")
        if _forward(config).get("go_backwards"):
            raise refuse("Bidirectional around a layer with go_backwards=True")
        backward = config.get("backward_layer") or config["layer"]
        directions = _cells(_forward(config)) + _cells(backward["config"])
        if len(directions) != 2:
            raise cannot_stack("Bidirectional around stacked cells keeps its directions apart")
        return [directions[0] + directions[1]]
    if "cell" in config:
        return _cells(config["cell"]["config"])
    if "cells" in config:
        return [row for cell in config["cells"] for row in _cells(cell["config"])]
    return [[config]]


def _check_cell(function: RecurrentFunction, config: Config) -> None:
    for name, allowed in _required(function).items():
        if name not in config:
            raise ValueError(f"config lacks {name!r}; pass a Keras {function.name}'s get_config()")
        if config[name] not in allowed:
            raise refuse(f"{name}={config[name]!r}")


def _import(form: Format, weights: Sequence[Any], cells: list[list[Config]]) -> Stack:
    """Converts one Keras layer, whose weights list each cell's arrays in turn."""
    count = sum(3 if cell.get("use_bias", True) else 2 for row in cells for cell in row)
    if len(weights) != count:
        raise ValueError(
            f"weights has {len(weights)} arrays, but a layer with this config has {count}"
        )
    remaining = iter(weights)

    def member(config: Config) -> Layer:
        kernel, recurrent = next(remaining), next(remaining)
        hidden = config.get("units") or len(recurrent)
        columns = form.gates * hidden
        arrays = [
            read("kernel", kernel, None, columns),
            read("recurrent_kernel", recurrent, hidden, columns),
        ]
        if config.get("use_bias", True):
            shape = (2, columns) if form.splits_bias else (columns,)
            arrays += [*np.atleast_2d(read("bias", next(remaining), *shape))]
        return form.imported(Weights(*arrays))

    return [[member(cell) for cell in row] for row in cells]


def _is_reversed(configs: list[Config]) -> bool:
    """Keras does not flip a backward layer's outputs, so the layers above it run backward too."""
    flags = [bool(_forward(config).get("go_backwards")) for config in configs]
    if len(set(itertools.accumulate(flags, operator.xor))) > 1:
        raise cannot_stack(
            f"with go_backwards={flags} its layers run in different directions, as each "
            "go_backwards layer flips time for all the layers above it"
        )
    return flags[0]


def from_keras(
    cell: RecurrentFunction,
    weights: Sequence[Any],
    config: Any,
    *,
    activation: str = "tanh",
    reverse: bool = False,
) -> dict[str, Any]:
    """Converts `layer.get_weights()`, given `layer.get_config()`. A stack takes lists.

    `activation` and `reverse` (Keras's `go_backwards`) must agree with the config. The result
    cannot carry them, so pass them to the layer that runs it too.
    """
    form, is_stack = _format(cell), isinstance(config, list | tuple)
    stack, activations = [], []
    for arrays, each in (
        rows_of(weights=weights, config=config) if is_stack else [(weights, config)]
    ):
        check_mapping("config", each, "layer.get_config()")
        cells = _cells(each)
        for settings in itertools.chain(*cells):
            _check_cell(cell, settings)
            activations.append(settings["activation"])
        stack += _import(form, arrays, cells)
    stack, configs = runnable(cell, stack), list(config) if is_stack else [config]
    needed = Options(shared("activations", activations), _is_reversed(configs))
    if not all(_forward(each).get("return_sequences", True) for each in configs[:-1]):
        raise cannot_stack("a layer below the top has return_sequences=False")
    confirm(cell, needed, Options(activation, reverse), _ABOUT_ORDER)
    return join(stack)


def to_keras(
    cell: RecurrentFunction,
    params: Mapping[str, Any],
    *,
    activation: str = "tanh",
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Returns `(weights, config)`, for `set_weights` and `from_config`. A stack gives lists."""
    form, stack = _format(cell), split(cell, params)
    check_export(cell, stack, Options(activation, reverse))

    def export(index: int, directions: list[Layer]) -> tuple[list[np.ndarray], dict[str, Any]]:
        arrays = []
        for layer in directions:
            kernel, recurrent, *biases = form.exported(layer)
            arrays += [kernel, recurrent]
            if biased := biases[0] is not None:
                arrays.append(np.array(biases if form.splits_bias else biases[0]))
        config = {name: allowed[0] for name, allowed in _required(cell).items()}
        config |= {
            "units": len(recurrent),
            "use_bias": biased,
            "activation": activation,
            "return_sequences": True,
            "go_backwards": bool(reverse) and index == 0,  # the first flips time for the rest
        }
        if len(directions) == 1:
            return arrays, config
        inner = {"module": "keras.layers", "class_name": _CLASSES[cell.name], "config": config}
        return arrays, {"layer": inner, "merge_mode": "concat"}

    layers = [export(index, directions) for index, directions in enumerate(stack)]
    return layers[0] if len(layers) == 1 else ([w for w, _ in layers], [c for _, c in layers])
