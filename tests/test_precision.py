"""What a 16-bit layer must not round: per-unit parameters, and sums over time."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FLAX_CELLS, LAYERS, AccuracyRule, assert_close, draw

import jax_haste
from jax_haste._runtime.backend import TARGET

DENSE = pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.cell.info.dense], ids=str)


def mixed(cell, dtype, **sizes):
    """A problem whose x and matrices have 16 bits, and whose other arrays are float32."""
    narrow, wide = draw(cell, **sizes, dtype=dtype), draw(cell, **sizes)
    matrices = {name: v for name, v in narrow.params.items() if name.endswith("kernel")}
    return wide._replace(params=wide.params | matrices, x=narrow.x)


def through(interface, cell):
    """Runs the cell through one of its interfaces, with the arguments of its function."""

    def layer(params, x, carry, **options):
        module = LAYERS[cell](jax.tree.leaves(carry)[0].shape[-1], return_carry=True, **options)
        return module.apply({"params": params}, x, initial_carry=carry)

    def steps(params, x, carry, **options):
        step = functools.partial(cell.step, params, **options)
        if interface == "cell":
            module = FLAX_CELLS[cell](jax.tree.leaves(carry)[0].shape[-1], **options)
            step = functools.partial(module.apply, {"params": params})
        carry, y = jax.lax.scan(step, carry, x.swapaxes(0, 1))
        return carry, y.swapaxes(0, 1)

    return {"function": cell, "layer": layer, "step": steps, "cell": steps}[interface]


@pytest.mark.parametrize(
    ("interface", "implementation", "dtype"),
    [
        ("layer", "native", "bfloat16"),
        ("layer", "xla", "float16"),
        ("function", "native", "float16"),
        ("step", None, "bfloat16"),
        ("cell", None, "bfloat16"),
    ],
)
def test_recurrent_scale_near_one(interface, implementation, dtype):
    """Rounding u changes how long a unit remembers, which is an error of tens of percent."""
    cell = jax_haste.indrnn
    problem = mixed(cell, dtype, T=1000, H=16)
    problem.params["recurrent_scale"] = np.linspace(0.99, 1, 16, dtype=np.float32)
    # All inputs are positive, so that no unit is near ReLU's kink.
    params = {name: np.abs(value) for name, value in problem.params.items()}
    params["kernel"] = params["kernel"].astype(np.float32)
    problem = problem._replace(params=params, x=np.abs(problem.x), carry=np.abs(problem.carry))
    options = {
        "activation": "relu",
        "layer": functools.partial(through(interface, cell), dtype=dtype),
    }
    AccuracyRule(cell, implementation, **options).check(problem)


def test_per_unit_parameters_and_their_gradients_keep_float32(cell, implementation):
    """With matrices of zeros nothing is left to round, so the carry is a float32 layer's."""
    params, x, carry = mixed(cell, "bfloat16")
    zeros = {name: np.zeros(v.shape, "float32") for name, v in params.items() if "kernel" in name}

    def run(dtype, params):
        layer = functools.partial(through("layer", cell), implementation=implementation)
        return layer(params, x, carry, dtype=dtype, precision="highest")[0]

    assert_close(run("bfloat16", params | zeros), run("float32", params | zeros), 1e-5)
    gradients = jax.jit(jax.grad(lambda p: jnp.asarray(run("bfloat16", p)).sum()))(params)
    for name in params.keys() - zeros.keys():
        assert np.any(gradients[name] != gradients[name].astype("bfloat16")), name


@pytest.mark.parametrize("cell", [jax_haste.lstm, jax_haste.simple_rnn], ids=str)
@pytest.mark.parametrize(("dtype", "element"), [("bfloat16", "bf16"), ("float32", "f32")])
def test_plain_bias_reaches_the_kernel_in_its_own_dtype(cell, dtype, element):
    """A conversion would cost a launch."""
    params, x, _ = draw(cell, H=16, dtype="bfloat16")
    params["bias"] = params["bias"].astype(dtype)
    text = jax.jit(functools.partial(cell, dtype="bfloat16")).lower(params, x).as_text()
    operands = re.search(f"@{TARGET}.*: (.*) ->", text)[1]
    assert f"tensor<1x{params['bias'].size}x{element}>" in operands


@DENSE
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_scan_sums_gradients_over_time_in_float32(cell, dtype):
    problem = draw(cell, T=2000, dtype=dtype)
    if "gamma" in problem.params:  # A chaotic layer would magnify rounding without bound.
        problem.params["gamma"][1] /= 4
    AccuracyRule(cell, "xla", scale=2.0**-4).check(problem)


def test_second_derivatives_sum_over_time_in_float32():
    """They come from the portable version of each pass, which is a scan."""

    @jax.jit
    @jax.grad
    def of_penalty(params, x):
        of_x = jax.grad(lambda x: jax_haste.gru(params, x)[1].astype("float32").sum())(x)
        return jnp.square(of_x.astype("float32")).sum()

    inputs = draw(jax_haste.gru, T=2000, dtype="bfloat16")[:2]
    expected = of_penalty(*jax.tree.map(lambda v: v.astype("float32"), inputs))
    assert_close(of_penalty(*inputs), expected, 4 * 2.0**-8)
