"""Weights to and from the real Flax: single cells, and whole linen models."""

import re

import flax.linen as nn
import jax
import numpy as np
import pytest
from convert_support import COMMON, TOLERANCE, X, assert_gives, ours, randomised, true_float32  # noqa: F401
from support import KEY, LAYERS, assert_close, assert_same

import flax_layers
import jax_haste
from flax_layers import GRU, LSTM
from jax_haste import convert

lstm = jax_haste.lstm
LINEN = {"lstm": nn.LSTMCell, "gru": nn.GRUCell, "simple_rnn": nn.SimpleCell}


@COMMON
def test_flax(cell):
    theirs = nn.RNN(LINEN[cell.name](4))
    variables, (params, run) = randomised(jax.eval_shape(theirs.init, KEY, X)), ours(cell)
    assert_close(
        run(convert.from_flax(cell, variables["params"]["cell"])),
        theirs.apply(variables, X),
        TOLERANCE,
    )
    exported = {"params": {"cell": convert.to_flax(cell, params)}}
    assert jax.tree.structure(exported) == jax.tree.structure(variables)
    assert_close(run(params), theirs.apply(exported, X), TOLERANCE)


def test_whole_flax_model():
    class Model(nn.Module):
        fused: bool

        @nn.compact
        def __call__(self, x):
            rnn = flax_layers.LSTM(4) if self.fused else nn.RNN(nn.OptimizedLSTMCell(4))
            return nn.Dense(2)(rnn(nn.Dense(3)(x)))

    variables = randomised(jax.eval_shape(Model(False).init, KEY, X))
    assert_close(
        Model(True).apply(convert.from_flax(jax_haste.lstm, variables), X),
        Model(False).apply(variables, X),
        TOLERANCE,
    )


class Compact(nn.Module):
    """Runs the modules that `make` returns, one after another."""

    make: object

    @nn.compact
    def __call__(self, x):
        for module in self.make():
            x = module(x)
        return x


class Setup(nn.Module):
    """The same for a dict of modules, which become attributes."""

    make: object
    order: tuple

    def setup(self):
        for name, module in self.make().items():
            setattr(self, name, module)

    def __call__(self, x):
        for name in self.order:
            x = getattr(self, name)(x)
        return x


def setup(make):
    return Setup(make, tuple(make()))


def rnn(cell=nn.OptimizedLSTMCell, **options):
    return nn.RNN(cell(4), **options)


def both(cell=nn.OptimizedLSTMCell):
    return nn.Bidirectional(rnn(cell), rnn(cell))


def scanned(cell=nn.OptimizedLSTMCell):
    kind = nn.scan(
        cell, variable_broadcast="params", split_rngs={"params": False}, in_axes=1, out_axes=1
    )
    module = kind(4)
    return lambda x: module(module.initialize_carry(KEY, x[:, 0].shape), x)[1]


def shapes(model):
    return jax.eval_shape(model.init, KEY, X)


def assert_moves(old, new, cell=lstm, **keywords):
    variables, like = randomised(shapes(old)), shapes(new)
    converted = convert.from_flax(cell, variables, like=like, **keywords)
    assert jax.tree.structure(converted) == jax.tree.structure(like)
    assert_close(jax.jit(new.apply)(converted, X), jax.jit(old.apply)(variables, X), TOLERANCE)


MOVES = {
    "named": (lambda: [rnn(name="encoder")], lambda: [LSTM(4, name="encoder")]),
    "named_against_the_alphabet": (
        lambda: [rnn(name="encoder"), rnn(name="decoder")],
        lambda: [LSTM(4, name="encoder"), LSTM(4, name="decoder")],
    ),
    "scanned": (lambda: [scanned(), nn.Dense(2)], lambda: [LSTM(4), nn.Dense(2)]),
    "bidirectional": (lambda: [both()], lambda: [LSTM(4, bidirectional=True)]),
    "deep_bidirectional": (
        lambda: [nn.Dense(8), both(), both()],
        lambda: [nn.Dense(8), LSTM(4, num_layers=2, bidirectional=True)],
    ),
    "decoder_is_renumbered": (lambda: [rnn(), rnn()], lambda: [LSTM(4), rnn()]),
    "encoder_keeps_its_cell": (lambda: [rnn(), rnn()], lambda: [rnn(), LSTM(4)]),
    "stack_below_a_decoder": (
        lambda: [rnn(), rnn(), rnn()],
        lambda: [LSTM(4, num_layers=2), rnn()],
    ),
    "decoder_of_another_class": (
        lambda: [nn.Dense(4), rnn(), rnn(nn.LSTMCell)],
        lambda: [nn.Dense(4), LSTM(4), rnn(nn.LSTMCell)],
    ),
    "decoder_in_a_module": (
        lambda: [nn.Dense(4), rnn(), Compact(lambda: [rnn()])],
        lambda: [nn.Dense(4), LSTM(4), Compact(lambda: [rnn()])],
    ),
    "wrapper_goes": (lambda: [Compact(lambda: [scanned()])], lambda: [LSTM(4)]),
    "two_kinds": (lambda: [rnn(), rnn(nn.GRUCell)], lambda: [LSTM(4), GRU(4)]),
    "already_half_moved": (lambda: [rnn(), LSTM(4)], lambda: [LSTM(4), LSTM(4)]),
}


@pytest.mark.parametrize("move", MOVES)
def test_moves(move):
    assert_moves(*map(Compact, MOVES[move]))


