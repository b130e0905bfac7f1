"""DropConnect and zoneout from keys."""

import functools

import jax
import numpy as np
import pytest
from support import KEY, assert_close, assert_same, batch_major, draw, is_lstm, with_gradients

import jax_haste


def every_rate(cell, rate):
    return {
        "zoneout": rate,
        "dropout": rate * cell.cell.info.dense,
        "cell_zoneout": rate * is_lstm(cell),
    }


def test_one_key_gives_the_same_masks_everywhere(cell, x64):
    problem, rates = draw(cell, dtype="float64"), every_rate(cell, 0.3)
    legacy = jax.random.key_data(KEY)
    native = with_gradients(batch_major(cell, True, implementation="native", key=legacy, **rates))
    plain = with_gradients(batch_major(cell, implementation="xla", key=KEY, **rates))
    assert_close(native(problem), plain(problem))
    assert_same(native(problem), native(problem))


def test_zoneout_rates_and_independence(implementation):
    params, x, carry = draw(jax_haste.lstm, T=50, N=20, H=30)
    options = {
        "zoneout": 0.2,
        "cell_zoneout": 0.6,
        "return_state_sequence": True,
        "implementation": implementation,
    }
    (c, h), y = jax_haste.lstm(params, x, carry, key=KEY, **options)
    keeps_c, keeps_h = (np.diff(state, axis=1) == 0 for state in (c, h))
    np.testing.assert_array_equal(y, h)
    pairs = [keeps_h & keeps_c, *(keeps_h & np.roll(keeps_h, 1, axis) for axis in range(3))]
    np.testing.assert_allclose([keeps_h.mean(), keeps_c.mean()], [0.2, 0.6], atol=0.015)
    np.testing.assert_allclose([both.mean() for both in pairs], [0.12, 0.04, 0.04, 0.04], atol=0.01)
    assert not np.array_equal(
        y, jax_haste.lstm(params, x, carry, key=jax.random.key(1), **options)[1]
    )


def test_h_comes_from_c_before_its_zoneout(implementation):
    params, x, carry = draw(jax_haste.lstm, T=1)
    run = functools.partial(jax_haste.lstm, params, x, carry, implementation=implementation)
    (c, h), _ = run(cell_zoneout=1.0, key=KEY)
    assert_close((c, h), (carry[0], run()[0][1]), 1e-6)


@pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.cell.info.dense], ids=str)
def test_drop_connect(cell, implementation, x64):
    problem, layer = (
        draw(cell, H=20, dtype="float64"),
        functools.partial(cell, implementation=implementation),
    )
    trained = with_gradients(functools.partial(layer, dropout=0.25, key=KEY))(problem)
    kept = np.asarray(trained["gradients"][0]["recurrent_kernel"]) != 0
    assert abs(kept.mean() - 0.75) < 0.07
    thinned = {
        **problem.params,
        "recurrent_kernel": problem.params["recurrent_kernel"] * kept / 0.75,
    }
    assert_close(trained["outputs"], layer(thinned, *problem[1:]))
    assert_same(layer(*problem, dropout=0.25, deterministic=True), layer(*problem))


def test_rates_of_zero_and_one(cell, implementation):
    problem, layer = draw(cell), functools.partial(cell, implementation=implementation)
    assert_same(layer(*problem, **every_rate(cell, 0.0)), layer(*problem))
    for mode in ({"key": KEY}, {"deterministic": True}):
        result = with_gradients(functools.partial(layer, **every_rate(cell, 1.0), **mode))(problem)
        assert_same(result["outputs"][0], problem.carry)
        assert not any(np.any(gradient) for gradient in result["gradients"][0].values())
