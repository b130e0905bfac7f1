"""Reads outputs out of input order: flipped, or only the last valid one."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste.extend import Steps, clamped_lengths, valid_steps


def _take(values: Array, indices: Array, time_major: bool) -> Array:
    """Picks steps of each sequence, given as [*batch, any]. Keeps the layout of `values`."""
    time = 0 if time_major else values.ndim - 2
    indices = jnp.moveaxis(indices, -1, time)[..., None]
    return jnp.take_along_axis(values, indices, time, mode="clip")


@functools.partial(jax.jit, static_argnames=("time_major", "holds"))
def flipped(values: Array, seq_lengths: Array | None, time_major: bool, holds: bool) -> Array:
    """Flips each sequence's valid steps. Padding stays as it is, or `holds` the last of them."""
    time = 0 if time_major else values.ndim - 2
    count = values.shape[time]
    if seq_lengths is None or count == 0:
        return jnp.flip(values, time)
    steps = jnp.expand_dims(jnp.arange(count, dtype=jnp.int32), range(seq_lengths.ndim))
    mirrored = clamped_lengths(seq_lengths, count)[..., None] - 1 - steps
    return _take(values, jnp.where(mirrored >= 0, mirrored, 0 if holds else steps), time_major)


@functools.partial(jax.jit, static_argnames=("time_major", "reverse"))
def last_output(y: Array, steps: Steps, time_major: bool, reverse: bool) -> Array:
    """The output of each sequence's last valid step in the order taken, or zeros if it has none."""
    time = 0 if time_major else y.ndim - 2
    if y.shape[time] == 0:
        return y.sum(time)
    valid = valid_steps(steps.seq_lengths, steps.mask, y.shape[time])
    if valid is None:
        return jnp.moveaxis(y, time, 0)[0 if reverse else -1]
    last = valid.argmax(-1) if reverse else y.shape[time] - 1 - valid[..., ::-1].argmax(-1)
    return _take(y, last[..., None], time_major).squeeze(time)
