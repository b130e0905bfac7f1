"""Weights to and from Haste. test_golden.py checks that its parameters are this library's."""

import itertools

import numpy as np
import pytest
from support import assert_same, draw, is_lstm

import jax_haste
from jax_haste import convert

CELLS = [cell for cell in jax_haste.CELLS if cell.name != "simple_rnn"]
WITH_R = [cell for cell in CELLS if "indrnn" not in cell.name]


@pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.name != "simple_rnn"], ids=str)
def test_haste(cell):
    params = draw(cell).params
    assert_same(
        convert.from_haste(
            cell, {f"rnn.{k}": v for k, v in convert.to_haste(cell, params).items()}, "rnn"
        ),
        params,
    )
    joined = convert.to_haste(cell, params, joined=True)
    assert_same(convert.from_haste(cell, {f"scope/{k}:0": v for k, v in joined.items()}), params)
    if is_lstm(cell):
        assert_same(joined["kernel"], np.vstack([params["kernel"], params["recurrent_kernel"]]))
    if cell.name == "layer_norm_indrnn":
        assert joined["gamma"].shape == (2, 10)


def scoped(cell, params, scope):
    return {f"{scope}/{k}:0": v for k, v in convert.to_haste(cell, params, joined=True).items()}


@pytest.mark.parametrize("cell", WITH_R, ids=str)
@pytest.mark.parametrize("prefix", ["", "rnn."])
def test_a_lost_recurrent_kernel_is_not_cut_from_a_tall_kernel(cell, prefix):
    weights = convert.to_haste(cell, draw(cell, C=9, H=4).params)
    del weights["recurrent_kernel"]
    with pytest.raises(ValueError, match=r"lack the key 'recurrent_kernel'.*joined=True"):
        convert.from_haste(cell, {prefix + k: v for k, v in weights.items()}, prefix)


@pytest.mark.parametrize("cell", WITH_R, ids=str)
def test_joined_weights_with_bare_names(cell):
    params = draw(cell).params
    weights = convert.to_haste(cell, params, joined=True)
    assert_same(convert.from_haste(cell, weights, joined=True), params)
    if not is_lstm(cell):
        assert_same(convert.from_haste(cell, weights), params)


def test_no_cell_takes_the_weights_of_another():
    for owner, cell in itertools.permutations(CELLS, 2):
        params = draw(owner, C=30, H=12).params
        for weights in (convert.to_haste(owner, params), scoped(owner, params, "rnn")):
            with pytest.raises(ValueError, match=r"not those of|lack the key|has shape"):
                convert.from_haste(cell, weights)


@pytest.mark.parametrize("cell", CELLS, ids=str)
def test_tensorflow_scopes(cell):
    layers = {name: draw(cell, seed=i).params for i, name in enumerate(["fw", "bw", "fw_1"])}
    checkpoint = {"global_step": 7, "dense/kernel:0": np.ones((3, 3))}
    for name, params in layers.items():
        checkpoint |= scoped(cell, params, f"lstm_cell/{name}")
        checkpoint[f"lstm_cell/{name}/kernel/Adam_1:0"] = np.ones(3)
    for name, end in itertools.product(layers, ("", "/")):
        assert_same(convert.from_haste(cell, checkpoint, f"lstm_cell/{name}{end}"), layers[name])
    with pytest.raises(ValueError, match=r"lstm_cell/fw/.*lstm_cell/bw/.*prefix"):
        convert.from_haste(cell, checkpoint, "lstm_cell")


def test_other_keys_of_the_layer_are_refused_by_name():
    weights = scoped(jax_haste.lstm, draw(jax_haste.lstm).params, "lstm_cell")
    with pytest.raises(ValueError, match="lstm_cell/w_f_diag"):
        convert.from_haste(jax_haste.lstm, weights | {"lstm_cell/w_f_diag:0": np.ones(10)})


def test_a_pruned_recurrent_kernel():
    params = draw(jax_haste.lstm, C=9, H=4).params
    weights, mask = dict(params), np.arange(64, dtype="float32").reshape(4, 16) % 2
    weights |= {"recurrent_kernel_orig": weights.pop("recurrent_kernel")}
    assert_same(
        convert.from_haste(jax_haste.lstm, weights | {"recurrent_kernel_mask": mask}),
        params | {"recurrent_kernel": params["recurrent_kernel"] * mask},
    )
