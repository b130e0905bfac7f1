"""The forms that the large matmuls take on a GPU."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import AccuracyRule, assert_close, draw, with_gradients

import jax_haste
from jax_haste._runtime import matmul
from jax_haste._runtime.late import Gpu


def check_forms(shape, m, n, dtype, gpu):
    """On small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng(0)
    x, w, g = (rng.integers(-1, 2, size) for size in ((*shape, m), (m, n), (*shape, n)))
    outer = np.tensordot(x, g, [range(len(shape))] * 2)
    for function, operands, expected in (
        (matmul.product, (x, w), x @ w),
        (matmul.rows_gradient, (g, w), g @ w.T),
        (matmul.weights_gradient, (x, w, g), outer),
    ):
        form = jax.jit(functools.partial(function.__wrapped__, precision=None, gpu=gpu))
        actual = form(*(v.astype(jnp.dtype(dtype)) for v in operands))
        np.testing.assert_array_equal(actual, expected.astype(jnp.dtype(dtype)), strict=True)


@seed(0)
@settings(max_examples=15, deadline=None, database=None)
@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=2),
    st.integers(1, 20),
    st.integers(1, 40),
    st.sampled_from(["bfloat16", "float32"]),
    st.builds(Gpu, st.sampled_from([1, 3, 1 << 30]), st.booleans()),
)
def test_forms_give_the_plain_result(shape, m, n, dtype, gpu):
    check_forms(shape, m, n, dtype, gpu)


@pytest.mark.parametrize("whole", [False, True])
def test_transposed_forms(whole):
    check_forms((3, 700), 3, 2050, "float32", Gpu(1 << 10, whole))


def cuda_matmuls(sharding=None, members=()):
    """The result types in a training step that is lowered for CUDA."""
    params, x, _ = draw(jax_haste.lstm, T=211, N=36, C=75, H=96, dtype="bfloat16")
    train = jax.grad(lambda params, x: jax_haste.lstm(params, x)[1].sum(), (0, 1))
    train = jax.vmap(train, (None, 0)) if members else train
    x = jax.ShapeDtypeStruct((*members, *x.shape), x.dtype, sharding=sharding)
    text = jax.jit(train).trace(params, x).lower(lowering_platforms=("cuda",)).as_text()
    return set(re.findall(r"dot_general.*-> tensor<(\w+)>", text))


def test_gpu_gets_aligned_operands_and_sums_in_equal_parts():
    assert cuda_matmuls() == {"36x211x384xbf16", "36x211x80xbf16", "18x80x384xf32", "18x96x384xf32"}


def test_many_members_need_no_parts():
    assert not any(result.endswith("f32") for result in cuda_matmuls(members=(64,)))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_sharded_batch_is_not_split_again(kind):
    mesh = jax.make_mesh((4,), ("data",), (kind,), devices=jax.devices("cpu"))
    results = cuda_matmuls(NamedSharding(mesh, P("data")))
    assert results == {"36x211x384xbf16", "36x211x80xbf16", "80x384xbf16", "96x384xbf16"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cell", "dtype", "sizes"),
    [
        (jax_haste.lstm, "bfloat16", (37, 211, 75, 100)),
        (jax_haste.layer_norm_gru, "float16", (6, 1301, 75, 101)),
        (jax_haste.gru, "float32", (7, 300, 301, 900)),
    ],
    ids=["padded and split", "odd gates", "transposed"],
)
def test_large_layers(cell, dtype, sizes):
    AccuracyRule(cell, scale=2.0**-4).check(draw(cell, *sizes, dtype=dtype))


@pytest.mark.gpu
def test_large_ensemble():
    drawn = [draw(jax_haste.gru, 37, 111, 75, 100, seed=member) for member in range(2)]
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)
    run = with_gradients(jax_haste.gru)
    each = jax.tree.map(lambda *leaves: np.stack(leaves), *map(run, drawn))
    assert_close(jax.vmap(run)(stacked), each, 2.0**-9)
