"""Zoneout around any Flax cell."""

import inspect
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from flax_layers import _common
from flax_layers._cell import RecurrentCell
from jax_haste.extend import role_of

_OUTPUT_IS_H = (
    RecurrentCell,
    nn.LSTMCell,
    nn.OptimizedLSTMCell,
    nn.ConvLSTMCell,
    nn.GRUCell,
    nn.MGUCell,
    nn.SimpleCell,
)


def _index_of_h(carry: Any) -> int:
    """Which of the carry's arrays is h: the last that is named so, or else the last."""
    paths = [path for path, _ in jax.tree.leaves_with_path(carry)]
    roles = [role_of(jax.tree_util.keystr(path[-1:], simple=True)) for path in paths]
    if "h" in roles:
        return max(index for index, role in enumerate(roles) if role == "h")
    if roles[-1] == "c":
        raise TypeError(
            f"ZoneoutWrapper cannot tell which of {list(map(jax.tree_util.keystr, paths))} in the "
            "carry is h. Name that field h or hidden."
        )
    return len(roles) - 1


class ZoneoutWrapper(nn.RNNCellBase):
    """Zones out h: the array of the cell's carry that is named h or hidden, or else its last.

    A cell that outputs h outputs the result. The wrapper draws from the "zoneout" stream, which
    `nn.RNN` must split per step. It hands `deterministic` on to a cell that has none of its own.
    """

    cell: Any
    rate: float
    deterministic: bool | None = None

    @nn.compact
    def __call__(
        self, carry: Any, inputs: Array, deterministic: bool | None = None
    ) -> tuple[Any, Any]:
        training = _common.is_training(self, deterministic, rate=self.rate)
        fresh, y = self.cell(carry, inputs, **self._options_of_cell(deterministic))
        (leaves, structure), index = jax.tree.flatten(fresh), _index_of_h(fresh)
        old, new = jax.tree.leaves(carry)[index], leaves[index]
        if training:
            keeps = jax.random.bernoulli(_common.draw(self, "zoneout"), float(self.rate), new.shape)
            h = jnp.where(keeps, old, new)
        else:
            h = self.rate * old + (1 - self.rate) * new if self.rate else new
        if y is new or isinstance(self.cell, _OUTPUT_IS_H):
            y = h.astype(y.dtype)
        leaves[index] = h.astype(new.dtype)
        return jax.tree.unflatten(structure, leaves), y

    @nn.nowrap
    def _options_of_cell(self, deterministic: bool | None) -> dict[str, bool]:
        deterministic = self.deterministic if deterministic is None else deterministic
        # Flax refuses `deterministic` in the call of a module that has it as an attribute.
        if deterministic is None or getattr(self.cell, "deterministic", None) is not None:
            return {}
        takes_it = "deterministic" in inspect.signature(self.cell.__call__).parameters
        return {"deterministic": deterministic} if takes_it else {}

    @nn.nowrap
    def initialize_carry(self, rng: Any, input_shape: tuple[int, ...]) -> Any:
        return self.cell.initialize_carry(rng, input_shape)

    @property
    def num_feature_axes(self) -> int:
        return self.cell.num_feature_axes
