"""Each transformation gives what it does on the plain scan, and first-order work stays fused."""

import copy
import functools
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import plain_scan
from support import KEY, assert_close, assert_fused, draw, draw_steps, with_gradients

import jax_haste
from jax_haste._runtime.backend import TARGET

pytestmark = pytest.mark.usefixtures("x64")
SOME_CELLS = pytest.mark.parametrize("cell", [jax_haste.layer_norm_lstm, jax_haste.gru], ids=str)


def members(cell, count, names=("seq_lengths", "resets")):
    drawn = [(draw(cell, dtype="float64", seed=i), draw_steps(names, seed=i)) for i in range(count)]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)


def loss_of(layer, **options):
    def loss(params, x, carry, **steps):
        return sum(
            jnp.sin(leaf).sum()
            for leaf in jax.tree.leaves(layer(params, x, carry, **steps, **options))
        )

    return loss


def check(cell, transform, *arguments, calls=None):
    """transform(layer) must give the same function for the cell as for the plain scan."""
    expected = jax.jit(transform(functools.partial(plain_scan, cell.name)))(*arguments)
    assert_close(jax.jit(transform(cell))(*arguments), expected, 1e-10)
    if calls:
        assert_fused(transform(cell), *arguments, calls=calls)


def test_vmap_over_everything(cell):
    check(cell, lambda layer: jax.vmap(with_gradients(layer)), *members(cell, 3), calls=2)


@SOME_CELLS
@pytest.mark.parametrize("mapped", ["params", "bias", "x", "carry", "steps"])
def test_vmap_over_one_argument(cell, mapped):
    problem, steps = members(cell, 2)
    parts = {**problem._asdict(), "steps": steps, "bias": problem.params["bias"]}
    first = jax.tree.map(lambda v: v[0], parts)

    def transform(layer):
        def one(value):
            own = {**first, mapped: value}
            params = {**own["params"], "bias": own["bias"]} if mapped == "bias" else own["params"]
            return with_gradients(layer)((params, own["x"], own["carry"]), own["steps"])

        return jax.vmap(one)

    check(cell, transform, parts[mapped], calls=2)


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("weights_outside", [False, True])
def test_nested_vmap(time_major, weights_outside):
    cell, axes = jax_haste.gru, [(0, None), (None, 0)][:: -1 if weights_outside else 1]
    params, x = members(cell, 2)[0].params, members(cell, 3)[0].x

    def nested(implementation):
        def one(params, x):
            return jax.value_and_grad(
                loss_of(cell, time_major=time_major, implementation=implementation), (0, 1)
            )(params, x, None)

        return jax.vmap(jax.vmap(one, axes[0]), axes[1])

    assert_close(jax.jit(nested("native"))(params, x), jax.jit(nested("xla"))(params, x))
    assert_fused(nested("native"), params, x, calls=2)


def test_vmap_over_keys_equals_a_loop():
    problem, keys = draw(jax_haste.lstm, dtype="float64"), jax.random.split(KEY, 3)
    run = jax.jit(lambda key: jax_haste.lstm(*problem, zoneout=0.3, dropout=0.3, key=key)[1])
    assert_close(jax.vmap(run)(keys), np.stack([run(key) for key in keys]))


def test_per_example_gradients_share_the_weights():
    cell = jax_haste.lstm
    params, x, _ = draw(cell, N=7, H=16, dtype="float64")
    gradients = jax.vmap(jax.grad(loss_of(cell)), (None, 0, None))
    assert_close(
        jax.tree.map(lambda v: v.sum(0), gradients(params, x, None)),
        jax.grad(loss_of(cell))(params, x, None),
    )
    calls = [
        line
        for line in jax.jit(gradients).lower(params, x, None).as_text().splitlines()
        if TARGET in line
    ]
    assert len(calls) == 2 and all("tensor<1x1x16x64xf64>" in line for line in calls)


