"""The module behind every layer: one or more recurrences, in one or both directions."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from flax_layers import _common, _order
from jax_haste.extend import (
    Initializer,
    Steps,
    carry_of,
    check_array,
    check_rate,
    check_sequence,
    check_size,
    check_step_input,
    check_steps,
    drop,
    layer_name,
    parts_of,
)


class _Member(nn.Module):
    """Holds the parameters of one layer and direction of a stack."""

    @nn.compact
    def __call__(self, config: Any, input_size: int) -> dict[str, Array]:
        return _common.declare(self, config, input_size)


def _stacked(trees: list[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _member(tree: Any, index: int) -> Any:
    # Unlike leaf[index], this copies no index to the device in an eager call.
    return jax.tree.map(lambda leaf: jax.lax.index_in_dim(leaf, index, keepdims=False), tree)


@functools.partial(jax.jit, static_argnums=0)
def _both_directions(first: bool) -> Array:
    """The `reverse` of each direction of a layer, made on the device."""
    return jnp.array([first, not first])


class RecurrentLayer(nn.Module):
    """A fused recurrent layer, which can stand in for `nn.RNN(cell)`.

    Attributes:
      features: The hidden size H.
      num_layers, bidirectional: With either, parameters are under `l0`, `l0_reverse`, `l1`, ...,
        and the carry has a leading axis in that order. Directions are concatenated.
      use_bias: The LayerNorm LSTM and GRU keep their `bias` even without it.
      forget_bias: Added to the initial bias of an LSTM's forget gate.
      dropout: The rate of DropConnect on the recurrent kernel.
      zoneout, cell_zoneout: The rates of zoneout on h and on an LSTM's c.
      layer_dropout: The rate of ordinary dropout between layers. A single layer refuses it.
      deterministic: Evaluation mode. With a rate above 0, set it here or in the call.
      time_major, return_carry, reverse, keep_order: As in `nn.RNN`.
      return_sequences: If False, returns only each sequence's last valid output.
      return_state_sequence: Gives the carry a time axis, with the state after every step.
      dtype, precision, implementation, activation: As for the functions of `jax_haste`.
      kernel_init, recurrent_kernel_init, bias_init: Called once per gate. None for the defaults.
      kernel_transform, recurrent_transform, bias_transform: Applied to whole parameters.
    """

    function: ClassVar[Any]  # such as jax_haste.lstm; static, or Flax would wrap it as a method

    features: int
    num_layers: int = 1
    bidirectional: bool = False
    use_bias: bool = True
    forget_bias: float = 1.0
    dropout: float = 0.0
    zoneout: float = 0.0
    cell_zoneout: float = 0.0
    layer_dropout: float | None = None
    deterministic: bool | None = None
    time_major: bool = False
    return_carry: bool = False
    reverse: bool = False
    keep_order: bool = False
    return_sequences: bool = True
    return_state_sequence: bool = False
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
    activation: str = "tanh"

    def __call__(
        self,
        inputs: Array,
        *,
        initial_carry: Any = None,
        init_key: Array | None = None,
        seq_lengths: Any = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        mask: Any = None,
        resets: Any = None,
        deterministic: bool | None = None,
    ) -> Any:
        """Returns `y`, or `(carry, y)` with `return_carry`.

        The arguments are those of `nn.RNN`, and `mask` and `resets` as in `jax_haste.lstm`.
        `init_key` has no effect, as the default carry is zeros.
        """
        time_major = self.time_major if time_major is None else time_major
        reverse = bool(self.reverse if reverse is None else reverse)
        flips = reverse and not (self.keep_order if keep_order is None else keep_order)
        if flips and (mask is not None or resets is not None):
            raise ValueError("reverse=True with mask or resets requires keep_order=True")
        x, batch, count = check_sequence(inputs, time_major)
        steps = check_steps(Steps(seq_lengths, mask, resets, None), batch, count, 0, time_major)
        call = functools.partial(
            self.function,
            seq_lengths=steps.seq_lengths,
            mask=mask,
            resets=resets,
            time_major=time_major,
            return_state_sequence=self.return_state_sequence,
        )
        carry, ys = self._run(call, x, initial_carry, reverse, deterministic)

        flip = functools.partial(
            _order.flipped, seq_lengths=steps.seq_lengths, time_major=time_major
        )
        if not self.return_sequences:
            ys = [_order.last_output(y, steps, time_major, reverse != d) for d, y in enumerate(ys)]
        elif flips:
            ys = [flip(y, holds=False) for y in ys]
        if flips and self.return_state_sequence:
            flip = functools.partial(flip, holds=True)
            carry = jax.tree.map(jax.vmap(flip) if self._is_stack else flip, carry)
        y = jnp.concatenate(ys, axis=-1)
        return (carry, y) if (self.return_carry if return_carry is None else return_carry) else y

    def step(
        self,
        carry: Any,
        x_t: Array,
        *,
        mask: Any = None,
        resets: Any = None,
        deterministic: bool | None = None,
    ) -> tuple[Any, Array]:
        """Takes one step over `x_t` of `[*batch, C]`, and returns `(carry, y)`."""
        if self.bidirectional:
            raise ValueError("a bidirectional layer needs the whole sequence, so it has no step")
        call = functools.partial(self.function.step, mask=mask, resets=resets)
        carry, (y,) = self._run(
            lambda params, x, carry, reverse, **options: call(params, carry, x, **options),
            check_step_input(x_t),
            carry,
            False,
            deterministic,
        )
        return carry, y

    @nn.nowrap
    def initialize_carry(self, rng: Any, input_shape: tuple[int, ...]) -> Any:
        """Returns zeros for steps of `input_shape`, `[*batch, C]`."""
        return _common.zero_carry(self, (self._members,) * self._is_stack + tuple(input_shape[:-1]))

    @property
    def _members(self) -> int:
        return check_size("num_layers", self.num_layers) * (2 if self.bidirectional else 1)

    @property
    def _is_stack(self) -> bool:
        return self._members > 1

    @nn.compact
    def _run(
        self,
        call: Callable[..., Any],
        x: Array,
        carry: Any,
        reverse: bool,
        deterministic: bool | None,
    ) -> tuple[Any, list[Array]]:
        """Returns the carry, and the last layer's y for each direction."""
        training = self._is_training(deterministic)
        call = functools.partial(call, deterministic=not training, **_common.options(self))
        keys = functools.partial(_common.keys, self, training, ("zoneout", "dropout"))
        if not self._is_stack:
            params = _common.declare(self, self, x.shape[-1])
            carry, y = call(params, x, carry, reverse=reverse, key=keys())
            return carry, [y]

        directions, carries, ys = self._members // self.num_layers, [], [x]
        names = [layer_name(*divmod(member, directions)) for member in range(self._members)]
        _common.refuse_unused(self, self, names)
        carry = None if carry is None else self._checked_stack(carry)
        for layer in range(self.num_layers):
            x = jnp.concatenate(ys, axis=-1)
            if layer > 0 and training and self.layer_dropout:
                x = drop(x, float(self.layer_dropout), _common.draw(self, "dropout"))
            members = [
                (
                    _Member(name=layer_name(layer, d))(self, x.shape[-1]),
                    x,
                    _member(carry, layer * directions + d),
                    keys(),
                )
                for d in range(directions)
            ]
            results = self._together(call, members, reverse)
            carries += [result[0] for result in results]
            ys = [result[1] for result in results]
        return _stacked(carries), ys

    @nn.nowrap
    def _checked_stack(self, carry: Any) -> Any:
        """A stack's carry, with an array for each state."""
        parts = parts_of(self.function.cell, carry)
        state = tuple(check_array("initial_carry", part, "floating") for part in parts)
        for part in state:
            if part.shape[:1] != (self._members,):
                raise ValueError(
                    f"initial_carry has shape {part.shape}, but must have a leading axis "
                    f"of {self._members}, for each layer and direction"
                )
        return carry_of(state, carry)

    @nn.nowrap
    def _together(self, call: Callable[..., Any], members: list[Any], reverse: bool) -> list[Any]:
        """Runs the directions of a layer. vmap makes them one launch."""

        def one(member: Any, reverse: Any) -> Any:
            params, x, carry, keys = member
            return call(params, x, carry, reverse=reverse, key=keys)

        if len(members) == 1:
            return [one(members[0], reverse)]
        both = jax.vmap(one)(_stacked(members), _both_directions(reverse))
        return [_member(both, d) for d in range(len(members))]

    @nn.nowrap
    def _is_training(self, deterministic: bool | None) -> bool:
        if self.num_layers > 1 and self.layer_dropout is None and self.dropout:
            raise ValueError(
                "dropout is DropConnect on the recurrent kernel. PyTorch's dropout acts between "
                "layers, and is layer_dropout here. A stack with dropout must also be given "
                "layer_dropout, which may be 0.0."
            )
        layer_dropout = check_rate("layer_dropout", self.layer_dropout or 0.0)
        if layer_dropout and self.num_layers == 1:
            raise ValueError(
                f"layer_dropout={layer_dropout} acts between layers, so it would do nothing with "
                "num_layers=1. Leave it out, and put an nn.Dropout after the layer if you want one."
            )
        return _common.is_training(
            self,
            deterministic,
            dropout=self.dropout,
            zoneout=self.zoneout,
            cell_zoneout=self.cell_zoneout,
            layer_dropout=layer_dropout,
        )
