"""Agreement with Haste's and PyTorch's own results."""

import functools
from pathlib import Path

import jax
import numpy as np
import pytest
from support import LAYERS, assert_close, is_lstm

import jax_haste
from jax_haste import convert

pytestmark = pytest.mark.usefixtures("x64")


def under(data, prefix):
    return {key.removeprefix(prefix): data[key] for key in data if key.startswith(prefix)}


def load(source, cell, case):
    data = under(np.load(Path(__file__).parent / "data" / f"{source}.npz"), f"{cell.name}/{case}/")
    return (
        data,
        lambda name: (data[name % "c"], data[name % "h"]) if is_lstm(cell) else data[name % "h"],
    )


@pytest.mark.parametrize("case", ["plain", "zoneout_train", "zoneout_eval", "lengths"])
@pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.name != "simple_rnn"], ids=str)
def test_haste(cell, case, implementation):
    data, carry = load("haste", cell, case)
    options = {name: data[name] for name in ("zoneout_mask", "seq_lengths") if name in data}
    if case == "zoneout_eval":
        options |= {"zoneout": 0.3, "deterministic": True}
    layer = functools.partial(cell, implementation=implementation, **options)

    @jax.jit
    def run(*inputs):
        outputs, pullback = jax.vjp(layer, *inputs)
        return outputs, pullback((carry("d%sn"), data["dy"]))

    expected = (carry("%sn"), data["y"]), (under(data, "dparams/"), data["dx"], carry("d%s0"))
    assert_close(run(under(data, "params/"), data["x"], carry("%s0")), expected)


@pytest.mark.parametrize("case", ["one", "no_bias", "deep_bidirectional"])
@pytest.mark.parametrize("cell", [jax_haste.lstm, jax_haste.gru, jax_haste.simple_rnn], ids=str)
def test_torch(cell, case, implementation):
    data, carry = load("torch", cell, case)
    deep = case == "deep_bidirectional"
    layer = LAYERS[cell](
        data["h0"].shape[-1],
        num_layers=3 if deep else 1,
        bidirectional=deep,
        use_bias=case != "no_bias",
        return_carry=True,
        implementation=implementation,
    )
    initial, final = jax.tree.map(lambda v: v if deep else v[0], (carry("%s0"), carry("%sn")))
    variables = {"params": convert.from_torch(cell, under(data, "state_dict/"))}

    @jax.jit
    def run(x):
        apply = functools.partial(
            layer.apply, variables, initial_carry=initial, seq_lengths=data["seq_lengths"]
        )
        y, pullback, carry = jax.vjp(lambda x: apply(x)[::-1], x, has_aux=True)
        return carry, y, *pullback(data["dy"])

    assert_close(run(data["x"]), (final, data["y"], data["dx"]))
