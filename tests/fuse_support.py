"""Users' scans, and the accuracy rule for what `fuse` makes of them."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from support import errors, unit_of

import jax_haste
from jax_haste._runtime.backend import GENERATED_TARGET

USER_CELLS = runpy.run_path(Path(__file__).parent.parent / "benchmarks/user_cells.py")["CELLS"]
ON_GPU = jax.default_backend() == "gpu"


def uniform(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(jnp.dtype(dtype))


def user_cell(name, T=7, N=5, H=20, dtype="float32"):
    """A function, and its arguments."""
    shapes, run = USER_CELLS[name](3, H)
    leaves, structure = jax.tree.flatten(shapes)
    params = [uniform(*s.shape, seed=i) * len(s) ** -0.5 for i, s in enumerate(leaves)]
    return run, *jax.tree.map(
        lambda v: v.astype(jnp.dtype(dtype)), (structure.unflatten(params), uniform(T, N, 3))
    )


def loss_of(function):
    def loss(*arguments):
        results = [jnp.asarray(v) for v in jax.tree.leaves(function(*arguments))]
        floats = [v for v in results if jnp.issubdtype(v.dtype, jnp.floating)]
        return sum(
            (v * (uniform(*v.shape) + 1).astype(v.dtype)).sum().astype(floats[0].dtype)
            for v in floats
        ), results

    return loss


def with_gradients(function):
    """The function's results, and the gradients of all its arguments."""
    return lambda *arguments: jax.grad(loss_of(function), range(len(arguments)), has_aux=True)(
        *arguments
    )


def counts(lowered):
    """Of generated kernels, and of loops."""
    text = lowered.as_text()
    return text.count(f"@{GENERATED_TARGET}("), text.count("stablehlo.while")


def check(
    function,
    *arguments,
    transform=with_gradients,
    outside=False,
    implementation="native",
    precision=None,
):
    """Holds transform(fuse(function)), or with `outside` fuse(transform(function)), to the accuracy
    rule. Returns its counts."""
    plain = transform(function)
    fused = jax_haste.fuse(plain if outside else function, implementation)
    dtype = jax.tree.leaves(arguments)[0].dtype.name
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(plain)(*jax.tree.map(lambda v: v.astype(np.float64), arguments))
    with jax.enable_x64(dtype == "float64"):
        lowered = jax.jit(fused if outside else transform(fused)).lower(*arguments)
        actual = lowered.compile()(*arguments)
        types = jax.tree.map(lambda v: v.dtype, (actual, jax.eval_shape(plain, *arguments)))
        assert types[0] == types[1]
        found, slack = (
            errors(actual, expected),
            1e-11 if dtype == "float64" else 4 * unit_of(dtype, precision),
        )
        if not all(error <= slack for error in found.values()):
            theirs = errors(jax.jit(plain)(*arguments), expected)
            wrong = {
                k: (found[k], theirs[k]) for k in found if not found[k] <= 2 * theirs[k] + slack
            }
            assert not wrong, f"these errors, beside the scan's, are too large: {wrong}"
    return counts(lowered)
