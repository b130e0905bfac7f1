"""Zoneout around any Flax cell."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from flax_layers import _common
from flax_layers._cell import RecurrentCell

_OUTPUT_IS_H = (
    RecurrentCell,
    nn.LSTMCell,
    nn.OptimizedLSTMCell,
    nn.ConvLSTMCell,
    nn.GRUCell,
    nn.MGUCell,
    nn.SimpleCell,
)


class ZoneoutWrapper(nn.RNNCellBase):
    """Zones out h, the last array of the cell's carry. A cell that outputs h outputs the result.

    It draws from the "zoneout" stream, which `nn.RNN` must split per step.
    """

    cell: Any
    rate: float
    deterministic: bool | None = None

    @nn.compact
    def __call__(
        self, carry: Any, inputs: Array, deterministic: bool | None = None
    ) -> tuple[Any, Any]:
        training = _common.is_training(self, deterministic, rate=self.rate)
        old = jax.tree.leaves(carry)[-1]
        carry, y = self.cell(carry, inputs)
        (*others, new), structure = jax.tree.flatten(carry)
        if training:
            keeps = jax.random.bernoulli(_common.draw(self, "zoneout"), float(self.rate), new.shape)
            h = jnp.where(keeps, old, new)
        else:
            h = self.rate * old + (1 - self.rate) * new if self.rate else new
        if y is new or isinstance(self.cell, _OUTPUT_IS_H):
            y = h.astype(y.dtype)
        return jax.tree.unflatten(structure, [*others, h.astype(new.dtype)]), y

    @nn.nowrap
    def initialize_carry(self, rng: Any, input_shape: tuple[int, ...]) -> Any:
        return self.cell.initialize_carry(rng, input_shape)

    @property
    def num_feature_axes(self) -> int:
        return self.cell.num_feature_axes
