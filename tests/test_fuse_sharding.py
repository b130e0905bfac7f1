"""Fused loops on four simulated devices."""

import contextlib

import jax
import jax.numpy as jnp
import pytest
from fuse_support import ON_GPU, counts, uniform, user_cell, with_gradients
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from support import assert_close

import jax_haste

pytestmark = pytest.mark.skipif(ON_GPU, reason="needs several devices")
KINDS = pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)


def gated(params, x):
    """Its carry is made from x, and so is sharded as x is."""

    def step(h, x_t):
        keep, new = jnp.split(x_t @ params["w"] + h @ params["r"], 2, -1)
        h = jax.nn.sigmoid(keep + params["b"]) * h + jnp.tanh(new)
        return h, h

    return jax.lax.scan(step, jnp.tile(x[0], 4), x)


def draw(*members, batch=8):
    shapes = {"w": (3, 24), "r": (12, 24), "b": (12,)}
    return {name: uniform(*members, *shape) / 3 for name, shape in shapes.items()}, uniform(
        5, batch, 3
    )


def check_sharded(function, arguments, specs, mesh, outside=False, context=True):
    """Returns the compiled program's text."""
    expected = jax.jit(with_gradients(function))(*arguments)
    placed = [
        jax.device_put(v, NamedSharding(mesh, s)) for v, s in zip(arguments, specs, strict=True)
    ]
    fused = jax_haste.fuse(with_gradients(function) if outside else function, "native")
    with jax.set_mesh(mesh) if context else contextlib.nullcontext():
        lowered = jax.jit(fused if outside else with_gradients(fused)).lower(*placed)
        assert counts(lowered) == (2, 0)
        compiled = lowered.compile()
        assert_close(compiled(*placed), expected, 1e-5)
    return compiled.as_text()


def gathers(text):
    return [name for name in ("all-gather", "all-to-all", "collective-permute") if name in text]


@KINDS
@pytest.mark.parametrize("outside", [False, True])
def test_each_device_runs_its_own_sequences(kind, outside):
    mesh = jax.make_mesh((4,), ("data",), (kind,))
    assert not gathers(check_sharded(gated, draw(), (P(), P(None, "data")), mesh, outside))


def test_flax_without_set_mesh():
    run, *arguments = user_cell("flax_lstm", N=8)
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    assert not gathers(check_sharded(run, arguments, (P(), P(None, "data")), mesh, context=False))


@pytest.mark.parametrize("implementation", ["native", "xla"])
def test_an_explicit_mesh_without_set_mesh(implementation):
    def joined(r, x):
        return jax.lax.scan(
            lambda h, x_t: (jnp.tanh(jnp.concatenate([x_t, h], -1) @ r), h), x[0], x
        )

    mesh, r, x = (
        jax.make_mesh((4,), ("data",), (AxisType.Explicit,)),
        uniform(6, 3),
        uniform(5, 8, 3),
    )
    placed = jax.device_put(x, NamedSharding(mesh, P(None, "data")))
    carry, y = jax_haste.fuse(joined, implementation)(r, placed)
    assert_close((carry, y), joined(r, x), 1e-5)
    assert y.sharding.is_equivalent_to(placed.sharding, 3)


@KINDS
def test_an_ensemble_over_one_axis_and_the_batch_over_another(kind):
    mesh = jax.make_mesh((2, 2), ("seeds", "data"), (kind, kind))
    arguments = draw(2)[0], uniform(2, 5, 8, 3)
    specs = P("seeds"), P("seeds", None, "data")
    assert not gathers(check_sharded(jax.vmap(gated), arguments, specs, mesh))


def test_other_shardings_give_the_same_results():
    mesh = jax.make_mesh((4,), ("model",), (AxisType.Auto,))
    for batch in (8, 5):
        params, x = draw(batch=batch)
        check_sharded(
            lambda r, x, params=params: gated(params | {"r": r}, x),
            (params["r"], x),
            (P(None, "model"), P()),
            mesh,
        )


def test_several_devices_without_a_mesh():
    mesh = jax.make_mesh((4,), ("data",), (AxisType.Auto,))
    shardings = NamedSharding(mesh, P()), NamedSharding(mesh, P(None, "data"))
    with pytest.warns(UserWarning, match="jax.set_mesh"):
        actual = jax.jit(jax_haste.fuse(gated), in_shardings=shardings)(*draw())
    assert_close(actual, gated(*draw()), 1e-5)
