"""Times users' own scans with and without `fuse`: `python -m benchmarks.fused [SHAPE ...]`."""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import jax_haste
from benchmarks.in_jax import training
from benchmarks.suite import SHAPES
from benchmarks.timing import milliseconds
from benchmarks.user_cells import CELLS


def prepare(case):
    """Compiles a float32 training step, and returns it with its arguments."""
    name, (_, steps, batch, inputs, hidden), fused = case
    shapes, run = CELLS[name](inputs, hidden)
    run = jax_haste.fuse(run, "native") if fused else run
    rng = np.random.default_rng(0)

    def uniform(scale, shape):
        return jnp.asarray((rng.random(shape, np.float32) * 2 - 1) * np.float32(scale))

    params = jax.tree.map(lambda s: uniform(s.shape[0] ** -0.5, s.shape), shapes)
    arguments = params, uniform(1, (steps, batch, inputs)), uniform(1, (steps, batch, hidden))
    return jax.jit(training(lambda p, x: run(p, x)[1])).lower(*arguments).compile(), arguments


def main(names):
    cases = list(itertools.product(CELLS, map(SHAPES.__getitem__, names), (False, True)))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(prepare, cases))
    times = (
        milliseconds(lambda f=f, arguments=arguments: f(*arguments)) for f, arguments in prepared
    )
    for (name, shape, _), scan, fused in zip(cases[::2], times, times, strict=True):
        print(
            f"{name}, {shape.name}: scan {scan:.3g} ms, fused {fused:.3g} ms, {scan / fused:.2f}x",
            flush=True,
        )


if __name__ == "__main__":
    main(
        sys.argv[1:]
        or (["h128", "h256", "hydro"] if jax.default_backend() == "gpu" else ["h64", "medium"])
    )
