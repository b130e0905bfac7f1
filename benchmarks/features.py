"""What options and transformations cost: `python -m benchmarks.features [NAME ...]`."""

import functools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

import flax_layers
import jax_haste
from benchmarks import language_model
from benchmarks.in_jax import FLAX_CELLS, training
from benchmarks.suite import LAYERS, SHAPES
from benchmarks.timing import milliseconds

KEY = jax.random.key(0)


def random_like(structs, scale=1.0):
    pool = np.random.default_rng(0).uniform(-scale, scale, 1 << 20)
    return jax.tree.map(lambda s: jnp.asarray(np.resize(pool.astype(s.dtype), s.shape)), structs)


def prepared(module, shape, dtype="bfloat16", members=None, **call):
    """A jitted training step of the module on an x of `shape`, and its arguments."""
    x, layer = jax.ShapeDtypeStruct(shape, dtype), functools.partial(module.apply, **call)
    params = jax.eval_shape(
        functools.partial(module.init, **{k: v for k, v in call.items() if k != "rngs"}), KEY, x
    )
    structs, train = (params, x, jax.eval_shape(layer, params, x)), training(layer)
    if members:
        structs = jax.tree.map(
            lambda s: jax.ShapeDtypeStruct((members, *s.shape), s.dtype), structs
        )
        train = jax.vmap(train)
    return jax.jit(train), (random_like(structs[0], 0.02), *random_like(structs[1:]))


def train_ms(*arguments, **options):
    train, inputs = prepared(*arguments, **options)
    return milliseconds(lambda: train(*inputs))


def bidirectional():
    _, T, N, C, H = SHAPES["h128"]
    one, two = (
        train_ms(flax_layers.LSTM(H, 1, both, time_major=True, param_dtype="bfloat16"), (T, N, C))
        for both in (False, True)
    )
    yield f"LSTM h128: one direction {one:.3f} ms, both {two:.3f} ms, {two / one:.2f}x"


class FlaxGruWithResets(nn.Module):
    @nn.compact
    def __call__(self, x, resets):
        def step(cell, h, inputs):
            return cell(jnp.where(inputs[1][:, None], 0, h), inputs[0])

        scan = nn.scan(step, variable_broadcast="params", split_rngs={"params": False})
        return scan(nn.GRUCell(128), jnp.zeros((x.shape[1], 128)), (x, resets))[1]


def ensemble():
    timed = functools.partial(
        train_ms,
        shape=(128, 16, 128),
        dtype="float32",
        resets=np.random.default_rng(0).random((128, 16)) < 0.05,
    )
    ours = flax_layers.GRU(128, time_major=True)
    one, eight, flax = timed(ours), timed(ours, members=8), timed(FlaxGruWithResets(), members=8)
    yield f"GRU with resets: one set {one:.3f} ms, eight {eight:.3f} ms, {eight / one:.2f}x"
    yield f"eight of Flax's: {flax:.3f} ms, {flax / eight:.1f}x ours"


def options():
    ratios = []
    for name, T, N, C, H in (SHAPES[name] for name in ("h128", "rl", "h256", "h512", "awd")):
        layer = functools.partial(flax_layers.LSTM, H, param_dtype="bfloat16")
        plain = train_ms(layer(time_major=True), (T, N, C))
        lengths = np.random.default_rng(0).integers(T // 2, T + 1, N)
        module = layer(zoneout=0.1, dropout=0.1, deterministic=False)
        ratios.append(
            train_ms(module, (N, T, C), seq_lengths=lengths, rngs={"dropout": KEY}) / plain
        )
        yield f"{name}: batch-major with lengths, zoneout and DropConnect takes {ratios[-1]:.2f}x"
    yield f"geometric mean {statistics.geometric_mean(ratios):.2f}x"


def steps():
    def scanned_ms(module, method, batch):
        x, carry = (
            random_like(jax.ShapeDtypeStruct((200, batch, 128), "float32")),
            module.initialize_carry(KEY, (batch, 128)),
        )
        params = random_like(
            jax.eval_shape(functools.partial(module.init, method=method), KEY, carry, x[0]), 0.02
        )
        run = jax.jit(
            lambda p, x: jax.lax.scan(functools.partial(module.apply, p, method=method), carry, x)
        )
        return milliseconds(lambda: run(params, x))

    for cell in FLAX_CELLS:
        for batch in (1, 1024):
            ours, flax = (
                scanned_ms(LAYERS[cell](128), "step", batch),
                scanned_ms(FLAX_CELLS[cell](128), "__call__", batch),
            )
            yield f"{cell}, N={batch}, 200 steps: {ours:.3f} ms, Flax's cell {flax:.3f} ms"


def first_call_seconds(ours, steps, cache):
    os.environ["JAX_HASTE_CACHE_DIR"] = cache
    module = flax_layers.LSTM(192) if ours else nn.RNN(nn.OptimizedLSTMCell(192))
    train, inputs = prepared(module, (8, steps, 96), "float32")
    start = time.perf_counter()
    jax.block_until_ready(train(*inputs))
    return time.perf_counter() - start


def first_call():
    """Each call has a new process, so that only the kernel cache on disk outlives it."""
    for T in (100, 10_000):
        with (
            tempfile.TemporaryDirectory() as cache,
            ProcessPoolExecutor(1, max_tasks_per_child=1) as pool,
        ):
            empty, full, theirs = pool.map(
                first_call_seconds, (True, True, False), [T] * 3, [cache] * 3
            )
        yield f"T={T}: {empty:.2f} s with an empty cache, then {full:.2f} s. Flax {theirs:.2f} s"


def scaling():
    for T, N in ((200, 64), (2000, 64), (200, 640)):
        train, inputs = prepared(flax_layers.LSTM(256, param_dtype="bfloat16"), (N, T, 256))
        compiled = train.lower(*inputs).compile()
        scratch = compiled.memory_analysis().temp_size_in_bytes / 1e6
        taken = milliseconds(functools.partial(compiled, *inputs))
        yield f"LSTM, H=256, T={T}, N={N}: {taken:.2f} ms, {scratch:.0f} MB"


def derivatives():
    """Forward mode, and forward over reverse, of a float32 LSTM under `fuse`."""
    params = random_like(jax.eval_shape(lambda: jax_haste.lstm.init(KEY, 64, 128)), 0.05)
    x = random_like(jax.ShapeDtypeStruct((200, 32, 64), "float32"))

    def tangent(function):
        return lambda params, x: jax.jvp(lambda p: function(p, x), (params,), (params,))[1]

    def layer(params, x):
        return jax_haste.lstm(params, x, time_major=True, implementation="xla")[1]

    gradient = jax.grad(lambda params, x: jnp.square(layer(params, x)).sum())
    for name, function in (("jvp", tangent(layer)), ("Hessian-vector product", tangent(gradient))):
        scan, fused = (
            milliseconds(functools.partial(jax.jit(each), params, x))
            for each in (function, jax_haste.fuse(function, "native"))
        )
        yield f"{name}: scan {scan:.3g} ms, fused {fused:.3g} ms, {scan / fused:.2f}x"


FEATURES = {
    f.__name__: f
    for f in (bidirectional, ensemble, options, steps, first_call, scaling, derivatives)
}
FEATURES["language_model"] = language_model.compare

if __name__ == "__main__":
    for name in sys.argv[1:] or FEATURES:
        for line in FEATURES[name]():
            print(f"{name}: {line}", flush=True)
