"""JAX's strict settings find no implicit promotion or transfer inside a layer."""

import functools

import jax
import numpy as np
import pytest
from support import FLAX_CELLS, KEY, LAYERS, assert_same, draw, draw_steps, is_lstm

import flax_layers
import jax_haste


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_strict_promotion(cell, dtype, implementation):
    """Promotion happens while tracing, so lowering is enough. A TPU gets the portable passes."""
    params, x, carry = draw(cell, dtype=dtype)
    steps = draw_steps(("seq_lengths", "mask", "resets"))
    steps["seq_lengths"] = steps["seq_lengths"].astype(np.uint8)
    steps["resets"] = steps["resets"].astype(np.float32)
    options = {
        "zoneout": 0.25,
        "cell_zoneout": 0.25 * is_lstm(cell),
        "dropout": 0.25 * cell.cell.info.dense,
        "implementation": None if implementation == "native" else implementation,
    }

    def loss(params, steps):
        train = cell(params, x, carry, **steps, **options, key=KEY, reverse=True)
        evaluate = cell.step(params, carry, x[:, 0], **options, deterministic=True)
        return sum(leaf.astype("float32").sum() for leaf in jax.tree.leaves((train, evaluate)))

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        traced = jax.jit(jax.grad(loss)).trace(params, steps)
        lowered = traced.lower(lowering_platforms=("tpu",))
    assert {value.dtype.name for value in lowered.out_info.values()} == {dtype}


@pytest.mark.parametrize("param_dtype", ["float32", "bfloat16"])
def test_strict_promotion_in_modules(cell, param_dtype):
    x, lengths = draw(cell).x, np.array([6, 3, 0], np.uint8)
    options = {"dtype": "bfloat16", "param_dtype": param_dtype}
    layer = LAYERS[cell](10, 2, True, layer_dropout=0.5, reverse=True, **options)
    wrapper = flax_layers.ZoneoutWrapper(FLAX_CELLS[cell](10, **options), 0.25)

    def run(module, *inputs, **keywords):
        variables = module.init(KEY, *inputs, **keywords, deterministic=True)
        rngs = {"dropout": KEY, "zoneout": KEY}
        return module.apply(variables, *inputs, **keywords, deterministic=False, rngs=rngs)

    def outputs():
        return [
            run(layer, x, seq_lengths=lengths),
            run(layer.clone(return_sequences=False), x, seq_lengths=lengths),
            run(wrapper, wrapper.initialize_carry(KEY, (3, 5)), x[:, 0])[1],
        ]

    with jax.numpy_dtype_promotion("strict"):
        assert {y.dtype.name for y in jax.eval_shape(outputs)} == {"bfloat16"}


def test_eager_calls_under_the_transfer_guard(implementation):
    steps = draw_steps(("seq_lengths", "mask", "resets"))
    steps["resets"] = steps["resets"].astype(np.float32)
    (params, x, carry), steps = jax.device_put((draw(jax_haste.lstm, C=10), steps))
    x_t, carries = x[:, 0], jax.tree.map(lambda v: jax.numpy.stack([v, -v]), carry)
    options = {"implementation": implementation}

    def layer(names, attributes, **keywords):
        variables = {"params": dict.fromkeys(names, params) or params}
        module = flax_layers.LSTM(10, **attributes, **options)
        return module.apply(variables, x, seq_lengths=steps["seq_lengths"], **keywords)

    calls = [
        functools.partial(jax_haste.lstm, params, x, carry, **steps, reverse=True, **options),
        functools.partial(jax_haste.lstm, params, x, reverse=np.True_, **options),
        functools.partial(jax_haste.lstm.step, params, carry, x_t, zoneout=0.5, key=KEY, **options),
        functools.partial(layer, [], {"reverse": True}),
        functools.partial(layer, [], {"return_sequences": False}, mask=steps["mask"]),
        functools.partial(layer, ["l0", "l1"], {"num_layers": 2}, initial_carry=carries),
        functools.partial(layer, ["l0", "l0_reverse"], {"bidirectional": True}),
    ]
    with jax.transfer_guard("disallow"):
        guarded = [call() for call in calls]
    assert_same(guarded, [call() for call in calls])
