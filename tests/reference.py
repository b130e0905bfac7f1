"""The layers as a plain `lax.scan`, written from their equations and sharing no code with them."""

import jax
import jax.numpy as jnp
from jax.nn import sigmoid


def norm(v):
    return (v - v.mean(-1, keepdims=True)) / jnp.sqrt(v.var(-1, keepdims=True) + 1e-5)


# Each cell takes its parameters w, the products p = xW and q = hR, the old h and c, and the
# activation. It returns the new h and c. A cell that has no c hands it on.


def lstm(w, p, q, h, c, act, squash=jnp.tanh):
    i, g, f, o = jnp.split(p + q + w.get("bias", 0), 4, -1)
    c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * squash(c), c


def gru(w, p, q, h, c, act):
    p, q = jnp.split(p + w.get("bias", 0), 3, -1), jnp.split(q + w.get("recurrent_bias", 0), 3, -1)
    z, r = sigmoid(p[0] + q[0]), sigmoid(p[1] + q[1])
    return z * h + (1 - z) * jnp.tanh(p[2] + r * q[2]), c


def simple_rnn(w, p, q, h, c, act):
    return act(p + q + w.get("bias", 0)), c


def indrnn(w, p, q, h, c, act):
    return act(p + w.get("bias", 0) + w["recurrent_scale"] * h), c


def layer_norm_lstm(w, p, q, h, c, act):
    def squash(c):
        return jnp.tanh(w["gamma_h"] * norm(c) + w["beta_h"])

    return lstm(w, w["gamma"][0] * norm(p), w["gamma"][1] * norm(q), h, c, act, squash)


def layer_norm_gru(w, p, q, h, c, act):
    return gru(w, w["gamma"][0] * norm(p), w["gamma"][1] * norm(q), h, c, act)


def layer_norm_indrnn(w, p, q, h, c, act):
    return indrnn(w, w["gamma"] * norm(p), q, h, c, act)


# A cell's whole name gives its equations, and whether its carry is (c, h). A cell that is missing
# here is a KeyError, so it cannot be tested against another's equations.
EQUATIONS = {
    "lstm": (lstm, True),
    "gru": (gru, False),
    "simple_rnn": (simple_rnn, False),
    "indrnn": (indrnn, False),
    "layer_norm_lstm": (layer_norm_lstm, True),
    "layer_norm_gru": (layer_norm_gru, False),
    "layer_norm_indrnn": (layer_norm_indrnn, False),
}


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
    """Batch-major. The matmuls' operands, xW and y have x's dtype.

    If that has 16 bits, the state, the per-unit parameters and all sums are float32. That includes
    the gradients' sums over time, so the parameters are widened outside the scan.
    """
    assert deterministic
    advance, has_c = EQUATIONS[name]
    dtype, real = x.dtype, jnp.promote_types(x.dtype, jnp.float32)
    w = {key: v.astype(dtype) if key.endswith("kernel") else v for key, v in params.items()}
    w = {key: v.astype(real) for key, v in w.items()}
    batch, steps = x.shape[:2]
    c, h = carry if has_c else (carry, carry)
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
        q = None
        if "recurrent_kernel" in w:
            q = jnp.matmul(h.astype(dtype).astype(real), w["recurrent_kernel"], precision=precision)
        new_h, new_c = advance(w, p.astype(real), q, h, c, act)
        new_h = zoneout * h + (1 - zoneout) * new_h if zoneout else new_h
        new_c = cell_zoneout * c + (1 - cell_zoneout) * new_c if cell_zoneout else new_c
        state = jnp.where(valid & take, new_h, h), jnp.where(valid, new_c, c)
        return state, (jnp.where(valid, state[0], 0).astype(dtype), state)

    x = jnp.where(valid[..., None], x, 0)
    projected = jnp.matmul(x.astype(real), w["kernel"], precision=precision).astype(dtype)
    inputs = [v.swapaxes(0, 1) for v in (projected, valid[..., None], cuts[..., None], takes)]
    state, stacked = jax.lax.scan(step, (h.astype(real), c.astype(real)), inputs, reverse=reverse)
    y, history = jax.tree.map(lambda v: v.swapaxes(0, 1), stacked)
    last_h, last_c = history if return_state_sequence else state
    last_h, last_c = last_h.astype(h.dtype), last_c.astype(c.dtype)
    return ((last_c, last_h) if has_c else last_h), y
