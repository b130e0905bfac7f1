"""A layer's settings and inputs, and the work that all implementations do before the first step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_haste._cells.definitions import Cell, State, layer_norm
from jax_haste._cells.parameters import Params, real_of


@dataclass(frozen=True)
class Settings:
    """All that is fixed when a layer is compiled."""

    cell: Cell
    hidden: int
    activation: str
    precision: Any
    exact: bool  # float32 must be true float32
    blends: tuple[float, float]  # the zoneout rates of h and c, in evaluation mode
    time_major: bool
    history: bool  # return the state after every step
    implementation: str | None
    limits: str  # see `restricted` in _runtime/backend.py

    def time_axis(self, ndim: int) -> int:
        """In an array that has a feature axis."""
        return 0 if self.time_major else ndim - 2


class Inputs(NamedTuple):
    params: Params  # in the layer's dtype, like x; per-unit ones may be in real_of(dtype)
    x: Array
    state: State | None  # in real_of(dtype); None for zeros
    control: Array | None  # see control.py
    reverse: Array | None  # a boolean scalar; None for False


class Outputs(NamedTuple):
    state: State
    y: Array
    history: State  # empty unless Settings.history


class Operands(NamedTuple):
    """What the recurrence reads. Each gate is padded with zeros to a width of W."""

    projected: Array  # xW, [..., gates * W]
    recurrent: Array | None  # R, [W, gates * W]
    vectors: list[Array]  # [W] each, in real_of(dtype)


def resize_gates(values: Array, old: int, new: int) -> Array:
    """Pads with zeros, or cuts, each run of `old` values on the last axis."""
    if old == new:
        return values
    *leading, size = values.shape
    runs = values.reshape(*leading, size // old, old)[..., :new]
    padded = jnp.pad(runs, [(0, 0)] * (runs.ndim - 1) + [(0, max(new - old, 0))])
    return padded.reshape(*leading, size // old * new)


def operands(
    settings: Settings,
    params: Params,
    x: Array,
    width: int,
    matmul: Callable[..., Array],
) -> Operands:
    cell, hidden, real = settings.cell, settings.hidden, real_of(x.dtype)

    def widen(values: Array) -> Array:
        return resize_gates(values, hidden, width)

    absent = jnp.zeros_like(params["kernel"], real, shape=params["kernel"].shape[-1:])
    reals = {p.name: params.get(p.name, absent).astype(real) for p in cell.parameters}
    if cell.input_gain is None:
        projected = matmul(x, widen(params["kernel"]), precision=settings.precision)
    else:
        product = matmul(x, params["kernel"], precision=settings.precision)
        gain = jnp.broadcast_to(cell.input_gain(reals), (1,) * (x.ndim - 1) + absent.shape)
        projected = widen((gain * layer_norm(product.astype(real))).astype(x.dtype))
    recurrent = params.get("recurrent_kernel")
    if recurrent is not None:
        recurrent = jnp.pad(widen(recurrent), [(0, width - hidden), (0, 0)])
    return Operands(projected, recurrent, [widen(vector) for vector in cell.vectors(reals)])
