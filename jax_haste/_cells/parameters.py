"""The shapes and initial values of parameters."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import initializers
from jax.typing import DTypeLike

type Params = Mapping[str, Array]
type Initializer = Callable[..., Any]


def real_of(dtype: DTypeLike) -> Any:
    """The dtype of a layer's state and sums."""
    return jnp.dtype(jnp.float64 if jnp.dtype(dtype) == jnp.float64 else jnp.float32)


def layer_name(layer: int, direction: int) -> str:
    """Where a stack keeps the parameters of one of its members."""
    return f"l{layer}" + "_reverse" * direction


def is_layer_name(name: str) -> bool:
    return re.fullmatch(r"l\d+(_reverse)?", name) is not None


def centred_uniform(bound: float) -> Initializer:
    return lambda key, shape, dtype: jax.random.uniform(key, shape, dtype, -bound, bound)


def _damped_gains(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """The LayerNorm LSTM's gains: 1 on xW, and 0.25 on hR.

    With 1 on hR the recurrence is chaotic, and gradients grow exponentially with T. With 0.5 that
    still happens to some small layers.
    """
    return jnp.ones(shape, dtype).at[1].set(0.25)


@dataclass(frozen=True)
class Parameter:
    """An array whose last axis holds H values, for each gate if it is `gated`."""

    name: str
    default: Initializer
    rows: Literal["input", "hidden"] | int | None = None
    gated: bool = True
    optional: bool = False
    gate_defaults: Mapping[str, Initializer] = field(default_factory=dict)

    @property
    def per_unit(self) -> bool:
        """Whether it acts on each unit alone, and so is no operand of a matmul."""
        return not isinstance(self.rows, str)

    def dtype_in(self, layer: DTypeLike, given: DTypeLike) -> Any:
        """The dtype in which a layer of dtype `layer` uses a value of dtype `given`.

        A 16-bit layer rounds only its matrices. A per-unit value acts in the same way at every
        step, so its rounding error would compound, and keeping it in float32 costs nothing.
        """
        return real_of(layer) if self.per_unit and given != layer else layer

    def shape(self, gates: str, input_size: int, hidden_size: int) -> tuple[int, ...]:
        columns = hidden_size * (len(gates) if self.gated else 1)
        if isinstance(self.rows, str):
            return (input_size if self.rows == "input" else hidden_size, columns)
        return (columns,) if self.rows is None else (self.rows, columns)

    def initializer(
        self, gates: str, custom: Initializer | None, forget_bias: float
    ) -> Initializer:
        """Initialises each gate on its own. A result may be boxed, as by `nn.with_partitioning`."""
        names = gates if self.gated else "_"

        def join(dtype: DTypeLike, *parts: Array) -> Array:
            offsets = [forget_bias * (self.name == "bias" and gate == "f") for gate in names]
            shifted = [part + offset for part, offset in zip(parts, offsets, strict=True)]
            return jnp.concatenate(shifted, axis=-1).astype(dtype)

        def initialize(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
            each = (*shape[:-1], shape[-1] // len(names))
            parts = [
                (custom or self.gate_defaults.get(gate, self.default))(
                    gate_key, each, real_of(dtype)
                )
                for gate, gate_key in zip(names, jax.random.split(key, len(names)), strict=True)
            ]
            return jax.tree.map(lambda *leaves: join(dtype, *leaves), *parts)

        return initialize


KERNEL = Parameter("kernel", initializers.glorot_uniform(), "input")
RECURRENT_KERNEL = Parameter("recurrent_kernel", initializers.orthogonal(), "hidden")
RECURRENT_SCALE = Parameter("recurrent_scale", centred_uniform(0.5))
BIAS = Parameter("bias", initializers.zeros, optional=True)
RECURRENT_BIAS = Parameter("recurrent_bias", initializers.zeros, optional=True)
GAMMA = Parameter("gamma", initializers.ones)
GAMMA_PAIR = Parameter("gamma", initializers.ones, 2)
DAMPED_GAMMA_PAIR = Parameter("gamma", _damped_gains, 2)
GAMMA_H = Parameter("gamma_h", initializers.ones, gated=False)
BETA_H = Parameter("beta_h", initializers.zeros, gated=False)
# With a zero candidate, leading zero frames would hold the state at LayerNorm's singular point.
# The GRU's is wider: with the LSTM's, one GRU in fifteen is chaotic at H = 32. A smaller gain on hR
# would cure that too, but makes the GRU train more slowly.
NORMED_BIAS = Parameter(
    "bias",
    initializers.zeros,
    gate_defaults={"g": centred_uniform(0.5), "n": centred_uniform(1.5)},
)
