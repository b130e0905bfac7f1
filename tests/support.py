"""Random problems, and the accuracy rule."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from reference import plain_scan

import flax_layers
from jax_haste._runtime.backend import TARGET

DTYPES = ("bfloat16", "float16", "float32", "float64")
KEY = jax.random.key(7)
LAYERS = {layer.function: layer for layer in flax_layers.RecurrentLayer.__subclasses__()}
FLAX_CELLS = {cell.function: cell for cell in flax_layers.RecurrentCell.__subclasses__()}
PER_STEP = ("mask", "resets", "zoneout_mask")
# Limits that make a Hopper card stand in for another, with that card's code.
DEVICES = {
    "hopper": "",
    "a100": "architecture=80,multiprocessors=108,shared_bytes=166912,l2_bytes=41943040",
    "rtx4090": "architecture=89,multiprocessors=128,shared_bytes=101376",
    "t4": "architecture=75,multiprocessors=40,shared_bytes=65536,l2_bytes=4194304",
    "blackwell": "hopper=0,shared_bytes=101376",  # clusters, but no wgmma or setmaxnreg
}


class Problem(NamedTuple):
    """Batch-major NumPy arrays. Nothing is zero, as zeros hide most faults."""

    params: dict
    x: np.ndarray
    carry: Any


def is_lstm(cell):
    return cell.cell.info.states == 2


def draw(cell, T=6, N=3, C=5, H=10, dtype="float32", seed=0):
    rng = np.random.default_rng(seed)

    def uniform(scale, *shape):
        return rng.uniform(-scale, scale, shape).astype(jnp.dtype(dtype))

    params = {}
    for parameter in cell.cell.parameters:
        shape = parameter.shape(cell.cell.gates, C, H)
        params[parameter.name] = uniform(
            shape[0] ** -0.5 if "kernel" in parameter.name else 0.8, *shape
        )
    carry = (uniform(1, N, H), uniform(1, N, H)) if is_lstm(cell) else uniform(1, N, H)
    return Problem(params, uniform(1.5, N, T, C), carry)


def draw_steps(names, T=6, N=3, H=10, seed=0):
    rng = np.random.default_rng(seed + 1)
    every = {
        "seq_lengths": rng.integers(0, T + 1, N),
        "mask": rng.random((N, T)) < 0.7,
        "resets": rng.random((N, T)) < 0.25,
        "zoneout_mask": rng.random((N, T, H)) < 0.7,
    }
    every["seq_lengths"][:1] = T
    return {name: every[name] for name in names}


def cotangents_like(outputs, scale=1.0):
    """The same for every dtype and device: small whole numbers, which each holds exactly."""

    def like(value):
        index = jnp.arange(value.size, dtype=jnp.uint32).reshape(value.shape)
        return (((index * jnp.uint32(2654435761)) >> 28).astype(value.dtype) - 7.5) / 8 * scale

    return jax.tree.map(like, outputs)


def with_gradients(layer, scale=1.0):
    """Compiles (problem, steps) -> the outputs of layer(*problem, **steps), and all gradients."""

    @jax.jit
    def run(problem, steps=None):
        outputs, pullback = jax.vjp(functools.partial(layer, **steps or {}), *problem)
        return {"outputs": outputs, "gradients": pullback(cotangents_like(outputs, scale))}

    return run


def batch_major(cell, time_major=False, **options):
    """The layer with batch-major arguments and results, whatever layout it runs in."""

    def layer(params, x, carry, **steps):
        if not time_major:
            return cell(params, x, carry, **steps, **options)
        swap = functools.partial(jax.tree.map, lambda v: v.swapaxes(0, 1))
        steps = {name: swap(value) if name in PER_STEP else value for name, value in steps.items()}
        carry, y = cell(params, swap(x), carry, time_major=True, **steps, **options)
        return swap(carry) if options.get("return_state_sequence") else carry, swap(y)

    return layer


def errors(actual, expected):
    """The relative error of each array, by its path."""
    found = {}
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
        assert a.shape == b.shape, jax.tree_util.keystr(path)
        gap = np.linalg.norm(a - b)
        found[jax.tree_util.keystr(path)] = gap and gap / (np.linalg.norm(b) or 1e-300)
    return found


def assert_close(actual, expected, tolerance=1e-11):
    """By default, for two float64 computations of the same thing."""
    wrong = {
        path: error for path, error in errors(actual, expected).items() if not error <= tolerance
    }
    assert not wrong, f"these errors are above {tolerance}: {wrong}"


def assert_same(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def unit_of(dtype, precision):
    uses_tf32 = dtype == "float32" and precision is None and jax.default_backend() == "gpu"
    return 2.0**-11 if uses_tf32 else float(jnp.finfo(dtype).eps) / 2


class AccuracyRule:
    """Against float64, a layer may have twice the error of a plain scan, plus four units.

    The layer's dtype is that of the problem's x. `layer` is what to check, if not the cell's own
    function. It is called as that is, and with the same options.
    """

    def __init__(
        self, cell, implementation="native", time_major=False, scale=1.0, layer=None, **options
    ):
        layer = batch_major(layer or cell, time_major, implementation=implementation, **options)
        self.layer = with_gradients(layer, scale)
        self.plain = with_gradients(functools.partial(plain_scan, cell.name, **options), scale)
        self.precision = options.get("precision")

    def check(self, problem, steps=None):
        """Given a list of problems, this measures each result over all of them together."""
        problems = problem if isinstance(problem, list) else [problem]

        def results(run, problems=problems):
            return jax.tree.map(lambda *each: np.stack(each), *(run(p, steps) for p in problems))

        dtype = problems[0].x.dtype.name
        with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
            expected = results(self.plain, jax.tree.map(lambda v: v.astype(np.float64), problems))
        with jax.enable_x64(dtype == "float64"):
            actual = results(self.layer)
            assert actual["outputs"][1].dtype == dtype
            found, slack = errors(actual, expected), 4 * unit_of(dtype, self.precision)
            # The reference is no better than float64, so there is no plain error to double.
            if dtype == "float64":
                return assert_close(actual, expected)
            if all(error <= slack for error in found.values()):
                return None
            plain = errors(results(self.plain), expected)
        # A plain scan that overflows excuses nothing.
        wrong = {
            k: (found[k], plain[k])
            for k in found
            if not found[k] <= 2 * np.nan_to_num(plain[k], nan=0, posinf=0) + slack
        }
        assert not wrong, f"these errors, beside the plain scan's, are too large: {wrong}"


def assert_fused(function, *arguments, calls):
    """The lowered program has this many custom calls of ours, and no loop."""
    text = jax.jit(function).lower(*arguments).as_text()
    assert text.count(f"@{TARGET}(") == calls
    assert "stablehlo.while" not in text
