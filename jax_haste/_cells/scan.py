"""The "xla" implementation: the recurrence as a `lax.scan`."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste import _native
from jax_haste._cells.control import KEEP_BITS
from jax_haste._cells.definitions import ACTIVATIONS, State, StepInputs
from jax_haste._cells.layer import Inputs, Operands, Outputs, Settings, operands
from jax_haste._cells.parameters import real_of


def zero_state(settings: Settings, projected: Array) -> State:
    """Zeros that are sharded like the batch."""
    like = projected.sum(settings.time_axis(projected.ndim))[..., : settings.hidden]
    return (jnp.zeros_like(like, real_of(like.dtype)),) * settings.cell.info.states


def _times(rows: Array, matrix: Array, precision: Any) -> Array:
    return jnp.einsum(
        "...h,...hk->...k",
        rows.astype(matrix.dtype),
        matrix,
        precision=precision,
        preferred_element_type=real_of(matrix.dtype),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(3,))
def _narrow_product(h: Array, recurrent: Array, wide: Array, precision: Any) -> Array:
    """hR for a 16-bit R. Its derivatives go to `wide`, a float32 copy that inference never reads.

    A scan sums a constant's gradient in that constant's dtype. In 16 bits, the sum would stop
    growing after a few hundred steps.
    """
    return _times(h, recurrent, precision)


@_narrow_product.defjvp
def _narrow_product_jvp(precision: Any, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (h, recurrent, wide), (of_h, _, of_wide) = primals, tangents
    h = h.astype(recurrent.dtype)
    # The product itself reads `wide` too, because a scan keeps this rule for one derivative only.
    product = _times(h, wide, precision)
    return product, _times(of_h, wide, precision) + _times(h, of_wide, precision)


def _product_with(recurrent: Array, steps: int, precision: Any) -> Callable[[Array], Array]:
    """Returns h -> hR, for use inside a scan of this many steps."""
    real = real_of(recurrent.dtype)
    if recurrent.dtype == real or steps == 1:
        return lambda h: _times(h, recurrent, precision)
    wide = recurrent.astype(real)
    return lambda h: _narrow_product(h, recurrent, wide, precision)


def recur(
    settings: Settings,
    weights: Operands,
    state: State,
    control: Array | None,
    reverse: Array | None,
    nudge: Array | None = None,
) -> tuple[Outputs, Array]:
    """Returns the outputs, and the h that each step started from (zero on padding).

    The weights and `reverse` may have batch axes that broadcast. `nudge` is added to hR, so that
    its gradient can be taken.
    """
    projected, recurrent, vectors = weights
    dtype, real = projected.dtype, real_of(projected.dtype)
    time = settings.time_axis(projected.ndim)
    vectors = [jnp.expand_dims(v, range(state[0].ndim - v.ndim)) for v in vectors]
    count = projected.shape[time]
    product = None if recurrent is None else _product_with(recurrent, count, settings.precision)

    def step(state: State, inputs: tuple[Array, Any, Any]) -> tuple[State, Any]:
        p, flags, q = inputs

        def unless(bits: int, value: Array, otherwise: Any = 0) -> Array:
            if flags is None:
                return value
            narrow = flags.shape[-1] == _native.NARROW_CONTROL
            return jnp.where(
                flags[..., : 1 if narrow else settings.hidden] & bits, otherwise, value
            )

        old = tuple(unless(_native.RESET, s) for s in state)
        q = jnp.zeros_like(p, real) if q is None else q.astype(real)
        if product is not None:
            q += product(old[0])
        activation = ACTIVATIONS[settings.activation]
        fresh = settings.cell.advance(StepInputs(p.astype(real), q, vectors, old, activation))
        new = tuple(
            unless(_native.PADDING | bit, rate * was + (1 - rate) * now if rate else now, was)
            for was, now, rate, bit in zip(old, fresh, settings.blends, KEEP_BITS, strict=False)
        )
        y, previous = (unless(_native.PADDING, h).astype(dtype) for h in (new[0], old[0]))
        return new, (y, new if settings.history else (), previous)

    def in_order(values: Array) -> Array:
        return values if reverse is None else jnp.where(reverse[..., None], values[::-1], values)

    inputs = jax.tree.map(lambda v: in_order(jnp.moveaxis(v, time, 0)), (projected, control, nudge))
    state, stacked = jax.lax.scan(step, state, inputs)
    y, history, previous = jax.tree.map(lambda v: jnp.moveaxis(in_order(v), 0, time), stacked)
    return Outputs(state, y, history), previous


def _projection(x: Array, kernel: Array, precision: Any) -> Array:
    """xW. It asks for float32 sums, or XLA's CPU compiler may add up W's gradient in 16 bits."""
    return _times(x, kernel, precision).astype(x.dtype)


def scan_layer(settings: Settings, inputs: Inputs) -> Outputs:
    weights = operands(settings, inputs.params, inputs.x, settings.hidden, _projection)
    state = inputs.state or zero_state(settings, weights.projected)
    return recur(settings, weights, state, inputs.control, inputs.reverse)[0]
