"""What holds for every format: round trips, refusals, and saving through Orbax."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from convert_support import COMMON, TOLERANCE, X, ours, true_float32  # noqa: F401
from support import assert_close, assert_same, draw

import jax_haste
from jax_haste import convert

EXPORTS = [convert.to_flax, convert.to_torch, convert.to_haste, convert.to_keras, convert.to_onnx]


@COMMON
def test_stacks_make_round_trips(cell):
    params, run = ours(cell, num_layers=2, bidirectional=True)
    assert_same(convert.from_keras(cell, *convert.to_keras(cell, params)), params)
    assert_same(convert.from_onnx(cell, *convert.to_onnx(cell, params)), params)
    assert_close(
        run(convert.from_flax(cell, convert.to_flax(cell, params))), run(params), TOLERANCE
    )


@pytest.mark.parametrize("export", EXPORTS)
def test_a_stack_that_cannot_run_is_not_exported(export):
    first = draw(jax_haste.gru).params
    with pytest.raises(ValueError, match="layer 1 takes 5 inputs, but layer 0 gives 10"):
        export(jax_haste.gru, {"l0": first, "l1": first})


def refusals():
    lstm, gru = jax_haste.lstm, jax_haste.gru
    state, (weights, config) = (
        convert.to_torch(lstm, draw(lstm).params),
        convert.to_keras(gru, draw(gru).params),
    )
    *node, attributes = convert.to_onnx(lstm, draw(lstm).params)
    return {
        "proj_size": (convert.from_torch, lstm, {**state, "weight_hr_l0": X[0]}),
        "lack the key 'bias_hh_l0'": (
            convert.from_torch,
            lstm,
            {k: v for k, v in state.items() if k != "bias_hh_l0"},
        ),
        "rnn.weight_ih_l0.*prefix": (
            convert.from_torch,
            lstm,
            {f"rnn.{k}": v for k, v in state.items()},
        ),
        r"'weight_ih_l0' has shape \(40, 5\)": (convert.from_torch, gru, state),
        "PyTorch has no indrnn": (convert.from_torch, jax_haste.indrnn, state),
        "hard_sigmoid": (
            convert.from_keras,
            gru,
            weights,
            {**config, "recurrent_activation": "hard_sigmoid"},
        ),
        "reset_after=False": (convert.from_keras, gru, weights, {**config, "reset_after": False}),
        "linear_before_reset": (
            convert.from_onnx,
            gru,
            *convert.to_onnx(gru, draw(gru).params)[:3],
            {},
        ),
        "peepholes": (convert.from_onnx, lstm, *node, attributes, np.ones((1, 30))),
        "clip=3": (convert.from_onnx, lstm, *node, {**attributes, "clip": 3}),
        "Flax gru cell": (convert.from_flax, gru, convert.to_flax(lstm, draw(lstm).params)),
        "not those of lstm": (convert.from_haste, lstm, draw(jax_haste.layer_norm_lstm).params),
    }


def test_refusals_name_their_cause():
    for message, (function, *arguments) in refusals().items():
        with pytest.raises(ValueError, match=message):
            function(*arguments)


def test_orbax(tmp_path):
    checkpoint = pytest.importorskip("orbax.checkpoint")
    params = jax.tree.map(
        jnp.asarray, ours(jax_haste.layer_norm_lstm, num_layers=2, bidirectional=True)[0]
    )
    with checkpoint.StandardCheckpointer() as saver:
        saver.save(tmp_path / "params", params)
        saver.wait_until_finished()
        assert_same(saver.restore(tmp_path / "params", params), params)
