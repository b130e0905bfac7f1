"""The public object of each cell."""

import pkgutil
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jax_haste import _checks
from jax_haste._carry import carry_of, parts_of
from jax_haste._cells.control import Keys, Rates, Steps
from jax_haste._cells.definitions import ACTIVATIONS, Cell
from jax_haste._cells.layer import Settings
from jax_haste._cells.parameters import Params, real_of
from jax_haste._explain import explain
from jax_haste._run import run_layer
from jax_haste._runtime import backend

_PER_STEP = ("mask", "resets", "zoneout_mask")
_SEQUENCE_ONLY = ("seq_lengths", "reverse", "time_major", "return_state_sequence")


class RecurrentFunction:
    """A recurrent layer as a pure function, such as `jax_haste.lstm`."""

    def __init__(self, cell: Cell):
        self.cell = cell
        self.name = self.__name__ = cell.name

    def __repr__(self) -> str:
        return f"jax_haste.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles by name, as a function does."""
        return pkgutil.resolve_name, (f"jax_haste:{self.name}",)

    def init(
        self,
        key: Array,
        input_size: int,
        hidden_size: int,
        *,
        dtype: DTypeLike = jnp.float32,
        use_bias: bool = True,
        forget_bias: float = 1.0,
    ) -> dict[str, Array]:
        """Returns new parameters, as a plain dict of arrays."""
        sizes = _checks.size("input_size", input_size), _checks.size("hidden_size", hidden_size)
        dtype = _checks.float_dtype("dtype", dtype)
        gates, keys = self.cell.gates, jax.random.split(_checks.key(key), len(self.cell.parameters))
        return {
            p.name: p.initializer(gates, None, forget_bias)(own_key, p.shape(gates, *sizes), dtype)
            for p, own_key in zip(self.cell.parameters, keys, strict=True)
            if use_bias or not p.optional
        }

    def zero_carry(
        self, params: Params, batch_shape: int | Sequence[int] = (), dtype: DTypeLike | None = None
    ) -> Any:
        """Returns a carry of zeros, `[*batch_shape, H]`: float32, or float64 if `params` are."""
        params, _, hidden = _checks.params(self.cell, params)
        shape = (
            (*batch_shape, hidden) if isinstance(batch_shape, Sequence) else (batch_shape, hidden)
        )
        if dtype is None:
            dtype = jnp.result_type(*(real_of(value.dtype) for value in params.values()))
        return carry_of(tuple(jnp.zeros(shape, dtype) for _ in range(self.cell.info.states)))

    def __call__(
        self,
        params: Params,
        x: ArrayLike,
        initial_carry: Any = None,
        *,
        seq_lengths: Any = None,
        mask: Any = None,
        resets: Any = None,
        reverse: bool | Array = False,
        time_major: bool = False,
        dropout: float = 0.0,
        zoneout: float = 0.0,
        cell_zoneout: float = 0.0,
        key: Array | Keys | None = None,
        deterministic: bool = False,
        zoneout_mask: Any = None,
        return_state_sequence: bool = False,
        activation: str = "tanh",
        dtype: DTypeLike | None = None,
        precision: Any = None,
        implementation: str | None = None,
    ) -> tuple[Any, Array]:
        """Runs the layer over whole sequences, and returns `(carry, y)`.

        Args:
          params: As from `init`.
          x: `[*batch, T, C]`, or `[T, *batch, C]` with `time_major`. `y`, `mask`, `resets` and
            `zoneout_mask` follow its layout.
          initial_carry: `h` of `[*batch, H]`, or `LSTMCarry(c, h)`. Other named tuples are read by
            their fields' names. Zeros by default. The carry comes back with its type and dtype.
          seq_lengths: Integers `[*batch]`. Later steps are padding, which holds the carry and
            outputs zeros.
          mask: One boolean, or 0 or 1, per step. False is padding.
          resets: Like `mask`. True zeroes the carry before that step.
          reverse: Runs from the last valid step to the first. `y` stays in input order.
          dropout: The rate of DropConnect on the recurrent kernel.
          zoneout: The probability that a unit of h keeps its previous value.
          cell_zoneout: The same for an LSTM's c.
          key: A PRNG key. A rate above 0 needs it, unless `deterministic`.
          deterministic: Evaluation mode: no DropConnect, and zoneout by its expected value.
          zoneout_mask: Booleans shaped like `y`, in place of h's zoneout. True takes the new value.
          return_state_sequence: Gives the carry a time axis, with the state after every step.
          activation: "tanh" or "relu", for the simple RNN and the IndRNNs.
          dtype: What to compute in. By default, the promoted dtype of `x` and `params`. A 16-bit
            dtype rounds `x` and the matrices, and per-unit parameters keep their precision.
          precision: As in `jnp.matmul`.
          implementation: "native", "xla", or None for the faster.
        """
        cell = self.cell
        params, input_size, hidden = _checks.params(cell, params)
        x, batch, count = _checks.sequence(x, time_major)
        if x.shape[-1] != input_size:
            raise ValueError(
                f"x has {x.shape[-1]} features, but params['kernel'] of shape "
                f"{params['kernel'].shape} takes {input_size}"
            )
        state = None
        if initial_carry is not None:
            state = tuple(
                _checks.array("initial_carry", part, "floating", (*batch, hidden))
                for part in parts_of(cell, initial_carry)
            )
        steps = Steps(seq_lengths, mask, resets, zoneout_mask)
        steps = _checks.steps(steps, batch, count, hidden, time_major)
        reverse = _checks.reverse(reverse)

        rates = self._rates(dropout, zoneout, cell_zoneout)
        if zoneout_mask is not None:
            rates = rates._replace(zoneout=0.0)
        drawn, expected = (Rates(), rates) if deterministic else (rates, Rates())
        settings = self._settings(
            hidden,
            time_major,
            precision,
            implementation,
            activation,
            expected,
            return_state_sequence,
        )
        dtype = jnp.result_type(x, *params.values()) if dtype is None else dtype
        dtype, keys = _checks.float_dtype("dtype", dtype), _keys(key, drawn)
        state, y = run_layer(settings, drawn, dtype, params, x, state, steps, reverse, keys)
        return carry_of(state, initial_carry), y

    def step(self, params: Params, carry: Any, x_t: ArrayLike, **options: Any) -> tuple[Any, Array]:
        """Takes one step from `carry` (None for zeros), and returns `(carry, y)`.

        `x_t` is `[*batch, C]`. The options are those of a call that make sense without a time axis.
        """
        if refused := [name for name in _SEQUENCE_ONLY if name in options]:
            raise TypeError(f"step has no time axis, so it does not take {', '.join(refused)}")
        x_t = _checks.step_input(x_t)
        for name in _PER_STEP:
            if options.get(name) is not None:
                shape = None if name == "zoneout_mask" else x_t.shape[:-1]
                options[name] = _checks.flags(name, options[name], shape)[None]
        carry, y = self(params, x_t[None], carry, time_major=True, **options)
        return carry, y.squeeze(0)

    def explain(self, params: Params, x: Any, *args: Any, **options: Any) -> str:
        """Says which kernel a call with these arguments would run, and why. Runs nothing."""
        _, y = jax.eval_shape(lambda params, x: self(params, x, *args, **options), params, x)
        get = options.get
        settings = self._settings(
            y.shape[-1], get("time_major"), get("precision"), get("implementation")
        )
        return explain(settings, x, y.dtype)

    def _rates(self, *given: Any) -> Rates:
        rates = Rates(*map(_checks.rate, Rates._fields, given))
        if rates.dropout and not self.cell.info.dense:
            raise ValueError(
                f"dropout is DropConnect on the recurrent kernel, which {self.name} lacks, "
                f"so it must be 0, but got {rates.dropout}"
            )
        if rates.cell_zoneout and self.cell.info.states == 1:
            raise ValueError(
                f"cell_zoneout acts on an LSTM's c, which {self.name} lacks, "
                f"so it must be 0, but got {rates.cell_zoneout}"
            )
        return rates

    def _settings(
        self,
        hidden: int,
        time_major: Any,
        precision: Any,
        implementation: Any,
        activation: Any = "tanh",
        expected: Rates | None = None,
        history: bool = False,
    ) -> Settings:
        _checks.choice("implementation", implementation, _checks.IMPLEMENTATIONS)
        activations = ACTIVATIONS if self.cell.has_activation else ("tanh",)
        _checks.choice(f"the activation of {self.name}", activation, activations)
        blends = (expected.zoneout, expected.cell_zoneout) if expected else (0.0, 0.0)
        return Settings(
            self.cell,
            hidden,
            activation,
            *_checks.precision(precision),
            blends,
            bool(time_major),
            bool(history),
            implementation,
            backend.LIMITS.get(),
        )


def _keys(key: Array | Keys | None, rates: Rates) -> Keys:
    """The Flax modules pass Keys, as they have a stream for each use."""
    if not any(rates):
        return Keys(None, None)
    if key is None:
        name, rate = next((name, rate) for name, rate in rates._asdict().items() if rate)
        raise ValueError(f"{name}={rate} needs a key to train, or deterministic=True to evaluate")
    return key if isinstance(key, Keys) else Keys(*[_checks.key(key)] * 2)
