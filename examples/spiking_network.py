"""Trains a recurrent network of leaky integrate-and-fire neurons with a surrogate gradient.

Four groups of inputs each fire a burst, one after another. The class of a trial is the order of
the bursts, so only their timing tells the classes apart.
"""

import argparse

import jax
import jax.numpy as jnp
import optax

import jax_haste

ORDERS = jnp.array([[0, 1, 2, 3], [3, 2, 1, 0], [1, 3, 0, 2], [2, 0, 3, 1]])
INPUTS, HIDDEN, TRIALS, BURST = 32, 64, 64, 15
OPTIMIZER = optax.adam(0.01)


@jax.custom_jvp
def spike(v):
    return (v > 0).astype(v.dtype)


# A threshold's derivative is zero, so training uses that of a fast sigmoid in its place.
spike.defjvps(lambda tangent, _, v: tangent / (1 + 5 * jnp.abs(v)) ** 2)


def draw_trials(key):
    """Returns input spikes of [T, trials, inputs], and each trial's class."""
    class_key, spike_key = jax.random.split(key)
    classes = jax.random.randint(class_key, (TRIALS,), 0, len(ORDERS))
    bursting = jnp.repeat(ORDERS[classes].T, BURST, axis=0)
    rates = jnp.where(bursting[..., None] == jnp.arange(INPUTS) % 4, 0.3, 0.03)
    return jax.random.bernoulli(spike_key, rates).astype(jnp.float32), classes


def initial_params(key):
    keys = jax.random.split(key, 3)
    return {
        "input": jax.random.normal(keys[0], (INPUTS, HIDDEN)) * 0.2,
        "recurrent": jax.random.normal(keys[1], (HIDDEN, HIDDEN)) * 0.05,
        "readout": jax.random.normal(keys[2], (HIDDEN, len(ORDERS))) * 0.1,
        "decay": jnp.full(HIDDEN, 2.0),
    }


@jax_haste.fuse
def spikes_of(params, inputs):
    def step(state, x_t):
        v, spikes = state
        kept = jax.nn.sigmoid(params["decay"]) * v * (1 - jax.lax.stop_gradient(spikes))
        v = kept + x_t @ params["input"] + spikes @ params["recurrent"]
        spikes = spike(v - 1)
        return (v, spikes), spikes

    return jax.lax.scan(step, (jnp.zeros((TRIALS, HIDDEN)),) * 2, inputs)[1]


def loss(params, inputs, classes):
    """Also returns the share of right answers, and the neurons' spikes per step."""
    spikes = spikes_of(params, inputs)
    logits = spikes.sum(0) @ params["readout"] / BURST
    error = optax.softmax_cross_entropy_with_integer_labels(logits, classes).mean()
    return error + spikes.mean(), ((logits.argmax(-1) == classes).mean(), spikes.mean())


@jax.jit
def update(params, optimizer, key):
    gradients, scores = jax.grad(loss, has_aux=True)(params, *draw_trials(key))
    changes, optimizer = OPTIMIZER.update(gradients, optimizer)
    return optax.apply_updates(params, changes), optimizer, scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    options = parser.parse_args()
    init_key, *keys = jax.random.split(jax.random.key(0), 1 + options.updates)
    params = initial_params(init_key)
    optimizer = OPTIMIZER.init(params)
    for number, key in enumerate(keys, 1):
        params, optimizer, (right, rate) = update(params, optimizer, key)
        if number in (1, len(keys)) or number % 20 == 0:
            print(f"update {number}: right on {right:.0%} of new trials, {rate:.3f} spikes a step")


if __name__ == "__main__":
    main()
