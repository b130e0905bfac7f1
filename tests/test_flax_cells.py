"""The Flax cells and ZoneoutWrapper."""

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
