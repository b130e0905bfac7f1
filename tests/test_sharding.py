"""Data parallelism over four simulated CPU devices, and over two processes."""

import functools
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close, draw, draw_steps

import flax_layers
import jax_haste
from jax_haste._runtime.backend import TARGET

SOME_CELLS = pytest.mark.parametrize("cell", [jax_haste.lstm, jax_haste.layer_norm_gru], ids=str)
BOTH_KINDS = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)


@pytest.fixture(autouse=True)
def on_cpus(x64):
    with jax.default_device(jax.devices("cpu")[0]):
        yield


def mesh_of(kind, **sizes):
    return jax.make_mesh(
        tuple(sizes.values()), tuple(sizes), (kind,) * len(sizes), devices=jax.devices("cpu")
    )


def place(mesh, tree, *spec):
    return jax.device_put(tree, NamedSharding(mesh, P(*spec)))


def training(cell, **options):
    def loss(params, x, carry, steps):
        outputs = cell(params, x, carry, **steps, **options, key=jax.random.key(3))
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(outputs))

    return jax.value_and_grad(loss, (0, 1, 2))


def assert_stays_sharded(function, arguments, expected):
    compiled = jax.jit(function).lower(*arguments).compile()
    assert_close(compiled(*arguments), expected)
    assert TARGET in compiled.as_text() and "all-gather" not in compiled.as_text()


@BOTH_KINDS
def test_sharded_batch(cell, kind):
    (params, *rest), steps = (
        draw(cell, N=8, dtype="float64"),
        draw_steps(("seq_lengths", "resets"), N=8),
    )
    train, mesh = (
        training(cell, zoneout=0.2, dropout=0.2 * cell.cell.info.dense),
        mesh_of(kind, data=4),
    )
    expected = jax.jit(train)(params, *rest, steps)
    with jax.set_mesh(mesh):
        assert_stays_sharded(
            train, (place(mesh, params), *place(mesh, (*rest, steps), "data")), expected
        )


@BOTH_KINDS
@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_time_major_without_a_carry(kind, implementation):
    params, x, _ = draw(jax_haste.lstm, T=8, N=5, dtype="float64")
    train = training(jax_haste.lstm, time_major=True, implementation=implementation)
    steps, mesh = {"seq_lengths": np.arange(8) % 6}, mesh_of(kind, data=4)
    expected = jax.jit(train)(params, x, None, steps)
    with jax.set_mesh(mesh):
        compiled = (
            jax.jit(train)
            .lower(params, sharded := place(mesh, x, None, "data"), None, steps)
            .compile()
        )
        assert_close(compiled(params, sharded, None, steps), expected)
    assert "all-gather" not in compiled.as_text()


@BOTH_KINDS
@pytest.mark.parametrize("spec", [(None, "data"), ("model", None, "data"), ()])
def test_any_other_sharding_is_right(kind, spec):
    params, x, carry = draw(jax_haste.gru, T=4, N=4, C=6, H=8, dtype="float64")
    train, mesh = training(jax_haste.gru), mesh_of(kind, data=2, model=2)
    expected = jax.jit(train)(params, x, carry, {})
    with jax.set_mesh(mesh):
        params = {
            name: place(mesh, v, *[None] * (v.ndim - 1), "model") for name, v in params.items()
        }
        assert_close(
            jax.jit(train)(params, place(mesh, x, *spec), place(mesh, carry, "data", "model"), {}),
            expected,
        )


@SOME_CELLS
@BOTH_KINDS
def test_sharded_ensemble(cell, kind):
    drawn = [draw(cell, N=4, dtype="float64", seed=seed) for seed in range(4)]
    params, x, carry = jax.tree.map(lambda *leaves: np.stack(leaves), *drawn)
    train, mesh = (
        jax.vmap(functools.partial(training(cell), steps={})),
        mesh_of(kind, members=2, data=2),
    )
    expected = jax.jit(train)(params, x, carry)
    with jax.set_mesh(mesh):
        arguments = place(mesh, params, "members"), *place(mesh, (x, carry), "members", "data")
        assert_stays_sharded(train, arguments, expected)


@pytest.mark.parametrize("stack", [False, True])
def test_per_example_gradients_of_arrays_made_before_the_mesh(stack, implementation):
    (params, x, carry), mesh = draw(jax_haste.gru, N=8, C=20), mesh_of(AxisType.Explicit, data=4)
    layer = flax_layers.GRU(10, 1 + stack, stack, dtype="float64", implementation=implementation)
    params = dict.fromkeys(["l0", "l0_reverse", "l1", "l1_reverse"], params) if stack else params
    shared = jax.tree.map(jnp.asarray, (params, carry[:4] if stack else carry[0]))

    def loss(shared, x):
        return layer.apply({"params": shared[0]}, x, initial_carry=shared[1]).sum()

    per_example = jax.vmap(jax.grad(loss), (None, 0))
    expected = jax.jit(per_example)(shared, x)
    with jax.set_mesh(mesh):
        assert_close(jax.jit(per_example)(shared, place(mesh, x, "data")), expected, 2.0**-22)


@SOME_CELLS
@pytest.mark.parametrize("manual", [{"data"}, {"data", "other"}], ids=["partly", "fully"])
def test_shard_map(cell, manual, implementation):
    (params, x, _), steps = draw(cell, N=8, dtype="float64"), draw_steps(("mask",), N=8)
    mesh = mesh_of(AxisType.Auto, data=2, other=2)

    def layer(params, x, steps):
        return cell(params, x, **steps, implementation=implementation)[1]

    mapped = jax.shard_map(
        layer,
        mesh=mesh,
        in_specs=(P(), P("data"), P("data")),
        out_specs=P("data"),
        axis_names=manual,
    )

    def gradients(layer):
        return jax.jit(jax.grad(lambda *inputs: jnp.sin(layer(*inputs)).sum(), (0, 1)))(
            params, x, steps
        )

    assert_close(gradients(mapped), gradients(layer))


def test_two_processes(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = Path(__file__).with_name("distributed_worker.py")
    workers = [
        subprocess.Popen([sys.executable, script, str(port), str(rank), tmp_path / f"{rank}.npz"])
        for rank in range(2)
    ]
    try:
        assert [worker.wait(120) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    params, x, _ = draw(jax_haste.lstm, N=8, dtype="float64")
    expected = jax.grad(lambda params: jax_haste.lstm(params, x)[1].sum())(params)
    for rank in range(2):
        assert_close(dict(np.load(tmp_path / f"{rank}.npz")), expected)
