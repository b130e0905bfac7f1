"""The layers as a plain `lax.scan`, written from their equations and sharing no code with them."""

import jax
import jax.numpy as jnp
from jax.nn import sigmoid


def norm(v):
    return (v - v.mean(-1, keepdims=True)) / jnp.sqrt(v.var(-1, keepdims=True) + 1e-5)


def advance(name, w, p, h, c, act, precision):
    normed, b = name.startswith("layer_norm"), w.get("bias", 0)
    if "indrnn" in name:
        return act((w["gamma"] * norm(p) if normed else p) + b + w["recurrent_scale"] * h), c
    q = jnp.matmul(h, w["recurrent_kernel"], precision=precision)
    if normed:
        p, q = w["gamma"][0] * norm(p), w["gamma"][1] * norm(q)
    if "lstm" in name:
        i, g, f, o = jnp.split(p + q + b, 4, -1)
        c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
        return sigmoid(o) * jnp.tanh(w["gamma_h"] * norm(c) + w["beta_h"] if normed else c), c
    if "gru" in name:
        p, q = jnp.split(p + b, 3, -1), jnp.split(q + w.get("recurrent_bias", 0), 3, -1)
        z, r = sigmoid(p[0] + q[0]), sigmoid(p[1] + q[1])
        return z * h + (1 - z) * jnp.tanh(p[2] + r * q[2]), c
    return act(p + q + b), c


def plain_scan(
    name,
    params,
    x,
    carry,
    *,
    seq_lengths=None,
    mask=None,
    resets=None,
    zoneout_mask=None,
    reverse=False,
    zoneout=0.0,
    cell_zoneout=0.0,
    deterministic=True,
    activation="tanh",
    return_state_sequence=False,
    precision=None,
):
    """Batch-major, and all in x's dtype."""
    assert deterministic
    batch, steps = x.shape[:2]
    c, h = carry if "lstm" in name else (carry, carry)
    within = jnp.ones((batch, steps), bool)
    if seq_lengths is not None:
        within = jnp.arange(steps) < seq_lengths[:, None]
    valid = within if mask is None else within & mask
    cuts = jnp.zeros_like(within) if resets is None else resets & within
    if reverse:
        cuts = jnp.roll(cuts & (jnp.arange(steps) > 0), -1, 1)
    takes = jnp.ones((batch, steps, 1), bool) if zoneout_mask is None else zoneout_mask
    act = {"tanh": jnp.tanh, "relu": jax.nn.relu}[activation]

    def step(state, inputs):
        p, valid, cut, take = inputs
        h, c = (jnp.where(cut, 0, part) for part in state)
        new_h, new_c = advance(name, params, p, h, c, act, precision)
        new_h = zoneout * h + (1 - zoneout) * new_h if zoneout else new_h
        new_c = cell_zoneout * c + (1 - cell_zoneout) * new_c if cell_zoneout else new_c
        state = jnp.where(valid & take, new_h, h), jnp.where(valid, new_c, c)
        return state, (jnp.where(valid, state[0], 0), state)

    projected = jnp.matmul(jnp.where(valid[..., None], x, 0), params["kernel"], precision=precision)
    inputs = [v.swapaxes(0, 1) for v in (projected, valid[..., None], cuts[..., None], takes)]
    state, stacked = jax.lax.scan(
        step, (h.astype(x.dtype), c.astype(x.dtype)), inputs, reverse=reverse
    )
    y, history = jax.tree.map(lambda v: v.swapaxes(0, 1), stacked)
    h, c = history if return_state_sequence else state
    return ((c, h) if "lstm" in name else h), y
