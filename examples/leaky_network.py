"""Trains a leaky rate network with learned time constants on a delayed decision, and plots it.

As in a random-dot experiment, the network sees noisy evidence for one of two directions. It has to
add that up, hold it over a delay, and report the direction after a go signal.
"""

import argparse

import jax
import jax.numpy as jnp
import optax
from matplotlib.figure import Figure

import jax_haste

HIDDEN, TRIALS = 64, 64
DT, EVIDENCE_END, GO, END = 10, 400, 800, 1000  # in milliseconds
TIMES = jnp.arange(0, END, DT)
OPTIMIZER = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.005))


def draw_trials(key):
    """Returns inputs of [T, trials, 2], which are evidence and go, and each trial's coherence."""
    coherence_key, noise_key = jax.random.split(key)
    coherence = jax.random.choice(coherence_key, jnp.array([-1, -0.5, 0.5, 1]), (TRIALS,))
    evidence = coherence + jax.random.normal(noise_key, (len(TIMES), TRIALS))
    go = jnp.broadcast_to(TIMES[:, None] >= GO, evidence.shape)
    return jnp.stack([evidence * (TIMES[:, None] < EVIDENCE_END), go], -1), coherence


def initial_params(key):
    keys = jax.random.split(key, 3)
    return {
        "input": jax.random.normal(keys[0], (2, HIDDEN)),
        "recurrent": jax.random.normal(keys[1], (HIDDEN, HIDDEN)) * HIDDEN**-0.5,
        "readout": jax.random.normal(keys[2], (HIDDEN,)) / HIDDEN,
        "bias": jnp.zeros(HIDDEN),
        "log_tau": jnp.full(HIDDEN, jnp.log(50.0)),
    }


def responses(params, inputs):
    """Integrates tau dv/dt = -v + tanh(v) R + x W + b, and reads the rates out."""
    leak = -jnp.expm1(-DT / jnp.exp(params["log_tau"]))

    def step(v, x_t):
        drive = jnp.tanh(v) @ params["recurrent"] + x_t @ params["input"] + params["bias"]
        v += leak * (drive - v)
        return v, jnp.tanh(v) @ params["readout"]

    return jax_haste.scan(step, jnp.zeros((TRIALS, HIDDEN)), inputs)[1]


def loss(params, inputs, coherence):
    """The response should be zero until the go signal, and then the direction."""
    target = jnp.sign(coherence) * (TIMES[:, None] >= GO)
    return jnp.square(responses(params, inputs) - target).mean()


@jax.jit
def update(params, optimizer, key):
    changes, optimizer = OPTIMIZER.update(jax.grad(loss)(params, *draw_trials(key)), optimizer)
    return optax.apply_updates(params, changes), optimizer


def plot(params, outputs, coherence, path):
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    for level in jnp.unique(coherence):
        left.plot(TIMES, outputs[:, coherence == level].mean(1), label=f"{level:+.1f}")
    left.axvspan(0, EVIDENCE_END, color="0.92")
    left.axvline(GO, color="0.5", linestyle=":")
    left.set(xlabel="time (ms): evidence, delay and go", ylabel="mean response")
    left.legend(title="coherence")
    right.hist(jnp.exp(params["log_tau"]), bins=16)
    right.set(xlabel="learned time constant (ms), from 50", ylabel="units")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=400)
    parser.add_argument("--plot", default="leaky_network.png")
    options = parser.parse_args()
    init_key, test_key, *keys = jax.random.split(jax.random.key(0), 2 + options.updates)
    params = initial_params(init_key)
    optimizer = OPTIMIZER.init(params)
    for key in keys:
        params, optimizer = update(params, optimizer, key)
    inputs, coherence = draw_trials(test_key)
    outputs = responses(params, inputs)
    print(f"right on {(outputs[-1] * coherence > 0).mean():.0%} of new trials")
    plot(params, outputs, coherence, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