def test_gradient_of_a_gradient_norm(cell):
    def transform(layer):
        def penalty(params, x, carry, steps):
            gradients = jax.grad(loss_of(layer, reverse=True), (0, 1, 2))(params, x, carry, **steps)
            return sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(gradients))

        return jax.grad(penalty, (0, 1, 2))

    check(
        cell,
        transform,
        *draw(cell, dtype="float64"),
        draw_steps(("mask", "resets", "zoneout_mask")),
    )


def test_the_transpose_of_a_vjp_is_the_jvp(cell):
    def transform(layer):
        def tangents(*arguments):
            results, pullback = jax.vjp(layer, *arguments)
            return jax.linear_transpose(pullback, results)(arguments)

        return tangents

    check(cell, transform, *draw(cell, dtype="float64"))


@SOME_CELLS
def test_hessian_and_jacobian(cell):
    params, x, carry = draw(cell, T=3, N=2, C=2, H=3, dtype="float64")
    check(
        cell,
        lambda layer: jax.hessian(loss_of(layer, return_state_sequence=True), 1),
        params,
        x,
        carry,
    )
    check(cell, lambda layer: jax.jacrev(layer, 1), params, x, carry, calls=2)


def test_second_derivatives_through_a_scan_and_an_ensemble():
    def transform(layer):
        def total(params, xs, carry):
            return jax.lax.scan(lambda carry, x: layer(params, x, carry), carry, xs)[1].sum()

        inner = jax.grad(lambda *arguments: jnp.square(jax.grad(total, 1)(*arguments)).sum())
        return jax.vmap(inner, (0, None, 0))

    check(jax_haste.gru, transform, *members(jax_haste.gru, 2)[0])


CONTROL_FLOW = {
    "checkpoint": lambda loss: jax.grad(jax.checkpoint(loss)),
    "cond": lambda loss: jax.grad(
        lambda p, x, c: jax.lax.cond(x.sum() < 1e9, loss, lambda *_: 0.0, p, x, c)
    ),
    "scan": lambda loss: jax.grad(
        lambda p, x, c: jax.lax.map(lambda v: loss(p, v, c), jnp.stack([x, -x])).sum()
    ),
    "while": lambda loss: (
        lambda p, x, c: jax.lax.while_loop(
            lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] - jax.grad(loss, 1)(p, s[1], c)), (0, x)
        )
    ),
}


@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow(name):
    cell, problem = jax_haste.lstm, draw(jax_haste.lstm, dtype="float64")
    check(cell, lambda layer: CONTROL_FLOW[name](loss_of(layer)), *problem)
    text = jax.jit(CONTROL_FLOW[name](loss_of(cell))).lower(*problem).as_text()
    assert text.count(f"@{TARGET}(") >= 2
    assert text.count("stablehlo.while") <= {"scan": 2, "while": 1}.get(name, 0)


@pytest.mark.parametrize("used", ["y", "h", "c"])
def test_gradient_of_one_output(used):
    def transform(layer):
        def pick(*problem):
            (c, h), y = layer(*problem)
            return {"y": y, "h": h, "c": c}[used].sum()

        return jax.grad(pick, (0, 1, 2))

    check(jax_haste.lstm, transform, *draw(jax_haste.lstm, dtype="float64"), calls=2)


def test_forward_mode_needs_xla(cell):
    params, x, carry = draw(cell, T=3, N=2, C=2, H=3, dtype="float64")
    expected = jax.jit(jax.jacfwd(functools.partial(plain_scan, cell.name), 1))(params, x, carry)
    assert_close(
        jax.jit(jax.jacfwd(functools.partial(cell, implementation="xla"), 1))(params, x, carry),
        expected,
    )
    with pytest.raises(
        TypeError, match=r"can't apply forward-mode autodiff \(jvp\) to a custom_vjp"
    ):
        jax.jvp(lambda x: cell(params, x)[1], (x,), (x,))


def test_eager_calls_and_donation():
    problem = draw(jax_haste.lstm, dtype="float64")
    gradient = jax.grad(loss_of(jax_haste.lstm), (0, 1, 2))
    expected = jax.jit(gradient)(*problem)
    with jax.disable_jit():
        assert_close(gradient(*problem), expected)
    assert_close(
        jax.jit(gradient, donate_argnums=(0, 1, 2))(*jax.tree.map(jnp.array, problem)), expected
    )


