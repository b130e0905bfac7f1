"""`fuse` and `scan` on users' cells: their results, their transformations and their interface."""

import functools
import os
import subprocess
import sys
import warnings

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import (
    ON_GPU,
    USER_CELLS,
    check,
    counts,
    loss_of,
    uniform,
    user_cell,
    with_gradients,
)
from jax.sharding import AxisType, PartitionSpec
from support import assert_close, assert_same

import jax_haste

cpu_only = pytest.mark.skipif(ON_GPU, reason="is about the CPU")


@pytest.mark.parametrize("name", USER_CELLS)
def test_cells_and_their_gradients_are_kernels(name):
    assert check(*user_cell(name)) == (2, 0)


@pytest.mark.parametrize("name", ["flax_lstm", "surrogate"])
def test_a_scan_that_was_differentiated_first(name):
    assert check(*user_cell(name), outside=True) == (2, 0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_dtypes(dtype):
    assert check(*user_cell("flax_gru", dtype=dtype)) == (2, 0)


def test_xla_takes_the_same_work_out_of_the_loop():
    run, *arguments = user_cell("flax_gru")
    assert check(run, *arguments, implementation="xla") == (0, 2)
    text = jax.jit(jax_haste.fuse(run, "xla")).lower(*arguments).as_text()
    assert "(tensor<7x5x3xf32>, tensor<3x20xf32>)" in text  # x of all steps, times a gate's W


def tangent(function):
    return lambda *arguments: jax.jvp(function, arguments, arguments)


def hessian_times_vector(function):
    return tangent(jax.grad(lambda *arguments: loss_of(function)(*arguments)[0], (0, 1)))


def gradient_of_gradient(function):
    return with_gradients(lambda *arguments: with_gradients(function)(*arguments)[0])


def ensemble(function):
    def both(params, x):
        return jax.vmap(function, (0, None))(
            jax.tree.map(lambda v: jnp.stack([v, v / 2]), params), x
        )

    return with_gradients(both)


def per_example(function):
    return lambda params, x: jax.vmap(with_gradients(function), (None, 1))(params, x[:, :, None])


def rematerialised(function):
    return with_gradients(jax.checkpoint(function))


@pytest.mark.parametrize(
    "transform",
    [tangent, hessian_times_vector, gradient_of_gradient, ensemble, per_example, rematerialised],
)
def test_transformations_stay_fused(transform):
    kernels, loops = check(*user_cell("surrogate"), transform=transform)
    assert kernels >= 2
    assert loops == 0


def test_the_second_derivatives_of_a_layer():
    params = jax_haste.gru.init(jax.random.key(0), 3, 8)
    assert (
        check(hessian_times_vector(jax_haste.gru), params, uniform(2, 5, 3), transform=lambda f: f)[
            1
        ]
        == 0
    )


def test_a_custom_vjp_in_the_step_is_honoured():
    @jax.custom_vjp
    def squashed(v):
        return jnp.tanh(v)

    squashed.defvjp(lambda v: (jnp.tanh(v), v), lambda v, g: (g / (1 + v**2),))

    def run(r, x):
        return jax.lax.scan(lambda h, x_t: (squashed(h @ r + x_t), h), x[0], x)

    assert check(run, uniform(8, 8) / 3, uniform(5, 8, 8)) == (2, 0)


def test_loops_are_found_at_any_depth():
    run, params, x = user_cell("rate_network")

    def train(params, x):
        def update(params, x):
            step = jax.jit(jax.grad(lambda p: run(p, x)[1].mean()))
            gradients = jax.lax.cond(x.sum() > -1e9, step, lambda p: p, params)
            return jax.tree.map(lambda p, g: p - g, params, gradients), None

        return jax.lax.scan(update, params, jnp.stack([x, -x]))[0]

    assert check(train, params, x, transform=lambda f: f) == (2, 1)


def test_a_bidirectional_flax_model_with_lengths():
    model = nn.Bidirectional(nn.RNN(nn.MGUCell(12)), nn.RNN(nn.LSTMCell(12)))
    x, lengths = uniform(4, 6, 3), np.array([6, 1, 4, 2])
    params = jax.tree.map(
        lambda s: uniform(*s.shape) / 2, jax.eval_shape(model.init, jax.random.key(0), x)
    )

    def run(params, x):
        carries = jnp.zeros((4, 12), x.dtype), (jnp.zeros((4, 12), x.dtype),) * 2
        return model.apply(params, x, seq_lengths=lengths, initial_carry=carries)

    assert check(run, params, x) == (4, 0)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_keras_layers_with_masks(kind):
    keras = pytest.importorskip("keras")
    layer, x = getattr(keras.layers, kind)(12, return_sequences=True), uniform(4, 6, 3)
    layer.build(x.shape)

    def run(weights, x):
        others = [v.value for v in layer.non_trainable_variables]
        return layer.stateless_call(weights, others, x, mask=x[..., 0] > -0.5)[0]

    weights = [v.value for v in layer.trainable_variables]
    lowered = jax.jit(with_gradients(jax_haste.fuse(run, "native"))).lower(weights, x)
    assert counts(lowered) == (2, 0)
    assert_close(
        lowered.compile()(weights, x),
        jax.jit(with_gradients(run))(weights, x),
        2e-3 if ON_GPU else 2e-6,
    )


def leaky_step(h, x_t):
    h = 0.5 * h + jnp.sin(x_t + h)
    return h, h


def sorting_step(h, x_t):
    return jnp.sort(h + x_t), h


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_lax_scan(reverse):
    x = uniform(6, 3, 8)
    ours = jax_haste.scan(leaky_step, x[0], x, reverse=reverse, implementation="native")
    assert_close(ours, jax.lax.scan(leaky_step, x[0], x, reverse=reverse), 1e-6)
    counted = jax.jit(lambda h: jax_haste.scan(lambda h, _: (jnp.cos(h), None), h, length=3))
    assert counts(counted.lower(x[0])) == (1, 0)
    assert_close(counted(x[0])[0], np.cos(np.cos(np.cos(x[0]))), 1e-6)


def test_arguments_and_results_that_are_not_arrays_are_static():
    @jax_haste.fuse(implementation="native")
    def run(x, steps, *, mode):
        """Its own words."""
        return {"mode": mode, "y": jax.lax.scan(leaky_step, x[0], x[:steps])[1]}

    result = run(uniform(6, 3, 8), 4, mode="train")
    assert (result["mode"], result["y"].shape, run.__doc__) == (
        "train",
        (4, 3, 8),
        "Its own words.",
    )


def test_what_stops_a_loop_is_named_with_its_line():
    x = uniform(4, 3, 8)
    cause = rf"`sort` at .*test_fuse.py:{sorting_step.__code__.co_firstlineno + 1}"

    def run(x):
        return jax.lax.scan(sorting_step, x[0], x)

    with pytest.raises(ValueError, match=cause):
        jax_haste.fuse(run, "native")(x)
    with pytest.raises(ValueError, match=cause):
        jax_haste.scan(sorting_step, x[0], x, implementation="native")
    for call in (jax_haste.fuse(run), functools.partial(jax_haste.scan, sorting_step, x[0])):
        with pytest.warns(UserWarning, match=cause) as caught:
            for _ in range(2):
                assert_same(call(x), run(x))
        assert len(caught) == 1
        assert jax_haste.explain(run, x).split("because")[1] in str(caught[0].message)


def test_explain_runs_nothing():
    run, *arguments = user_cell("flax_lstm")
    text = jax_haste.explain(run, *jax.eval_shape(lambda: arguments))
    assert "T=7, is fused" in text
    assert "float32, N=5, H=20, states=2, R of 20 x 80: native" in text
    assert jax_haste.explain(jnp.sin, 1.0) == "The function has no lax.scan."


def test_bad_arguments():
    with pytest.raises(ValueError, match="implementation must be one of"):
        jax_haste.fuse(jnp.sin, "fast")
    with pytest.raises(TypeError, match="fuse takes a function, but got str"):
        jax_haste.fuse("native")


def test_an_export_holds_no_generated_kernel():
    run, *arguments = user_cell("rate_network")
    with pytest.raises(ValueError, match='Export it with implementation="xla"'):
        jax.export.export(jax.jit(jax_haste.fuse(run, "native")))(*arguments)
    exported = jax.export.export(jax.jit(jax_haste.fuse(run, "xla")))(*arguments)
    assert_close(exported.call(*arguments), run(*arguments), 2e-3 if ON_GPU else 1e-6)


@cpu_only
def test_inside_shard_map():
    run, params, x = user_cell("rate_network", N=8)
    expected, batch = with_gradients(run)(params, x), PartitionSpec(None, "data")
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    specs = {"in_specs": (PartitionSpec(), batch), "out_specs": ((PartitionSpec("data"),), batch)}

    def varying(params, x):
        def step(h, x_t):
            (h,) = h
            h += jax.nn.sigmoid(params["unit"]) * (
                x_t @ params["w"] + params["b"] + jnp.tanh(h) @ params["r"] - h
            )
            return (h,), h

        return jax.lax.scan(step, (jax.lax.pcast(jnp.full((2, 20), 0.5), "data", to="varying"),), x)

    manual = jax_haste.fuse(jax.shard_map(varying, mesh=mesh, **specs), "native")
    lowered = jax.jit(with_gradients(manual)).lower(params, x)
    assert counts(lowered) == (2, 0)
    assert_close(lowered.compile()(params, x), expected, 1e-5)


@cpu_only
def test_without_a_compiler_the_scan_runs(monkeypatch):
    monkeypatch.setenv("CXX", "/no/such/compiler")
    run, *arguments = user_cell("rate_network")
    with pytest.warns(UserWarning, match="needs a working C\\+\\+ compiler"):
        assert check(run, *arguments, transform=lambda f: f, implementation=None) == (0, 1)
    with pytest.raises(ValueError, match="/no/such/compiler"):
        jax.jit(jax_haste.fuse(run, "native"))(*arguments)


@cpu_only
def test_a_second_process_compiles_nothing(tmp_path):
    log, compiler = tmp_path / "log", tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec c++ "$@"\n')
    compiler.chmod(0o700)
    program = (
        "import jax.numpy as jnp, jax_haste\n"
        "print(jax_haste.scan(lambda h, _: (h * h, None), jnp.full(4, 2.0), length=3)[0])"
    )
    environment = os.environ | {
        "CXX": str(compiler),
        "JAX_HASTE_CACHE_DIR": str(tmp_path / "cache"),
    }
    for _ in range(2):
        assert "256." in subprocess.check_output(
            [sys.executable, "-c", program], env=environment, text=True
        )
    assert log.read_text().count("-shared") == 1


@pytest.mark.gpu
def test_true_float32_is_left_to_the_scan_unless_native():
    run, *arguments = user_cell("rate_network")
    with jax.default_matmul_precision("highest"), warnings.catch_warnings(action="ignore"):
        assert check(run, *arguments, precision="highest") == (2, 0)
        assert check(run, *arguments, precision="highest", implementation=None) == (0, 2)