@COMMON
def test_moves_of_attributes(cell):
    def old():
        theirs = LINEN[cell.name]
        layers = {f"{name}_{i}": both(theirs) for name in ("encoder", "decoder") for i in (0, 1)}
        return {"embed": nn.Dense(8), **layers}

    def new():
        layers = {n: LAYERS[cell](4, 2, bidirectional=True) for n in ("encoder", "decoder")}
        return {"embed": nn.Dense(8), **layers}

    assert_moves(setup(old), setup(new), cell)


def test_ten_comes_after_two():
    cells = {f"GRUCell_{i}": randomised(shapes(rnn(nn.GRUCell)), i)["params"] for i in range(12)}
    members = [convert.from_flax(jax_haste.gru, each) for each in cells.values()]
    expected = {"GRU_0": {f"l{i}": member for i, member in enumerate(members)}}
    assert_same(convert.from_flax(jax_haste.gru, cells, like=expected), expected)


def test_a_scanned_cell_needs_no_like():
    old, new = map(Compact, MOVES["scanned"])
    variables = randomised(shapes(old))
    assert_close(
        new.apply(convert.from_flax(lstm, variables), X), old.apply(variables, X), TOLERANCE
    )


@pytest.mark.parametrize(
    ("old", "new", "pairs"),
    [
        (
            lambda: [nn.Dense(4), rnn(), rnn()],
            lambda: [nn.Dense(4), rnn(), LSTM(4)],
            {"OptimizedLSTMCell_1": "LSTM_0"},
        ),
        (
            lambda: [nn.Dense(4), rnn(name="b"), rnn(name="a")],
            lambda: [nn.Dense(4), LSTM(4, name="b"), LSTM(4, name="a")],
            {"params/OptimizedLSTMCell_0": "params/b"},
        ),
        (
            lambda: list(map(nn.Bidirectional, [rnn(), rnn()], [rnn(), rnn()])),
            lambda: [LSTM(4, num_layers=2, bidirectional=True)],
            {"OptimizedLSTMCell_0": "LSTM_0/l0", "OptimizedLSTMCell_2": "LSTM_0/l0_reverse"},
        ),
    ],
    ids=["kept_or_replaced", "two_names", "forward_cells_first"],
)
def test_a_choice_is_left_to_the_caller(old, new, pairs):
    with pytest.raises(ValueError, match=r"OptimizedLSTMCell_1.*pairs="):
        assert_moves(Compact(old), Compact(new))
    assert_moves(Compact(old), Compact(new), pairs=pairs)


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (
            lambda: [LSTM(4, num_layers=2), nn.Dense(2)],
            "OptimizedLSTMCell_2 (lstm of sizes (4, 4))",
        ),
        (lambda: [LSTM(3, num_layers=3), nn.Dense(2)], "LSTM_0/l0 (lstm of sizes (5, 3))"),
        (lambda: [LSTM(4, num_layers=3)], "no place for ['params/Dense_0/bias'"),
        (lambda: [LSTM(4, num_layers=3), nn.Dense(2), nn.Dense(2)], "nothing for ['params/Dense_1"),
        (lambda: [LSTM(4, num_layers=3), nn.Dense(3)], "has shape (2,), but (3,)"),
        (lambda: [LSTM(4, 3, use_bias=False), nn.Dense(2)], "no place for ['params/LSTM_0/l0/bias"),
        (lambda: [rnn(), rnn(), rnn(), nn.Dense(2)], "like has no LSTM layer"),
    ],
)
def test_models_that_differ(new, cause):
    variables = randomised(shapes(Compact(lambda: [rnn(), rnn(), rnn(), nn.Dense(2)])))
    with pytest.raises(ValueError, match=re.escape(cause)):
        convert.from_flax(lstm, variables, like=shapes(Compact(new)))


@COMMON
def test_leading_axes(cell):
    old = Compact(lambda: [rnn(LINEN[cell.name]), nn.Dense(2)])
    new, keys = Compact(lambda: [LAYERS[cell](4), nn.Dense(2)]), jax.random.split(KEY, (2, 4))

    def over_seeds(function):
        return jax.vmap(jax.vmap(lambda first: function(first, X)))

    variables = randomised(jax.eval_shape(over_seeds(old.init), keys))
    expected = over_seeds(old.apply)(variables)
    for keywords in ({}, {"like": jax.eval_shape(over_seeds(new.init), keys)}):
        converted = convert.from_flax(cell, variables, **keywords)
        assert_close(over_seeds(new.apply)(converted), expected, TOLERANCE)


def test_partitioned_parameters():
    init = nn.with_partitioning(nn.initializers.lecun_normal(), (None, "model"))
    old = Compact(lambda: [nn.RNN(nn.LSTMCell(4, kernel_init=init)), nn.Dense(2, kernel_init=init)])
    assert_moves(old, Compact(lambda: [LSTM(4, kernel_init=init), nn.Dense(2, kernel_init=init)]))


def test_every_array_of_a_cell_is_used_or_refused():
    theirs = rnn(nn.GRUCell)
    variables = randomised(shapes(theirs))
    y, denses = theirs.apply(variables, X), variables["params"]["cell"]
    denses["hr"]["bias"] = denses["ir"]["bias"] = denses["ir"]["bias"] / 2
    assert_gives(y, jax_haste.gru, convert.from_flax(jax_haste.gru, denses))
    denses["hz"]["scale"] = np.ones(4)
    with pytest.raises(ValueError, match="hz/scale"):
        convert.from_flax(jax_haste.gru, denses)
