"""Which member of an LSTM's carry is c, and which is h."""

import functools
from collections import namedtuple

import jax
import numpy as np
import pytest
from support import FLAX_CELLS, KEY, LAYERS, assert_same, draw, is_lstm

import flax_layers
import jax_haste

LSTMS = pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if is_lstm(c)], ids=str)


def interfaces(cell):
    """Every way to run the cell, as carry -> (carry, y), each with a plain (c, h) for it."""
    params, x, carry = draw(cell, C=10)
    layer, one = LAYERS[cell](10, return_carry=True), {"params": params}
    stack, two = layer.clone(num_layers=2), {"params": {"l0": params, "l1": params}}
    carries = tuple(np.stack([part, -part]) for part in carry)
    return [
        (functools.partial(cell, params, x), carry),
        (lambda carry: cell.step(params, carry, x[:, 0]), carry),
        (lambda carry: FLAX_CELLS[cell](10).apply(one, carry, x[:, 0]), carry),
        (lambda carry: layer.apply(one, x, initial_carry=carry), carry),
        (lambda carry: stack.apply(two, x, initial_carry=carry), carries),
        (lambda carry: stack.apply(two, carry, x[:, 0], method="step"), carries),
    ]


@LSTMS
@pytest.mark.parametrize("fields", ["h c", "hidden cell", "hidden_state cell_state", "h0 c0"])
def test_fields_are_read_by_name(cell, fields):
    h_name, c_name = fields.split()
    for run, (c, h) in interfaces(cell):
        expected = run((c, h))
        for order in ([h_name, c_name], [c_name, h_name]):
            kind = namedtuple("State", order)
            carry, y = run(kind(**{h_name: h, c_name: c}))
            assert type(carry) is kind
            assert_same(((getattr(carry, c_name), getattr(carry, h_name)), y), expected)


@pytest.mark.parametrize("fields", ["first second", "h hidden", "memory carry", "head cache"])
def test_unclear_fields_are_refused(fields):
    for run, carry in interfaces(jax_haste.lstm):
        with pytest.raises(TypeError, match=f"{fields.split()[0]}.*do not say which is c"):
            run(namedtuple("State", fields)(*carry))


@pytest.mark.parametrize("pair", [tuple, list, jax_haste.LSTMCarry._make])
@pytest.mark.parametrize("num_layers", [1, 2])
def test_a_carry_for_each_layer_is_refused(pair, num_layers):
    """With N = 2, stacking each pair would give arrays of the right shape."""
    _, x, carry = draw(jax_haste.lstm, N=2)
    carries = [pair(part if num_layers == 2 else part[i] for part in carry) for i in range(2)]
    init = functools.partial(flax_layers.LSTM(10, num_layers).init, initial_carry=carries)
    with pytest.raises(TypeError, match=r"members hold several arrays.*jnp\.stack"):
        jax.eval_shape(init, KEY, x)
