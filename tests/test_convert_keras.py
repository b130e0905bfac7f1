"""Weights to and from the real Keras."""

import numpy as np
import pytest
from convert_support import COMMON, TOLERANCE, X, assert_gives, ours, randomised, true_float32  # noqa: F401
from support import LAYERS, assert_close

import jax_haste
from jax_haste import convert

keras = pytest.importorskip("keras")
Bidirectional, RNN = keras.layers.Bidirectional, keras.layers.RNN
rnn = jax_haste.simple_rnn


@COMMON
@pytest.mark.parametrize("bidirectional", [False, True])
def test_keras(cell, bidirectional):
    theirs = getattr(keras.layers, LAYERS[cell].__name__)(4, return_sequences=True)
    theirs = keras.layers.Bidirectional(theirs) if bidirectional else theirs
    theirs.build(X.shape)
    theirs.set_weights(randomised(theirs.get_weights()))
    params, run = ours(cell, bidirectional=bidirectional)
    assert_close(
        run(convert.from_keras(cell, theirs.get_weights(), theirs.get_config())),
        theirs(X),
        TOLERANCE,
    )
    weights, config = convert.to_keras(cell, params)
    rebuilt = type(theirs).from_config(config)
    rebuilt.build(X.shape)
    rebuilt.set_weights(weights)
    assert_close(run(params), rebuilt(X), TOLERANCE)


def layer(cell=rnn, units=4, **settings):
    kind = getattr(keras.layers, LAYERS[cell].__name__)
    return kind(units, **{"return_sequences": True, **settings})


def built(*layers):
    """Random weights and the configs for layers that run one above another."""
    shape = X.shape
    for seed, each in enumerate(layers):
        each.build(shape)
        each.set_weights(randomised(each.get_weights(), seed))
        shape = (*shape[:2], each.compute_output_shape(shape)[-1])
    return [each.get_weights() for each in layers], [each.get_config() for each in layers]


def output(*layers):
    y = X
    for each in layers:
        y = each(y)
    return np.asarray(y)


@pytest.mark.parametrize(
    ("make", "told", "shape"),
    [
        (lambda: [layer(activation="relu")], {"activation": "relu"}, {}),
        (lambda: [layer(go_backwards=True)], {"reverse": True}, {}),
        (
            lambda: [RNN(keras.layers.SimpleRNNCell(4, "relu"), True, go_backwards=True)],
            {"activation": "relu", "reverse": True},
            {},
        ),
        (
            lambda: [Bidirectional(layer(activation="relu"))],
            {"activation": "relu"},
            {"bidirectional": True},
        ),
        (lambda: [layer(go_backwards=True), layer()], {"reverse": True}, {"num_layers": 2}),
        (
            lambda: [RNN([keras.layers.SimpleRNNCell(4) for _ in "ab"], True, go_backwards=True)],
            {"reverse": True},
            {"num_layers": 2},
        ),
    ],
)
def test_options_must_be_named(make, told, shape):
    layers = make()
    weights, configs = built(*layers)
    keywords = ", ".join(f"{name}={value!r}" for name, value in told.items())
    with pytest.raises(ValueError, match=rf"simple_rnn\(params, x, {keywords}\)"):
        convert.from_keras(rnn, weights, configs)
    params = convert.from_keras(rnn, weights, configs, **told)
    assert_gives(output(*layers), rnn, params, **told, **shape)


@pytest.mark.parametrize("told", [{"activation": "relu"}, {"reverse": True}])
def test_options_that_the_config_denies(told):
    with pytest.raises(ValueError, match=r"needs (activation='tanh'|reverse=False)"):
        convert.from_keras(rnn, *built(layer()), **told)


@COMMON
def test_the_order_of_a_backward_layer(cell):
    theirs = layer(cell, go_backwards=True)
    (weights,), (config,) = built(theirs)
    with pytest.raises(ValueError, match=r"reverse=True.*flip its y"):
        convert.from_keras(cell, weights, config)
    params = convert.from_keras(cell, weights, config, reverse=True)
    assert_gives(theirs(X), cell, params, reverse=True)
    assert_close(cell(params, X, reverse=True)[1][:, ::-1], theirs(X), TOLERANCE)


def test_a_reversed_stack_is_exported():
    params, run = ours(jax_haste.gru, num_layers=2, reverse=True)
    weights, configs = convert.to_keras(jax_haste.gru, params, reverse=True)
    layers = [keras.layers.GRU.from_config(config) for config in configs]
    built(*layers)
    for each, arrays in zip(layers, weights, strict=True):
        each.set_weights(arrays)
    assert_close(run(params), output(*layers), TOLERANCE)


def with_backward(**settings):
    return Bidirectional(layer(), backward_layer=layer(go_backwards=True, **settings))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: [layer(go_backwards=True), layer(go_backwards=True)], r"\[True, True\]"),
        (lambda: [layer(), layer(go_backwards=True)], r"go_backwards=\[False, True\]"),
        (lambda: [layer(), layer(activation="relu")], "activations"),
        (lambda: [with_backward(activation="relu")], "activations"),
        (lambda: [Bidirectional(layer()), layer()], "directions"),
        (lambda: [layer(), Bidirectional(layer())], "directions"),
        (lambda: [layer(), layer(units=3)], r"widths \[4, 3\]"),
        (lambda: [with_backward(units=3)], r"widths \[4, 3\]"),
        (lambda: [layer(return_sequences=False), layer()], "return_sequences=False"),
        (
            lambda: [Bidirectional(RNN([keras.layers.SimpleRNNCell(4) for _ in "ab"], True))],
            "stacked cells",
        ),
    ],
)
def test_stacks_that_no_layer_can_run(make, cause):
    with pytest.raises(ValueError, match=f"can run this stack.*{cause}"):
        convert.from_keras(rnn, *built(*make()))


@COMMON
def test_some_layers_lack_biases(cell):
    layers = [
        Bidirectional(layer(cell), backward_layer=layer(cell, go_backwards=True, use_bias=False)),
        Bidirectional(layer(cell, use_bias=False)),
    ]
    params = convert.from_keras(cell, *built(*layers))
    assert_gives(output(*layers), cell, params, num_layers=2, bidirectional=True)


@pytest.mark.filterwarnings("ignore:.*does not support masking")
def test_masked_steps_are_as_the_manual_says():
    mask = np.array([[0, 1, 0, 1, 1, 0], [1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 1, 1]], bool)
    cell = jax_haste.lstm
    for backward in (False, True):
        theirs = layer(cell, go_backwards=backward)
        params = convert.from_keras(cell, *built(theirs), reverse=backward)
        states, y = cell(params, X, mask=mask, reverse=backward, return_state_sequence=True)
        expected = np.asarray(theirs(X, mask=mask))[:, :: -1 if backward else 1]
        assert_close(states.h, expected, TOLERANCE)
        assert_close(y, expected * mask[..., None], TOLERANCE)
    both = Bidirectional(layer(cell))
    variables = {"params": convert.from_keras(cell, *built(both))}
    y = LAYERS[cell](4, bidirectional=True).apply(variables, X, mask=mask)
    assert_close(y, both(X, mask=mask), TOLERANCE)
