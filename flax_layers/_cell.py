"""A single step as a Flax cell."""

from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from flax_layers import _common
from jax_haste.extend import Initializer, check_step_input


class RecurrentCell(nn.RNNCellBase):
    """An `nn.RNNCellBase` with a single layer's parameters. The attributes are `RecurrentLayer`'s.

    Zoneout draws from the "zoneout" stream and DropConnect from "dropout", so train under
    `nn.RNN(cell, split_rngs={"params": False, "dropout": False, "zoneout": True})`.
    """

    function: ClassVar[Any]  # such as jax_haste.lstm; static, or Flax would wrap it as a method

    features: int
    use_bias: bool = True
    forget_bias: float = 1.0
    activation: str = "tanh"
    dropout: float = 0.0
    zoneout: float = 0.0
    cell_zoneout: float = 0.0
    deterministic: bool | None = None
    dtype: Any = None
    param_dtype: Any = jnp.float32
    precision: Any = None
    implementation: str | None = None
    kernel_init: Initializer | None = None
    recurrent_kernel_init: Initializer | None = None
    bias_init: Initializer | None = None
    kernel_transform: Callable[[Array], Array] | None = None
    recurrent_transform: Callable[[Array], Array] | None = None
    bias_transform: Callable[[Array], Array] | None = None

    @nn.compact
    def __call__(
        self, carry: Any, inputs: Array, deterministic: bool | None = None
    ) -> tuple[Any, Array]:
        """Takes one step over `inputs` of `[*batch, C]`, and returns `(carry, y)`."""
        inputs = check_step_input(inputs)
        params = _common.declare(self, self, inputs.shape[-1])
        training = _common.is_training(
            self,
            deterministic,
            dropout=self.dropout,
            zoneout=self.zoneout,
            cell_zoneout=self.cell_zoneout,
        )
        keys = _common.keys(self, training, ("zoneout",))
        return self.function.step(
            params, carry, inputs, key=keys, deterministic=not training, **_common.options(self)
        )

    @nn.nowrap
    def initialize_carry(self, rng: Any, input_shape: tuple[int, ...]) -> Any:
        """Returns zeros for inputs of `input_shape`, `[*batch, C]`."""
        return _common.zero_carry(self, tuple(input_shape[:-1]))

    @property
    def num_feature_axes(self) -> int:
        return 1
