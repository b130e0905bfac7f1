"""Weights from the real Flax NNX."""

import jax
import jax.numpy as jnp
import pytest
from convert_support import TOLERANCE, X, assert_gives, randomised, true_float32  # noqa: F401
from support import KEY, assert_close

import jax_haste
from flax_layers import GRU
from jax_haste import convert, lstm

# NNX uses JAX's private modules, so it may not import under the newest JAX.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)


def random_nnx(module):
    nnx.update(module, randomised(nnx.state(module, nnx.Param)))
    return module


def nnx_rnn(kind=nnx.GRUCell, inputs=5, **settings):
    return nnx.RNN(kind(inputs, 4, rngs=nnx.Rngs(0), **settings))


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (lstm, nnx.LSTMCell),
        (lstm, nnx.OptimizedLSTMCell),
        (jax_haste.gru, nnx.GRUCell),
        (jax_haste.simple_rnn, nnx.SimpleCell),
    ],
)
def test_nnx_cells(cell, kind):
    theirs = random_nnx(nnx_rnn(kind))
    state, y = nnx.state(theirs), theirs(X)
    pure = nnx.to_pure_dict(nnx.state(theirs.cell))
    from_orbax = jax.tree.map(lambda array: {"value": array}, pure)
    for given in (state, pure, from_orbax, theirs, theirs.cell):
        assert_gives(y, cell, convert.from_flax(cell, given))
    with pytest.raises(ValueError, match="nowhere the keys and shapes"):
        convert.from_flax(jax_haste.gru if cell is lstm else lstm, state)


def test_an_nnx_stack():
    layers = [nnx.Bidirectional(nnx_rnn(inputs=size), nnx_rnn(inputs=size)) for size in (5, 8)]
    theirs, new = random_nnx(nnx.Sequential(*layers)), GRU(4, num_layers=2, bidirectional=True)
    converted = convert.from_flax(
        jax_haste.gru, nnx.state(theirs), like=jax.eval_shape(new.init, KEY, X)
    )
    assert_close(new.apply(converted, X), theirs(X), TOLERANCE)


def test_like_an_nnx_model():
    class Fused(nnx.Module):
        def __init__(self):
            self.params = nnx.data(jax.tree.map(nnx.Param, jax_haste.gru.init(KEY, 5, 4)))

        def __call__(self, x):
            return jax_haste.gru({name: p[...] for name, p in self.params.items()}, x)[1]

    def model(first):
        return nnx.Sequential(first, nnx_rnn(inputs=4), nnx.Linear(4, 2, rngs=nnx.Rngs(0)))

    old, new = random_nnx(model(nnx_rnn())), model(Fused())
    nnx.update(new, convert.from_flax(jax_haste.gru, old, like=new))
    assert_close(new(X), old(X), TOLERANCE)


def test_an_nnx_module_shows_its_settings():
    cell, theirs = jax_haste.simple_rnn, random_nnx(nnx_rnn(nnx.SimpleCell, activation_fn=nnx.relu))
    with pytest.raises(ValueError, match="needs activation='relu'"):
        convert.from_flax(cell, theirs)
    params = convert.from_flax(cell, theirs, activation="relu")
    assert_gives(theirs(X), cell, params, activation="relu")
    for function, module, cause in [
        (cell, nnx_rnn(nnx.SimpleCell, residual=True), "residual=True"),
        (jax_haste.gru, nnx_rnn(gate_fn=nnx.hard_sigmoid), "gate_fn=hard_sigmoid"),
        (lstm, nnx_rnn(nnx.LSTMCell, activation_fn=jnp.sin), "activation_fn=sin"),
    ]:
        with pytest.raises(ValueError, match=cause):
            convert.from_flax(function, module)
