"""Keras's `LSTM`, `GRU` and `SimpleRNN`, their cells, and `Bidirectional` around them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jax_haste import _checks
from jax_haste._function import RecurrentFunction
from jax_haste.convert._common import Format, Layer, Weights, join, read, refuse, split

_CLASSES = {"lstm": "LSTM", "gru": "GRU", "simple_rnn": "SimpleRNN"}


def _format(cell: RecurrentFunction) -> Format:
    return Format("Keras", cell, lstm="ifgo", gru="zrn", simple_rnn="h")


def _required(cell: RecurrentFunction) -> dict[str, tuple[Any, ...]]:
    """The settings that decide a layer's maths, and the values that they may have."""
    if cell.cell.has_activation:
        return {"activation": ("tanh", "relu")}
    gated = {"activation": ("tanh",), "recurrent_activation": ("sigmoid",)}
    return {**gated, "reset_after": (True,)} if cell.name == "gru" else gated


def _import(form: Format, weights: Sequence[Any], config: Mapping[str, Any]) -> list[Layer]:
    if "layer" in config:
        if config.get("merge_mode", "concat") != "concat":
            raise refuse(f"Bidirectional with merge_mode={config['merge_mode']!r}")
        half, backward = len(weights) // 2, config.get("backward_layer") or config["layer"]
        if config["layer"]["config"].get("go_backwards"):
            raise refuse("Bidirectional around a layer with go_backwards=True")
        forward = _import(form, weights[:half], config["layer"]["config"])
        return forward + _import(form, weights[half:], backward["config"])
    config = config["cell"]["config"] if "cell" in config else config
    for name, allowed in _required(form.function).items():
        if name not in config:
            raise ValueError(
                f"config lacks {name!r}; pass a Keras {form.function.name}'s get_config()"
            )
        if config[name] not in allowed:
            raise refuse(f"{name}={config[name]!r}")
    count = 3 if config.get("use_bias", True) else 2
    if len(weights) != count:
        raise ValueError(
            f"weights has {len(weights)} arrays, but a layer with this config has {count}"
        )
    hidden = config.get("units") or len(weights[1])
    columns = form.gates * hidden
    arrays = [
        read("kernel", weights[0], None, columns),
        read("recurrent_kernel", weights[1], hidden, columns),
    ]
    if count == 3:
        arrays += (
            [*read("bias", weights[2], 2, columns)]
            if form.splits_bias
            else [read("bias", weights[2], columns)]
        )
    return [form.imported(Weights(*arrays))]


def from_keras(cell: RecurrentFunction, weights: Sequence[Any], config: Any) -> dict[str, Any]:
    """Converts `layer.get_weights()`, given `layer.get_config()`. A stack takes lists."""
    form = _format(cell)
    if isinstance(config, Mapping):
        return join([_import(form, weights, config)])
    if not isinstance(config, Sequence):
        raise TypeError(f"config must be layer.get_config(), but got {type(config).__name__}")
    return join([_import(form, *pair) for pair in zip(weights, config, strict=True)])


def to_keras(
    cell: RecurrentFunction, params: Mapping[str, Any], *, activation: str = "tanh"
) -> tuple[Any, Any]:
    """Returns `(weights, config)`, for `set_weights` and `from_config`. A stack gives lists."""
    form, required = _format(cell), _required(cell)
    _checks.choice("activation", activation, required["activation"])

    def export(directions: list[Layer]) -> tuple[list[np.ndarray], dict[str, Any]]:
        arrays = []
        for layer in directions:
            kernel, recurrent, *biases = form.exported(layer)
            arrays += [kernel, recurrent]
            if biased := biases[0] is not None:
                arrays.append(np.array(biases if form.splits_bias else biases[0]))
        config = {name: allowed[0] for name, allowed in required.items()}
        config |= {
            "units": len(recurrent),
            "use_bias": biased,
            "activation": activation,
            "return_sequences": True,
        }
        if len(directions) == 1:
            return arrays, config
        inner = {"module": "keras.layers", "class_name": _CLASSES[cell.name], "config": config}
        return arrays, {"layer": inner, "merge_mode": "concat"}

    layers = [export(directions) for directions in split(cell, params)]
    return layers[0] if len(layers) == 1 else ([w for w, _ in layers], [c for _, c in layers])
