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

FORMS = ("fused", "scan", "unroll=8")


def prepare(case):
    """Compiles a float32 training step, and returns it with its arguments."""
    name, (_, steps, batch, inputs, hidden), form = case
    shapes, run = CELLS[name](inputs, hidden, 8 if form == "unroll=8" else 1)
    run = jax_haste.fuse(run, "native") if form == "fused" else run
    rng = np.random.default_rng(0)

    def uniform(scale, shape):
        return jnp.asarray((rng.random(shape, np.float32) * 2 - 1) * np.float32(scale))

    params = jax.tree.map(lambda s: uniform(s.shape[0] ** -0.5, s.shape), shapes)
    arguments = params, uniform(1, (steps, batch, inputs)), uniform(1, (steps, batch, hidden))
    return jax.jit(training(lambda p, x: run(p, x)[1])).lower(*arguments).compile(), arguments


def main(names):
    cases = list(itertools.product(CELLS, map(SHAPES.__getitem__, names), FORMS))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        prepared = list(pool.map(prepare, cases))
    times = (
        milliseconds(lambda f=f, arguments=arguments: f(*arguments)) for f, arguments in prepared
    )
    for name, shape, _ in cases[:: len(FORMS)]:
        fused, *others = itertools.islice(times, len(FORMS))
        peers = (
            f"{form} {ms:.3g} ms ({ms / fused:.2f}x)"
            for form, ms in zip(FORMS[1:], others, strict=True)
        )
        print(f"{name}, {shape.name}: fused {fused:.3g} ms, {', '.join(peers)}", flush=True)


if __name__ == "__main__":
    main(
        sys.argv[1:]
        or (["h128", "h256", "hydro"] if jax.default_backend() == "gpu" else ["h64", "medium"])
    )
