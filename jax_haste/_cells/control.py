"""Lengths, masks, resets and zoneout as control bytes, and DropConnect.

Control bytes are laid out like y, with one per unit if there is zoneout and otherwise a few equal
ones per step. lib/core/problem.h defines their bits.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste import _native

KEEP_BITS = (_native.KEEP_H, _native.KEEP_C)


class Rates(NamedTuple):
    """Of what is drawn at random."""

    dropout: float = 0.0
    zoneout: float = 0.0
    cell_zoneout: float = 0.0


class Keys(NamedTuple):
    dropout: Array | None
    zoneout: Array | None


class Steps(NamedTuple):
    """The optional arguments that say what each step does, with batch axes first."""

    seq_lengths: Array | None
    mask: Array | None
    resets: Array | None
    zoneout_mask: Array | None


def _bernoulli(key: Array, stream: int, rate: float, shape: tuple[int, ...]) -> Array:
    """True with probability `rate`.

    JAX's generator would cost as much per element as the layer does. So it draws a word for each
    row and for each column, and MurmurHash3's finaliser mixes the two.
    """
    keys = jax.random.split(jax.random.fold_in(key, stream))
    rows = jax.random.bits(keys[0], (*shape[:-1], 1), jnp.uint32)
    columns = jax.random.bits(keys[1], (1,) * (len(shape) - 1) + shape[-1:], jnp.uint32)
    rows, columns = jax.lax.optimization_barrier((rows, columns))  # or XLA may redraw per element
    bits = rows ^ columns
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ bits >> shift) * jnp.uint32(factor)
    return bits >> 1 < jnp.uint32(round(rate * 2**31))


@functools.partial(jax.jit, static_argnums=1)
def drop(values: Array, rate: float, key: Array) -> Array:
    """Dropout, which on the recurrent kernel is DropConnect."""
    dropped = _bernoulli(key, 0, rate, values.shape)
    return jnp.where(dropped, 0, values * (1 / (1 - rate) if rate < 1 else 0))


def _bit(condition: Array, bit: int) -> Array:
    return condition.astype(jnp.uint8) * jnp.uint8(bit)


def clamped_lengths(seq_lengths: Array, count: int) -> Array:
    """Lengths of any integer type as int32, from 0 to `count`."""
    largest = jnp.iinfo(jnp.int32).max
    if jnp.iinfo(seq_lengths.dtype).max > largest:  # The conversion would wrap these around.
        seq_lengths = jnp.clip(seq_lengths, 0, largest)
    return jnp.clip(seq_lengths.astype(jnp.int32), 0, count)


def _within_lengths(seq_lengths: Array, count: int) -> Array:
    steps = jnp.expand_dims(jnp.arange(count, dtype=jnp.int32), range(seq_lengths.ndim))
    return steps < clamped_lengths(seq_lengths, count)[..., None]


def valid_steps(seq_lengths: Array | None, mask: Array | None, count: int) -> Array | None:
    """Which steps are not padding, [*batch, T]. None if all are."""
    if seq_lengths is None:
        return mask
    within = _within_lengths(seq_lengths, count)
    return within if mask is None else within & mask


def control_bytes(
    steps: Steps, shape: tuple[int, ...], reverse: Array | None, rates: Rates, key: Array | None
) -> Array | None:
    """For a y of `shape`, [*batch, T, H]. None if every step is an ordinary one."""
    count, bits = shape[-2], []
    if (valid := valid_steps(steps.seq_lengths, steps.mask, count)) is not None:
        bits.append(_bit(~valid, _native.PADDING)[..., None])
    if (resets := steps.resets) is not None:
        if steps.seq_lengths is not None:
            resets &= _within_lengths(steps.seq_lengths, count)
        if reverse is not None:  # the boundary before t is then met after t
            after = jnp.concatenate([resets[..., 1:], jnp.zeros_like(resets[..., :1])], axis=-1)
            resets = jnp.where(reverse, after, resets)
        bits.append(_bit(resets, _native.RESET)[..., None])
    keeps = [] if steps.zoneout_mask is None else [_bit(~steps.zoneout_mask, _native.KEEP_H)]
    for bit, rate in zip(KEEP_BITS, (rates.zoneout, rates.cell_zoneout), strict=True):
        if rate > 0:
            assert key is not None
            keeps.append(_bit(_bernoulli(key, bit, rate, shape), bit))
    if keeps:
        padding = [(0, 0)] * (len(shape) - 1) + [(0, -shape[-1] % _native.WIDTH_MULTIPLE)]
        return sum(bits, jnp.pad(sum(keeps[1:], keeps[0]), padding))
    return jnp.repeat(sum(bits[1:], bits[0]), _native.NARROW_CONTROL, axis=-1) if bits else None
