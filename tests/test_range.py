"""Very large, very small and non-finite values."""

import functools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from support import KEY, AccuracyRule, draw, with_gradients

import jax_haste

NAN_BITS = {
    "float32": [0x7FC00000, 0xFFFFFFFF, 0x7F802000, 0x7F800001],
    "bfloat16": [0x7FC0, 0xFFFF, 0x7F81],
}


def all_finite(tree):
    return all(np.isfinite(np.asarray(leaf, np.float32)).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_scaled_cotangents(cell, scale):
    AccuracyRule(cell, scale=scale).check(draw(cell, H=40))


def test_extreme_state_and_weights(cell):
    rule, problem = AccuracyRule(cell), draw(cell, H=40)
    tiny = {
        name: value * np.float32(1e-6 if "kernel" in name else 1)
        for name, value in problem.params.items()
    }
    huge = jax.tree.map(lambda v: v * np.float32(1e6), problem.carry)
    rule.check(problem._replace(params=tiny))
    rule.check(problem._replace(params=tiny, carry=huge))


@pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.cell.has_activation], ids=str)
def test_relu_state_beyond_float16(cell):
    problem = draw(cell, T=40, H=40)
    for name, value in problem.params.items():  # all positive, so that no unit is near ReLU's kink
        problem.params[name] = np.abs(value) * np.float32(
            {"recurrent_scale": 2.5, "recurrent_kernel": 0.5}.get(name, 1)
        )
    problem.params["bias"] += 3
    problem = problem._replace(x=np.abs(problem.x), carry=np.abs(problem.carry))
    assert cell(*problem, activation="relu")[1].max() > 1e7
    AccuracyRule(cell, activation="relu").check(problem)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_saturated_gates(cell, dtype, implementation):
    problem = draw(cell, dtype=dtype)
    problem = problem._replace(x=(np.sign(problem.x) * 1e4).astype(dtype))
    assert all_finite(
        with_gradients(functools.partial(cell, implementation=implementation))(problem)
    )


@pytest.mark.parametrize("dtype", NAN_BITS)
def test_nan_stays_in_its_sequence(cell, dtype):
    params, x, carry = draw(cell, H=40, dtype=dtype)
    for bits in NAN_BITS[dtype]:
        # TF32 reads only the top ten bits of a mantissa, so xW would see this one as infinite.
        layer = functools.partial(cell, precision="highest" if bits == 0x7F800001 else None)
        x[1, 2, 0] = 0
        clean = np.asarray(layer(params, x, carry)[1], np.float32)
        x.view(f"uint{8 * x.itemsize}")[1, 2, 0] = bits
        y = np.array(layer(params, x, carry)[1], np.float32)
        assert np.isnan(y[1, 2:]).all()
        y[1, 2:] = clean[1, 2:]
        np.testing.assert_array_equal(y, clean)


@pytest.mark.parametrize("cell", [jax_haste.layer_norm_lstm, jax_haste.layer_norm_gru], ids=str)
def test_layer_norm_of_constant_rows_and_large_means(cell):
    problem = draw(cell, T=3, H=40)
    AccuracyRule(cell).check(problem._replace(carry=jax.tree.map(np.zeros_like, problem.carry)))
    problem.params["recurrent_kernel"] += 30
    problem = problem._replace(carry=jax.tree.map(np.abs, problem.carry))
    AccuracyRule(cell, precision="highest").check(problem)


def test_leading_zero_frames_give_ordinary_gradients(cell, implementation):
    params, x = cell.init(KEY, 5, 32), draw(cell, T=60).x
    x[:, :50] = 0
    gradients = jax.jit(
        jax.grad(lambda p: cell(p, x, implementation=implementation)[1][:, 50:].mean())
    )(params)
    assert max(float(abs(value).max()) for value in gradients.values()) < 1e3


@pytest.mark.parametrize(
    ("cell", "H", "seeds"),
    [*((cell, 32, 150) for cell in jax_haste.CELLS), (jax_haste.layer_norm_lstm, 256, 1)],
    ids=str,
)
def test_default_parameters_are_not_chaotic(cell, H, seeds):
    """After 2,000 frames of zeros, and of noise. Among small layers, only some seeds were."""
    x = np.random.default_rng(0).standard_normal((2, 2020, 5), np.float32)
    x[0, :2000] = 0

    @jax.jit
    def largest_gradient(seed):
        params = cell.init(jax.random.key(seed), 5, H)
        gradients = jax.grad(lambda p, x: cell(p, x)[1][:, 2000:].mean(), (0, 1))(params, x)
        return abs(ravel_pytree(gradients)[0]).max()

    assert np.max([largest_gradient(seed) for seed in range(seeds)]) < 100
