"""The custom call by itself: malformed calls, threads, and what it keeps in memory."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import assert_same, draw, with_gradients

import jax_haste
from jax_haste._runtime.backend import TARGET


def direct_call(operands=(), results=(), **attributes):
    """A simple RNN with N = 2, T = 3 and H = 8, whose buffers are all full of halves."""
    operands = {"projected": (2, 3, 8), "vectors": (1, 8), "recurrent": (1, 8, 8), **dict(operands)}
    results = {
        "output": (2, 3, 8),
        "carry_out_h": (2, 8),
        "workspace": (1, 1 << 16),
        **dict(results),
    }
    operands = {name: shape for name, shape in operands.items() if shape}
    flags = dict.fromkeys(("backward", "exact", "relu", "time_major"), False)
    numbers = {
        "hidden": np.int64(8),
        "groups": np.int64(0),
        "zoneout": np.float64(0),
        "cell_zoneout": np.float64(0),
    }
    texts = {"cell": "simple_rnn", "buffers": " ".join([*operands, *results]), "limits": ""}
    call = jax.ffi.ffi_call(
        TARGET, [jax.ShapeDtypeStruct(shape, "float32") for shape in results.values()]
    )
    arrays = (jnp.full(shape, 0.5) for shape in operands.values())
    return jax.block_until_ready(call(*arrays, **flags | numbers | texts | attributes))


def test_well_formed_call():
    np.testing.assert_allclose(direct_call()[0][:, 0], np.tanh(1), rtol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"operands": {"recurrent": (1, 8, 4)}}, r"'recurrent' has shape \[1, 8, 4\]"),
        ({"operands": {"vectors": None}}, "'vectors' is missing"),
        ({"operands": {"control": (2, 3, 4)}}, "'control' has the wrong dtype"),
        ({"operands": {"extra": (1,)}}, "'extra' has no use"),
        ({"operands": {"projected": (8,)}}, "number of batch axes"),
        ({"results": {"output": (2, 2, 8)}}, "'output' has shape"),
        ({"results": {"workspace": (1, 1)}, "exact": True}, "the workspace has 4 bytes"),
        ({"hidden": np.int64(800)}, "'projected' has shape"),
        ({"hidden": np.int64(-1)}, "hidden size is -1"),
        ({"groups": np.int64(4)}, "'groups' names an axis"),
        ({"cell": "transformer"}, "unknown cell"),
        ({"backward": True}, "must be a result"),
        ({"buffers": "projected"}, "too few names"),
        ({"relu": "yes"}, "'relu' is missing or mistyped"),
        ({"limits": "nonsense"}, "nonsense"),
    ],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_malformed_call(change, message):
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=message):
        direct_call(**change)


@pytest.mark.parametrize("N", [1, 24])
def test_calls_from_many_threads_give_identical_bits(N):
    problem, run = draw(jax_haste.lstm, T=20, N=N, H=300), with_gradients(jax_haste.lstm)
    first = run(problem)
    with ThreadPoolExecutor(6) as pool:
        for again in pool.map(lambda _: jax.block_until_ready(run(problem)), range(24)):
            assert_same(again, first)


def test_what_is_kept_for_the_backward_pass():
    T, N, H = 100, 8, 32
    params, x, _ = draw(jax_haste.lstm, T=T, N=N, H=H, dtype="bfloat16")
    kept = jax.eval_shape(lambda *inputs: jax.vjp(jax_haste.lstm, *inputs)[1], params, x)
    inputs = sum(leaf.nbytes for leaf in jax.tree.leaves((params, x)))
    assert (
        sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(kept))
        <= 6 * T * N * H * 2 + inputs
    )
    assert "saved" not in jax.jit(jax_haste.lstm).lower(params, x).as_text()


@pytest.mark.parametrize("time_major", [False, True])
def test_inference_on_a_cpu_holds_one_copy_of_the_gates(time_major):
    T, N, H = 128, 64, 32
    params, x, _ = draw(jax_haste.lstm, T=T, N=N, H=H)
    run = jax.jit(lambda params, x: jax_haste.lstm(params, x, time_major=time_major)[1])
    compiled = run.lower(*jax.device_put((params, x), jax.devices("cpu")[0])).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1.2 * T * N * 4 * H * 4
