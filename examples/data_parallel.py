"""Trains an LSTM to add two marked numbers, with the batch split over all devices.

Without a GPU it simulates four devices on the CPU.
"""

import argparse

import flax.linen as nn
import jax
import numpy as np
import optax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import flax_layers

PER_DEVICE, STEPS = 16, 20
MODEL = nn.Sequential([flax_layers.LSTM(32, return_sequences=False), nn.Dense(1)])
OPTIMIZER = optax.adam(0.02)


def draw_batch(rng, size):
    numbers, marks = rng.random((size, STEPS)), rng.random((size, STEPS)).argsort(axis=1) < 2
    return np.stack([numbers, marks], axis=-1), (numbers * marks).sum(axis=1, keepdims=True)


@jax.jit
def update(params, state, x, target):
    """Nothing here mentions devices: jit follows the batch's sharding, and sums the gradients."""
    loss, gradients = jax.value_and_grad(
        lambda p: optax.squared_error(MODEL.apply(p, x), target).mean()
    )(params)
    changes, state = OPTIMIZER.update(gradients, state)
    return optax.apply_updates(params, changes), state, loss


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=400)
    updates, rng = parser.parse_args().updates, np.random.default_rng(0)
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((jax.device_count(),), ("data",), (AxisType.Auto,))

    params = MODEL.init(jax.random.key(0), draw_batch(rng, 1)[0])
    params, state = jax.device_put(
        (params, OPTIMIZER.init(params)), NamedSharding(mesh, PartitionSpec())
    )
    for step in range(1, updates + 1):
        batch = jax.device_put(
            draw_batch(rng, PER_DEVICE * mesh.size), NamedSharding(mesh, PartitionSpec("data"))
        )
        params, state, loss = jax.block_until_ready(update(params, state, *batch))
        if step % 100 == 0:
            print(f"update {step} on {mesh.size} device(s): squared error {loss:.4f}")


if __name__ == "__main__":
    main()
