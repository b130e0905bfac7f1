"""Steps that must come out right, fused or not. N = H = T, so a mistaken axis still fits."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuse_support import ON_GPU, check, counts, uniform
from hypothesis import given, settings, strategies
from jax import lax
from jax.nn import sigmoid
from support import assert_close, assert_same

import jax_haste
from jax_haste._compiler import expressions, timeline

SIZE = 8


def scanned(step, states=1, reverse=False):
    """step(r, x_t, *state) returns the next state. All of it is output."""

    def run(r, x):
        def body(state, x_t):
            new = step(r, x_t, *state)
            new = new if isinstance(new, tuple) else (new,)
            return new, new

        return lax.scan(body, tuple(x[i] * 0.5 for i in range(states)), x, reverse=reverse)

    return run, uniform(SIZE, SIZE) / 3, uniform(SIZE, SIZE, SIZE)


def wide(r, gates):
    return jnp.concatenate([jnp.roll(r, i, 0) for i in range(gates)], -1)


def eight_gates(r, x, *states):
    gates = jnp.split(sigmoid(jnp.tile(x, 8) + states[0] @ wide(r, 8)), 8, -1)
    return tuple(gates[i] * states[i - 1] + gates[6] - gates[7] for i in range(6))


def gates_on_an_axis(r, x, h):
    gates = jnp.einsum("nh,hkg->ngk", h, wide(r, 2).reshape(SIZE, SIZE, 2))
    return sigmoid(gates[:, 0] + x) * jnp.tanh(gates[:, 1])


def by_head(h, r, result="nke"):
    """The product with two blocks of r, with the heads on an axis of their own."""
    blocks = jnp.stack([r[:4, :4], r[4:, 4:]])
    return jnp.einsum(f"nkd,kde->{result}", h.reshape(SIZE, 2, 4), blocks)


def heads_with_gates(r, x, h):
    products = jnp.einsum("nkd,kdge->ngke", h.reshape(SIZE, 2, 4), r.reshape(2, 4, 2, 4))
    keep, new = jnp.split(products.reshape(SIZE, -1) + jnp.concatenate([x, -x], -1), 2, -1)
    return sigmoid(keep + r[0]) * h + jnp.tanh(new)


def normed(v):
    return (v - v.mean(-1, keepdims=True)) * lax.rsqrt(v.var(-1, keepdims=True) + 0.1)


# Each with its number of states.
FUSED = {
    "weights on the left": (lambda r, x, h: jnp.tanh((r @ h.T).T + x), 1),
    "units on the first axis": (lambda r, x, h: jnp.tanh(r @ h + x), 1),
    "joined input": (
        lambda r, x, h: jnp.tanh(jnp.concatenate([x[:, :3], h], -1) @ jnp.concatenate([r[:3], r])),
        1,
    ),
    "reset to a learned state": (
        lambda r, x, h: jnp.tanh(jnp.where(x[:, :1] > 0.5, r[0], h) @ r + x),
        1,
    ),
    "constants of each sequence": (lambda r, x, h: jnp.tanh(h @ r * r[:, :1] + r + x[0]), 1),
    "stacked cells": (
        lambda r, x, a, b: (new := jnp.tanh(a @ r + x), jnp.tanh(new @ r + b @ r.T)),
        2,
    ),
    "swapped carries": (lambda r, x, a, b: (b, jnp.tanh(a @ r + x)), 2),
    "a delay and a sum": (lambda r, x, h, old, total: (jnp.tanh(h @ r + x), h, total + old * h), 3),
    "a carry that is passed on": (lambda r, x, h, fixed: (jnp.tanh(h @ fixed + x * r), fixed), 2),
    "NaN where not taken": (
        lambda r, x, h: jnp.where(h > -9, jnp.tanh(h @ r + x), lax.stop_gradient(jnp.log(h - 9))),
        1,
    ),
    "eight gates and six states": (eight_gates, 6),
    "gates on an axis of their own": (gates_on_an_axis, 1),
    "heads": (lambda r, x, h: jnp.tanh(by_head(h, r).reshape(h.shape) + x), 1),
    "heads with gates": (heads_with_gates, 1),
    "heads that share weights": (
        lambda r, x, h: jnp.tanh((h.reshape(SIZE, 2, 4) @ r[:4, :4]).reshape(h.shape) * r[0] + x),
        1,
    ),
}
FUSED_ON_A_CPU = {
    "a broadcast from an earlier stage": (
        lambda r, x, a, b: (
            new := jnp.broadcast_to(jnp.sin(a + x).mean(-1)[:, None], a.shape),
            jnp.tanh(b @ r + new),
        ),
        2,
    ),
    "norms": (lambda r, x, h: normed(h + jnp.tanh(normed(normed(h) @ r) + x)), 1),
    "a norm in each head": (lambda r, x, h: normed(by_head(h, r)).reshape(h.shape) + x, 1),
    "batch statistics": (lambda r, x, h: jnp.tanh(h - h.mean(0) + x * r), 1),
    "a shift by half": (lambda r, x, h: jnp.tanh(jnp.roll(h, 4, -1) @ r + x), 1),
}
LEFT_ALONE = {
    "batch statistics and a product": lambda r, x, h: jnp.tanh((h - h.mean(0)) @ r + x),
    "a transposed state": lambda r, x, h: jnp.tanh(h.T @ r + x),
    "a shift": lambda r, x, h: jnp.tanh(jnp.roll(h, 1, -1) @ r + x),
    "a softmax": lambda r, x, h: jax.nn.softmax(h @ r + x),
    "a lookup": lambda r, x, h: r[h.argmax(-1)] * h + x,
    "interleaved gates": lambda r, x, h: jnp.tanh((a := h @ wide(r, 2))[:, ::2] * a[:, 1::2] + x),
    "weights that change": lambda r, x, h: jnp.tanh(h @ (r * x) + x),
    "two products in a row": lambda r, x, h: jnp.tanh(jnp.tanh(h @ r) @ r + x),
    "a square of the state": lambda r, x, h: jnp.tanh(h @ h / 4 + x * r),
    "integers": lambda r, x, h: jnp.tanh(h @ r + x) + (h > 9).astype(jnp.int32) * 2,
    "complex numbers": lambda r, x, h: jnp.exp(1j * (h @ r)).real * x,
    "a branch": lambda r, x, h: jnp.tanh(h @ r + lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x)),
    "interleaved heads": lambda r, x, h: jnp.tanh(by_head(h, r, "nek").reshape(h.shape) + x),
    "a norm over all heads": lambda r, x, h: normed(by_head(h, r).reshape(h.shape)) + x,
}
BY_PLATFORM = FUSED | ({} if ON_GPU else FUSED_ON_A_CPU)


@pytest.mark.parametrize("name", BY_PLATFORM)
def test_fused(name):
    kernels, loops = check(*scanned(*BY_PLATFORM[name], reverse=len(name) % 2 == 1))
    assert kernels >= 2
    assert loops == 0


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_left_alone(name):
    run, *arguments = scanned(LEFT_ALONE[name])
    with pytest.warns(UserWarning, match="stays a scan"):
        lowered = jax.jit(jax_haste.fuse(run)).lower(*arguments)
    assert counts(lowered)[0] == 0
    assert_same(lowered.compile()(*arguments), jax.jit(run)(*arguments))


def test_a_second_product_is_named_as_such():
    assert "is a second product in a row" in jax_haste.explain(
        *scanned(LEFT_ALONE["two products in a row"])
    )


def test_a_carry_with_its_heads_on_an_axis_beside_one_without():
    def run(r, x):
        def step(carry, x_t):
            c = 0.5 * carry[0] + by_head(carry[1], r)
            return (c, jnp.tanh(c.reshape(x_t.shape) + x_t)), c

        return lax.scan(step, (x[0].reshape(SIZE, 2, 4), x[1]), x)

    assert check(run, uniform(SIZE, SIZE), uniform(SIZE, SIZE, SIZE)) == (2, 0)


def noisy(r, x, key):
    def step(carry, x_t):
        h, key, count = carry
        key, own = jax.random.split(key)
        noise = jax.random.normal(own, h.shape)
        return (jnp.tanh(h @ r + x_t + noise / count), key, count + 1), noise

    (h, key, count), noise = lax.scan(step, (x[0], key, 1), x)
    return h, jax.random.key_data(key), count, noise


@pytest.mark.parametrize(("kind", "kernels"), [("threefry2x32", 1), ("rbg", 0)])
def test_keys_and_counters_run_ahead(kind, kernels):
    arguments = uniform(SIZE, SIZE), uniform(SIZE, SIZE, SIZE), jax.random.key(3, impl=kind)
    with warnings.catch_warnings(action="ignore"):
        lowered = jax.jit(jax_haste.fuse(noisy)).lower(*arguments)
    assert counts(lowered)[0] == kernels
    assert_close(
        lowered.compile()(*arguments), jax.jit(noisy)(*arguments), 2e-3 if ON_GPU else 2e-6
    )


def test_side_effects_happen_once_and_in_order():
    seen = []

    def step(h, t):
        jax.debug.callback(lambda t: seen.append(int(t)), t, ordered=True)
        return jnp.tanh(h), None

    with pytest.warns(UserWarning, match="side effects"):
        jax_haste.scan(step, jnp.ones(4), jnp.arange(5))
    jax.effects_barrier()
    assert seen == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("reverse", [False, True])
def test_chunks_of_time(reverse, monkeypatch):
    run, r, _ = scanned(*FUSED["a delay and a sum"], reverse=reverse)
    monkeypatch.setattr(timeline, "TEMPORARY_BYTES", 5000)
    kernels, loops = check(run, r, uniform(23, SIZE, SIZE))
    assert (kernels, loops) == (
        8,
        2,
    )  # two passes of two stages, in chunks and in the steps left over


def test_a_large_layer_in_the_step_is_not_laid_out_over_all_steps():
    def run(r, head, x):
        def step(h, x_t):
            h = jnp.tanh(h @ r + x_t)
            return h, jax.nn.logsumexp(h @ head, -1)

        return lax.scan(step, x[0], x)

    shapes = [
        jax.ShapeDtypeStruct(shape, "float32") for shape in ((16, 16), (16, 50_000), (4000, 32, 16))
    ]
    compiled = jax.jit(jax_haste.fuse(run, "native")).lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 1.2e9  # all the logits take 25 GB


EDGES = [0.0, -0.0, 1e-30, 1e-4, 0.5, 1.0, 1.5, 2.5, 20.0, 87.0, 200.0, 1e30, np.inf, np.nan]
UNARY = [
    *(getattr(lax, name) for name in expressions._FROM_LIBM if name != "exp2"),
    *(lax.neg, lax.square, lax.abs, lax.sign, lax.exp, lax.expm1, lax.log, lax.log1p, lax.logistic),
    *(lax.tanh, lax.rsqrt, lax.is_finite, lax.round, jnp.round, jnp.isnan, jnp.log2),
    *(lambda v: v**3, lambda v: v**-2, lambda v: v.astype(bool), lambda v: lax.clamp(-1.0, v, 2.0)),
    lambda v: ~(v > 1) ^ ((v < 9) & (v > 0)) | (v == -1),
]  # fmt: skip
BINARY = [lax.sub, lax.div, lax.max, lax.min, lax.pow, lax.atan2, lax.rem, lax.le, lax.ge, lax.ne]
# Only later versions of JAX have these.
TERNARY = [getattr(lax, name) for name in ("fma", "fmuladd") if hasattr(lax, name)]
BINARY += [lambda a, b, f=f: f(a, jnp.full_like(a, 0.5), b) for f in TERNARY]
FUNCTIONS = [lambda a, b, f=f: f(a) for f in UNARY] + BINARY


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("part", range(4))
def test_elementwise_functions_over_their_range(part, dtype):
    edges = np.array(EDGES + [-v for v in EDGES] + list(uniform(9) * 4), dtype)
    a, b = np.meshgrid(edges, edges)

    functions = FUNCTIONS[part::4]

    def run(a, b):
        def step(carry, choice):
            # One function's result replaces `a` at the first step, and the second keeps it.
            results = [f(carry, b).astype(dtype) for f in functions]
            for index, result in enumerate(results):
                carry = jnp.where(choice == index, result, carry)
            return carry, None

        return jax.vmap(lambda i: lax.scan(step, a, jnp.stack([i, -1]))[0])(
            jnp.arange(len(functions))
        )

    with jax.enable_x64(dtype == "float64"):
        actual = jax.jit(jax_haste.fuse(run, "native"))(a, b)
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]), np.errstate(over="ignore"):
        expected = np.array(
            jax.jit(lambda a, b: [f(a, b).astype(float) for f in functions])(
                a.astype(float), b.astype(float)
            )
        ).astype(dtype)
    for index in range(len(functions)):
        # XLA's own float64 sinh, which is the reference, is up to nine units off.
        tolerance = {"rtol": 16 * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
        np.testing.assert_allclose(actual[index], expected[index], **tolerance, err_msg=str(index))


def test_a_cast_in_the_step_rounds():
    def step(h, x_t):
        return (h + x_t).astype(jnp.bfloat16).astype(jnp.float32) * 0.5, None

    x = uniform(3, 4, 19)
    rounded = x[0]
    for x_t in x:
        rounded = (rounded + x_t).astype(jnp.bfloat16).astype(np.float32) * 0.5
    assert_same(jax_haste.scan(step, x[0], x, implementation="native")[0], rounded)


MOVES = [
    lambda a, b, r: a + b,
    lambda a, b, r: a * sigmoid(b),
    lambda a, b, r: jnp.where(a > 0.1, b, -a),
    lambda a, b, r: a @ r,
    lambda a, b, r: r @ a,
    lambda a, b, r: a.T - b,
    lambda a, b, r: a - b.mean(-1, keepdims=True),
    lambda a, b, r: a - b.mean(0),
    lambda a, b, r: a * b.mean(-1),
    lambda a, b, r: a * r[0] + b * r[:, :1],
    lambda a, b, r: jnp.concatenate([a[:, 4:], b[:, :4]], -1),
    lambda a, b, r: jnp.concatenate([a, b], -1).reshape(SIZE, 2, SIZE).sum(1),
    lambda a, b, r: jnp.stack([a, b], -1).reshape(SIZE, -1)[:, 4:12],
    lambda a, b, r: jnp.pad(a[:, :4], ((0, 0), (4, 0))) + b,
    lambda a, b, r: a.reshape(SIZE, 2, 4).swapaxes(1, 2).reshape(a.shape),
    lambda a, b, r: by_head(a, r).reshape(a.shape),
    lambda a, b, r: by_head(a, r, "kne").reshape(a.shape),
    lambda a, b, r: normed(a.reshape(SIZE, 2, 4)).reshape(a.shape),
    lambda a, b, r: a.reshape(2, 4, SIZE).swapaxes(0, 1).reshape(a.shape),
]


def test_random_steps(request):
    moves = strategies.tuples(
        strategies.integers(0, len(MOVES) - 1), strategies.integers(1, 4), strategies.integers(1, 4)
    )

    @settings(
        max_examples=10 * request.config.option.examples,
        derandomize=True,
        deadline=None,
        database=None,
    )
    @given(strategies.lists(moves, min_size=2, max_size=5), strategies.booleans())
    def agrees(program, reverse):
        def step(r, x, h, c):
            values = [r, x, c, h]
            for move, a, b in program:
                values.append(MOVES[move](values[-a], values[-b], r))
            return jnp.tanh(values[-1] + x), jnp.tanh(values[-2] - c)

        run, *arguments = scanned(step, 2, reverse)
        with warnings.catch_warnings(action="ignore"):
            check(
                run,
                *jax.tree.map(lambda v: v.astype("float64"), arguments),
                transform=lambda f: f,
                implementation=None,
            )

    agrees()
