"""Recurrences as users write them, for timing and testing `jax_haste.fuse`.

Each entry of CELLS takes C, H and `unroll`. It returns the shapes of its parameters, and a function
of them and of an x of [T, N, C].
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import sigmoid


def from_flax(kind, inputs, hidden, unroll=1):
    def run(params, x):
        cell = kind(hidden, param_dtype=x.dtype, recurrent_kernel_init=nn.initializers.zeros)
        layer = nn.RNN(cell, time_major=True, return_carry=True, unroll=unroll)
        return layer.apply(params, x) if params else layer.init(jax.random.key(0), x)

    return jax.eval_shape(run, None, jnp.ones((2, 2, inputs))), run


def from_step(step, gates, states, inputs, hidden, unroll=1):
    """step(p, a, state) gets a = xW + b, and returns the next state. Its first array is y."""
    shapes = {"w": (inputs, gates * hidden), "r": (hidden, gates * hidden), "b": (gates * hidden,)}
    shapes["unit"] = (hidden,)

    def run(p, x):
        def body(state, x_t):
            state = step(p, x_t @ p["w"] + p["b"], state)
            return state, state[0]

        initial = (jnp.full((x.shape[1], hidden), 0.5, x.dtype),) * states
        return jax.lax.scan(body, initial, x, unroll=unroll)

    return {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in shapes.items()}, run


def exponential_lstm(p, a, state):
    h, c, total, largest = state
    enter, forget, candidate, leave = jnp.split(a + h @ p["r"], 4, -1)
    forget = largest - jax.nn.softplus(-forget)
    largest = jnp.maximum(enter, forget)
    enter, forget = jnp.exp(enter - largest), jnp.exp(forget - largest)
    c, total = forget * c + enter * jnp.tanh(candidate), forget * total + enter
    return sigmoid(leave) * c / total, c, total, largest


def rate_network(p, a, state):
    return (state[0] + sigmoid(p["unit"]) * (a + jnp.tanh(state[0]) @ p["r"] - state[0]),)


@jax.custom_jvp
def fires(v):
    """A soft threshold whose derivative is deliberately not its own."""
    return sigmoid(4 * v)


fires.defjvps(lambda tangent, _, v: tangent * 0.5 * jnp.exp(-(v**2)))


def surrogate(p, a, state):
    spikes, v = state
    v = sigmoid(1 + p["unit"]) * v * (1 - jax.lax.stop_gradient(spikes)) + a + spikes @ p["r"]
    return fires(v - 0.5), v


def gated_average(p, a, state):
    gate, value = jnp.split(a, 2, -1)
    return (sigmoid(gate) * state[0] + sigmoid(-gate) * value,)


CELLS = {
    "flax_lstm": functools.partial(from_flax, nn.OptimizedLSTMCell),
    "flax_gru": functools.partial(from_flax, nn.GRUCell),
    "exponential_lstm": functools.partial(from_step, exponential_lstm, 4, 4),
    "rate_network": functools.partial(from_step, rate_network, 1, 1),
    "surrogate": functools.partial(from_step, surrogate, 1, 2),
    "gated_average": functools.partial(from_step, gated_average, 2, 1),
}
