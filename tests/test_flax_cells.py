"""The Flax cells and ZoneoutWrapper."""

from collections import namedtuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import FLAX_CELLS, KEY, assert_close, draw

import flax_layers
import jax_haste
from jax_haste import convert

pytestmark = pytest.mark.usefixtures("x64")
SPLITS = {"params": False, "dropout": False, "zoneout": True}


def test_cell_under_flax_rnn_equals_the_layer(cell):
    params, x, _ = draw(cell, dtype="float64")
    rates = {"zoneout": 0.25, "deterministic": True}
    rnn = nn.RNN(FLAX_CELLS[cell](10, param_dtype=jnp.float64, **rates), return_carry=True)
    assert_close(rnn.apply({"params": {"cell": params}}, x), cell(params, x, **rates))


@pytest.mark.parametrize("wrapped", [False, True])
def test_zoneout_is_drawn_per_step(wrapped):
    x = draw(jax_haste.gru, T=60, N=10).x
    own = flax_layers.GRUCell(10, zoneout=0.3, deterministic=False)
    cell = flax_layers.ZoneoutWrapper(nn.GRUCell(10), 0.3, deterministic=False) if wrapped else own
    rnn = nn.RNN(cell, split_rngs=SPLITS)
    variables = rnn.init(KEY, x)
    keeps = np.diff(rnn.apply(variables, x, rngs={"zoneout": KEY}), axis=1) == 0
    np.testing.assert_allclose(
        [keeps.mean(), (keeps[:, 1:] & keeps[:, :-1]).mean()], [0.3, 0.09], atol=0.025
    )
    with pytest.raises(ValueError, match="split_rngs"):
        nn.RNN(cell).apply(variables, x, rngs={"params": KEY, "dropout": KEY, "zoneout": KEY})


def test_drop_connect_is_drawn_once():
    params, x, _ = draw(jax_haste.lstm)
    rnn = nn.RNN(flax_layers.LSTMCell(10, dropout=0.5, deterministic=False), split_rngs=SPLITS)
    gradients = jax.grad(
        lambda p: rnn.apply({"params": {"cell": p}}, x, rngs={"dropout": KEY}).sum()
    )(params)
    assert abs((gradients["recurrent_kernel"] == 0).mean() - 0.5) < 0.1


def test_wrapper_in_evaluation_equals_the_layer():
    params, x, carry = draw(jax_haste.lstm, dtype="float64")
    rnn = nn.RNN(
        flax_layers.ZoneoutWrapper(nn.LSTMCell(10), 0.25, deterministic=True), return_carry=True
    )
    variables = {"params": {"cell": {"cell": convert.to_flax(jax_haste.lstm, params)}}}
    assert_close(
        rnn.apply(variables, x, initial_carry=carry),
        jax_haste.lstm(params, x, carry, zoneout=0.25, deterministic=True),
    )


@pytest.mark.parametrize("rate", [0.0, 0.25])
@pytest.mark.parametrize("deterministic", [False, True])
def test_wrapper_hands_deterministic_on(rate, deterministic):
    params, x, carry = draw(jax_haste.gru)

    def step(own, of_wrapper, of_call):
        cell = flax_layers.GRUCell(10, dropout=0.5, deterministic=own)
        return flax_layers.ZoneoutWrapper(cell, rate, of_wrapper).apply(
            {"params": {"cell": params}}, carry, x[:, 0], of_call, rngs=dict.fromkeys(SPLITS, KEY)
        )

    expected = step(deterministic, deterministic, None)
    assert_close(step(None, deterministic, None), expected)
    assert_close(step(None, None, deterministic), expected)
    assert not np.allclose(step(not deterministic, deterministic, None)[1], expected[1])


def test_wrapper_finds_h_by_name():
    params, x, (c, h) = draw(jax_haste.lstm, dtype="float64")
    carry, rates = namedtuple("State", "h c")(h, c), {"deterministic": True}
    wrapper = flax_layers.ZoneoutWrapper(flax_layers.LSTMCell(10), 0.25, **rates)
    (new_h, new_c), y = wrapper.apply({"params": {"cell": params}}, carry, x[:, 0])
    expected = jax_haste.lstm.step(params, (c, h), x[:, 0], zoneout=0.25, **rates)
    assert_close(((new_c, new_h), y), expected)


def test_wrapper_refuses_to_take_c_for_h():
    wrapper = flax_layers.ZoneoutWrapper(lambda carry, x: (carry, x), 0.25, deterministic=True)
    carry = namedtuple("State", "output cell")(*np.ones((2, 3, 4)))
    with pytest.raises(TypeError, match="cannot tell which"):
        wrapper.apply({}, carry, carry.output)
