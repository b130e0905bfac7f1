"""Bad input gets a quick error that names its cause, and so does a device that cannot be used."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import KEY, assert_close, draw, draw_steps, with_gradients

import jax_haste
from jax_haste._runtime import backend, lowering

PARAMS, X, CARRY = draw(jax_haste.lstm)
BAD_ARGUMENTS = [
    ({"params": {"params": PARAMS}}, r"lacks \['kernel'.*variables\[\"params\"\]"),
    ({"params": {**PARAMS, "gamma": X}}, r"unknown \['gamma'\]"),
    ({"params": {**PARAMS, "bias": X[0, 0]}}, r"params\['bias'\] has shape \(5,\).*\(40,\)"),
    ({"params": {**PARAMS, "kernel": X[0]}}, r"params\['kernel'\] has shape \(6, 5\)"),
    ({"params": [X]}, "params must be a dict"),
    ({"x": X[..., :4]}, "x has 4 features.*takes 5"),
    ({"x": X[0, 0]}, r"x has shape \(5,\)"),
    ({"x": X.astype("int32")}, "x has dtype int32"),
    ({"x": "text"}, "x must be an array"),
    ({"initial_carry": CARRY[0]}, r"pair \(c, h\)"),
    ({"initial_carry": (CARRY[0], CARRY[1][:2])}, r"initial_carry has shape \(2, 10\).*\(3, 10\)"),
    ({"seq_lengths": [7, 1, 1]}, "seq_lengths must be from 0 to T = 6"),
    ({"seq_lengths": np.array([-1, 1, 1])}, "has -1 to 1"),
    ({"seq_lengths": [1.0, 1.0, 1.0]}, "seq_lengths has dtype float32"),
    ({"mask": np.ones((3, 6), complex)}, "mask has dtype complex64"),
    ({"mask": np.full((3, 6), 0.5)}, "mask must hold only 0 and 1, but has 0.5"),
    ({"mask": np.full((3, 6), np.nan)}, "mask must hold only 0 and 1, but has nan"),
    ({"resets": np.full((3, 6), 1 << 32)}, "resets must hold only 0 and 1, but has 4294967296"),
    ({"resets": jax.numpy.full((3, 6), -1)}, "resets must hold only 0 and 1, but has -1"),
    ({"dtype": "int32"}, "dtype must be one of"),
    ({"resets": np.ones((6, 3), bool)}, r"resets has shape \(6, 3\)"),
    ({"zoneout_mask": np.ones((3, 6), bool)}, "zoneout_mask has shape"),
    ({"zoneout": 1.5, "key": KEY}, "zoneout must be a probability"),
    ({"dropout": float("nan"), "key": KEY}, "dropout must be a probability"),
    ({"zoneout": "0.1"}, "zoneout must be a number"),
    ({"cell_zoneout": 0.1}, "cell_zoneout=0.1 needs a key"),
    ({"zoneout": 0.1, "key": 3}, "key must be one PRNG key"),
    ({"implementation": "cudnn"}, "implementation must be one of"),
    ({"activation": "relu"}, "activation of lstm"),
    ({"precision": "best"}, "[Pp]recision"),
]


@pytest.mark.parametrize(
    ("change", "message"), BAD_ARGUMENTS, ids=lambda v: v if isinstance(v, str) else ""
)
def test_bad_argument(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.eval_shape(lambda: jax_haste.lstm(**{"params": PARAMS, "x": X, **change}))


def test_options_that_a_cell_lacks():
    with pytest.raises(ValueError, match="which indrnn lacks"):
        jax_haste.indrnn(*draw(jax_haste.indrnn), dropout=0.1, key=KEY)
    with pytest.raises(ValueError, match="which gru lacks"):
        jax_haste.gru(*draw(jax_haste.gru), cell_zoneout=0.1, key=KEY)
    with pytest.raises(ValueError, match="resets must hold only 0 and 1"):
        jax.eval_shape(lambda: jax_haste.lstm.step(PARAMS, CARRY, X[:, 0], resets=[0, 2, 1]))
    with pytest.raises(TypeError, match="does not take reverse"):
        jax_haste.lstm.step(PARAMS, CARRY, X[:, 0], reverse=True)


def test_sizes_beyond_the_limits():
    x = jax.ShapeDtypeStruct((1 << 16, 1 << 16, 5), "float32")
    with pytest.raises(ValueError, match=r"sequences times steps is 4294967296.*4294967295"):
        jax.eval_shape(jax_haste.lstm, PARAMS, x)


@pytest.fixture
def unusable_device(monkeypatch):
    monkeypatch.setattr(backend, "obstacle", lambda platform: "the driver is too old")
    monkeypatch.setattr(lowering, "_warned", set())
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_unusable_gpu_warns_once_or_raises(unusable_device):
    def lowered(implementation):
        run = with_gradients(functools.partial(jax_haste.lstm, implementation=implementation))
        return run.trace((PARAMS, X, CARRY)).lower(lowering_platforms=("cuda",)).as_text()

    with pytest.warns(UserWarning, match="the driver is too old") as warned:
        assert backend.TARGET not in lowered(None)
    assert len(warned) == 1
    with pytest.raises(RuntimeError, match="the driver is too old"):
        lowered("native")
    assert "because the driver is too old" in jax_haste.lstm.explain(PARAMS, X)


@pytest.mark.filterwarnings("ignore:jax_haste uses its slower")
@pytest.mark.parametrize(
    "cell", [jax_haste.layer_norm_lstm, jax_haste.gru, jax_haste.indrnn], ids=str
)
def test_default_is_right_without_kernels(cell, unusable_device, x64):
    inputs = draw(cell, dtype="float64"), draw_steps(("seq_lengths", "resets", "zoneout_mask"))
    default, plain = (
        with_gradients(functools.partial(cell, reverse=True, implementation=i))
        for i in (None, "xla")
    )
    assert_close(default(*inputs), plain(*inputs))


@pytest.mark.filterwarnings("ignore:jax_haste uses its slower")
@pytest.mark.parametrize("kernels", [True, False])
def test_float64_stays_if_it_was_enabled_only_while_tracing(kernels, request):
    if not kernels:
        request.getfixturevalue("unusable_device")
    params, x, _ = draw(jax_haste.lstm, dtype="float64")
    train = jax.grad(lambda params, x: jax_haste.lstm(params, x)[1].sum(), (0, 1))
    with jax.enable_x64():
        traced = jax.jit(train).trace(params, x)
    lowered = traced.lower()
    with jax.enable_x64():
        assert_close(lowered.compile()(params, x), train(params, x))


@pytest.mark.filterwarnings("ignore:jax_haste uses its slower")
def test_float32_exports_without_kernels_under_x64(unusable_device, x64):
    params, x, _ = draw(jax_haste.lstm, dtype="float32")
    train = jax.jit(jax.grad(lambda x: jax_haste.lstm(params, x)[1].sum()))
    exported = jax.export.export(train)(*jax.export.symbolic_args_specs((x,), "n, t, _"))
    assert_close(exported.call(x), train(x), 1e-5)


def test_lowers_for_a_gpu_without_one():
    assert (
        backend.TARGET
        in jax.jit(jax_haste.lstm).trace(PARAMS, X).lower(lowering_platforms=("cuda",)).as_text()
    )


def test_explain():
    assert "native" in jax_haste.lstm.explain(PARAMS, X) and "backward: " in jax_haste.lstm.explain(
        PARAMS, X
    )
    assert "asked for" in jax_haste.lstm.explain(PARAMS, X, implementation="xla")
    assert "single step" in jax_haste.lstm.explain(
        PARAMS, jax.ShapeDtypeStruct((3, 1, 5), "float32")
    )


def test_imports_stay_light(tmp_path):
    program = (
        "import sys, jax_haste; assert 'flax' not in sys.modules;"
        "import flax_layers; assert not {'flax.nnx', 'torch'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0


def test_self_check(tmp_path):
    assert "self-check passed" in subprocess.check_output(
        [sys.executable, "-m", "jax_haste"], text=True, cwd=tmp_path
    )