def test_export():
    cell, problem = jax_haste.gru, draw(jax_haste.gru, dtype="float64")
    sizes = jax.export.symbolic_args_specs(problem, type(problem)(None, "n, t, _", "n, _"))
    portable = jax.export.export(
        jax.jit(functools.partial(cell, implementation="xla")), platforms=["cpu", "cuda", "tpu"]
    )
    allowed = [jax.export.DisabledSafetyCheck.custom_call(TARGET)]
    fused = jax.export.export(jax.jit(cell), disabled_checks=allowed)
    for exported in (portable(*sizes), fused(*problem), fused(*sizes)):
        assert_close(exported.call(*problem), cell(*problem))


def test_exported_carry_is_serialised():
    params, x, (c, h) = draw(jax_haste.lstm, dtype="float64")
    run = jax.jit(functools.partial(jax_haste.lstm, params, implementation="xla"))
    carry = jax_haste.LSTMCarry(c, h)
    loaded = jax.export.deserialize(jax.export.export(run)(x, carry).serialize(vjp_order=1))
    assert isinstance(loaded.call(x, carry)[0], jax_haste.LSTMCarry)
    assert_close(loaded.call(x, carry), run(x, carry))


@pytest.mark.parametrize("symbolic", ["hidden size", "vmapped axis"])
def test_symbolic_sizes_that_the_kernels_must_know(cell, symbolic):
    """The error's remedy works."""
    (size,) = jax.export.symbolic_shape("size")
    if symbolic == "hidden size":
        (params, x, _), transform = draw(cell, dtype="float64"), lambda layer: layer
        shapes = {p.name: p.shape(cell.cell.gates, 5, size) for p in cell.cell.parameters}
    else:
        params, x = members(cell, 3)[0].params, draw(cell, dtype="float64").x
        transform = functools.partial(jax.vmap, in_axes=(0, None))
        shapes = {name: (size, *value.shape[1:]) for name, value in params.items()}
    specs = {name: jax.ShapeDtypeStruct(shape, x.dtype) for name, shape in shapes.items()}

    def layer(implementation):
        options = {"seq_lengths": np.array([6, 2, 4]), "zoneout": 0.25, "key": KEY}
        return jax.jit(transform(functools.partial(cell, implementation=implementation, **options)))

    with pytest.raises(ValueError, match=f'{symbolic}.*implementation="xla"'):
        jax.export.export(layer(None))(specs, x)
    assert_close(jax.export.export(layer("xla"))(specs, x).call(params, x), layer("xla")(params, x))


def test_pickling(cell):
    assert pickle.loads(pickle.dumps(cell)) is cell and copy.deepcopy(cell) is cell
    assert pickle.loads(pickle.dumps(functools.partial(cell.step))).func == cell.step


def test_other_platforms_get_the_scan():
    problem = draw(jax_haste.lstm, dtype="float64")

    def text(implementation):
        gradient = jax.jit(jax.grad(loss_of(jax_haste.lstm, implementation=implementation)))
        return gradient.trace(*problem).lower(lowering_platforms=("tpu",)).as_text()

    assert "stablehlo.while" in text(None) and TARGET not in text(None)
    with pytest.raises(RuntimeError, match="only for CPUs and NVIDIA GPUs"):
        text("native")


def test_persistent_compilation_cache(tmp_path):
    program = f"""
import jax, jax_haste
jax.config.update("jax_compilation_cache_dir", {str(tmp_path)!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
params = {{"kernel": [[0.5]], "recurrent_kernel": [[0.25]]}}
print(jax_haste.simple_rnn(params, [[1.0], [2.0]])[0][0], any(hits))
"""
    runs = [
        subprocess.check_output([sys.executable, "-c", program], text=True, cwd=tmp_path).split()
        for _ in range(2)
    ]
    assert [hit for _, hit in runs] == ["False", "True"]
    np.testing.assert_allclose(
        [float(h) for h, _ in runs], np.tanh(1 + np.tanh(0.5) / 4), rtol=1e-3
    )
