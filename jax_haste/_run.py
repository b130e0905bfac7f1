"""One call of a layer, from checked arguments to outputs."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste import _native
from jax_haste._cells.control import Keys, Rates, Steps, control_bytes, drop
from jax_haste._cells.definitions import State
from jax_haste._cells.layer import Inputs, Outputs, Settings
from jax_haste._cells.parameters import Params, real_of
from jax_haste._cells.scan import scan_layer
from jax_haste._runtime.native import fused_layer
from jax_haste._runtime.primitive import require_known
from jax_haste._runtime.sharding import BatchSharding, vary_together


def reason_to_scan(settings: Settings, shape: tuple[int, ...]) -> str | None:
    """Why a layer whose x has this shape does not use the custom call, if it does not."""
    if settings.implementation == "xla":
        return "it was asked for"
    if settings.implementation is None and shape[settings.time_axis(len(shape))] == 1:
        return "a single step is faster as plain matmuls"
    return None


def _layer(settings: Settings, inputs: Inputs) -> Outputs:
    if reason_to_scan(settings, inputs.x.shape):
        return scan_layer(settings, inputs)
    require_known("the hidden size", settings.hidden)
    if inputs.x.ndim > 2:
        return fused_layer(settings, inputs)
    # The custom call needs a batch axis.
    axis = int(settings.time_major)
    x, control = jax.tree.map(lambda v: jnp.expand_dims(v, axis), (inputs.x, inputs.control))
    state = jax.tree.map(lambda v: v[None], inputs.state)
    outputs = fused_layer(settings, inputs._replace(x=x, control=control, state=state))
    y, history = jax.tree.map(lambda v: v.squeeze(axis), (outputs.y, outputs.history))
    return Outputs(tuple(v[0] for v in outputs.state), y, history)


def run_layer(
    settings: Settings,
    rates: Rates,
    dtype: Any,
    params: Params,
    x: Array,
    state: State | None,
    steps: Steps,
    reverse: bool | Array,
    keys: Keys,
) -> tuple[State, Array]:
    """Returns the final state or the history, each in the dtype that it came in, and y."""
    # A Python bool is compiled in, so that an eager call need not copy it to the device.
    flag = None if isinstance(reverse, bool) else reverse
    return _run_layer(settings, rates, dtype, reverse is True, params, x, state, steps, flag, keys)


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run_layer(
    settings: Settings,
    rates: Rates,
    dtype: Any,
    always_reverse: bool,
    params: Params,
    x: Array,
    state: State | None,
    steps: Steps,
    reverse: Array | None,
    keys: Keys,
) -> tuple[State, Array]:
    reverse = jnp.asarray(True) if always_reverse else reverse
    time = settings.time_axis(x.ndim)
    sharding = BatchSharding(x, time, (params, state, steps))
    params, x, state = sharding.on_mesh((params, x, state))
    x = sharding.batched(x.astype(dtype), settings.time_major)
    params = sharding.replicated(
        {
            p.name: params[p.name].astype(p.dtype_in(dtype, params[p.name].dtype))
            for p in settings.cell.parameters
            if p.name in params
        }
    )
    if rates.dropout > 0:
        assert keys.dropout is not None
        dropped = drop(params["recurrent_kernel"], rates.dropout, keys.dropout)
        params = {**params, "recurrent_kernel": dropped}

    shape = (*x.shape[:time], *x.shape[time + 1 : -1], x.shape[time], settings.hidden)
    control = control_bytes(sharding.batched(steps), shape, reverse, rates, keys.zoneout)
    if control is not None:
        control = jnp.moveaxis(sharding.batched(control), -2, time)
        if steps.seq_lengths is not None or steps.mask is not None:
            x = jnp.where(control[..., :1] & _native.PADDING, 0, x)

    real_state = jax.tree.map(lambda v: sharding.batched(v.astype(real_of(dtype))), state)
    outputs = _layer(settings, vary_together(Inputs(params, x, real_state, control, reverse)))
    result = outputs.history if settings.history else outputs.state
    if state is not None:
        result = tuple(new.astype(old.dtype) for new, old in zip(result, state, strict=True))
    return result, outputs.y
