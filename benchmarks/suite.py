"""The shapes that are timed, and the data of a case."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

import flax_layers
import jax_haste

LAYERS = {layer.function.name: layer for layer in flax_layers.RecurrentLayer.__subclasses__()}


class Shape(NamedTuple):
    name: str
    T: int
    N: int
    C: int
    H: int


def drawn(name, count, seed, most_hidden, most_batch):
    """Random shapes, with sizes spread evenly in their logarithms."""
    rng = np.random.default_rng(seed)
    bounds = np.log([(32, 1, 8, 16), (512, most_batch, 512, most_hidden)])
    sizes = np.exp(rng.uniform(*bounds, (count, 4))).round().astype(int).tolist()
    return [Shape(f"{name}{i}", *each) for i, each in enumerate(sizes)]


SETS = {
    "suite": [
        Shape("short", 25, 5, 128, 256),
        Shape("h64", 512, 32, 64, 64),
        Shape("h128", 512, 32, 128, 128),
        Shape("rl", 128, 1024, 128, 128),
        Shape("h256", 256, 64, 256, 256),
        Shape("hydro", 365, 256, 32, 256),
        Shape("single", 1000, 1, 128, 512),
        Shape("h512", 1000, 64, 512, 512),
        Shape("h768", 1024, 16, 768, 768),
        Shape("h1024", 256, 32, 1024, 1024),
        Shape("awd", 70, 80, 400, 1150),
        Shape("h2048", 50, 128, 256, 2048),
        Shape("h4096", 50, 32, 256, 4096),
    ],
    "uses": [
        Shape("ppo", 64, 256, 512, 512),
        Shape("speech", 500, 128, 512, 256),
        Shape("decoding", 300, 64, 768, 768),
        Shape("neuroscience", 25, 128, 1, 100),
        Shape("audio", 32768, 4, 1, 32),
        Shape("language", 150, 128, 400, 1000),
    ],
    "large": [
        Shape("n400", 33, 397, 34, 1580),
        Shape("n512", 32, 512, 256, 2048),
        Shape("n1024", 32, 1024, 256, 1024),
    ],
    "random": drawn("random", 20, 2034, 2048, 512),
    "cpu": [
        Shape("short", 25, 5, 128, 256),
        Shape("h64", 512, 32, 64, 64),
        Shape("medium", 128, 32, 256, 256),
        Shape("single", 1000, 1, 128, 512),
        Shape("long", 8192, 1, 1, 18),
        *drawn("drawn", 5, 2028, 512, 64),
    ],
}
SHAPES = {shape.name: shape for shapes in SETS.values() for shape in shapes}


class Case(NamedTuple):
    cell: str
    shape: Shape
    mode: str  # "train" or "infer"
    implementation: str
    dtype: str

    @property
    def function(self):
        return getattr(jax_haste, self.cell)

    def in_layout(self, sequences):
        """Swaps time-major arrays to the implementation's layout, or back.

        jax.experimental.rnn is batch-major, and gives wrong results if a transpose is compiled
        with it: its custom call does not state the layout that it assumes.
        """
        batch_major = self.implementation == "jax_experimental_rnn"
        return [v.swapaxes(0, 1) if batch_major else v for v in sequences]


class Data(NamedTuple):
    params: dict
    x: jnp.ndarray  # time-major, like dy
    dy: jnp.ndarray


@functools.lru_cache(maxsize=1)
def data_of(cell, shape):
    """Random float32 data on the default device, the same for every implementation."""
    rng, cell = np.random.default_rng(0), getattr(jax_haste, cell).cell

    def uniform(scale, *size):
        return jnp.asarray((rng.random(size, np.float32) * 2 - 1) * np.float32(scale))

    params = {}
    for parameter in cell.parameters:
        size = parameter.shape(cell.gates, shape.C, shape.H)
        params[parameter.name] = uniform(
            size[0] ** -0.5 if "kernel" in parameter.name else 0.5, *size
        )
    return Data(
        params, uniform(1, shape.T, shape.N, shape.C), uniform(1, shape.T, shape.N, shape.H)
    )
