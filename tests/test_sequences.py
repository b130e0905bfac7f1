"""What padding, resets, steps, layouts and carries mean."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    KEY,
    assert_close,
    assert_same,
    batch_major,
    draw,
    draw_steps,
    is_lstm,
    with_gradients,
)

import flax_layers
import jax_haste


@pytest.fixture
def layer(cell, implementation, x64):
    return functools.partial(cell, implementation=implementation)


def test_single_steps_equal_one_call(cell, implementation, x64):
    def stepped(params, x, carry, **steps):
        def step(carry, inputs):
            return cell.step(params, carry, inputs[0], implementation=implementation, **inputs[1])

        carry, y = jax.lax.scan(step, carry, jax.tree.map(lambda v: v.swapaxes(0, 1), (x, steps)))
        return carry, y.swapaxes(0, 1)

    inputs = draw(cell, dtype="float64"), draw_steps(("mask", "resets", "zoneout_mask"))
    assert_close(with_gradients(stepped)(*inputs), with_gradients(cell)(*inputs))


@pytest.mark.parametrize(("T", "N"), [(0, 3), (4, 0)])
def test_empty_input_returns_the_initial_carry(cell, layer, T, N):
    problem = draw(cell, T=T, N=N, dtype="float64")
    result = with_gradients(layer)(problem, {"seq_lengths": np.zeros(N, int)})
    assert_same(result["outputs"], (problem.carry, np.zeros((N, T, 10))))
    assert not any(np.any(gradient) for gradient in result["gradients"][0].values())


def test_padding_hides_what_x_holds(cell, implementation):
    problem, run = (
        draw(cell),
        with_gradients(functools.partial(cell, implementation=implementation)),
    )
    steps = {"seq_lengths": np.array([6, 3, 0]), "mask": np.tile([False, True], (3, 3))}
    valid = (steps["mask"] & (np.arange(6) < steps["seq_lengths"][:, None]))[..., None]
    clean = run(problem._replace(x=np.where(valid, problem.x, 0)), steps)
    for junk in (np.nan, np.inf):
        assert_same(
            run(problem._replace(x=np.where(valid, problem.x, np.float32(junk))), steps), clean
        )
    carry, y = clean["outputs"]
    assert not np.any(np.where(valid, 0, y))
    jax.tree.map(
        lambda new, old: np.testing.assert_array_equal(new[2], old[2]), carry, problem.carry
    )


def test_mask_holds_the_state_over_gaps(cell, layer):
    params, x, carry = draw(cell, T=4, dtype="float64")
    masked, y = layer(params, x, carry, mask=np.tile([False, True], (3, 2)))
    assert_close((masked, y[:, 1::2]), layer(params, x[:, 1::2], carry))


@pytest.mark.parametrize("reverse", [False, True])
def test_resets_equal_separate_runs(cell, layer, reverse):
    params, x, carry = draw(cell, T=5, dtype="float64")
    resets = np.tile([True, False, True, False, True], (3, 1))
    final, y = layer(params, x, carry, resets=resets, reverse=reverse)
    zeros = jax.tree.map(np.zeros_like, carry)
    first, second = (layer(params, x[:, t : t + 2], zeros, reverse=reverse) for t in (0, 2))
    last = layer(params, x[:, 4:], carry if reverse else zeros, reverse=reverse)
    assert_close(
        (final, y), ((first if reverse else last)[0], jnp.hstack([first[1], second[1], last[1]]))
    )


def test_no_gradient_crosses_a_reset(cell, implementation):
    params, x, carry = draw(cell)
    resets = np.tile(np.arange(6) == 3, (3, 1))

    def loss(x, carry):
        return cell(params, x, carry, resets=resets, implementation=implementation)[1][:, 3:].sum()

    of_x, of_carry = jax.jit(jax.grad(loss, (0, 1)))(x, carry)
    assert not np.any(of_x[:, :3]) and not np.any(np.asarray(of_carry)) and np.all(of_x[:, 3:])


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("batch", [(), (2, 1, 3)])
def test_any_number_of_batch_axes(batch, time_major, implementation, x64):
    cell, count = jax_haste.lstm, int(np.prod(batch))
    options = {
        "implementation": implementation,
        "time_major": time_major,
        "return_state_sequence": True,
    }

    def unflattened(params, x, carry, seq_lengths, resets):
        time = 0 if time_major else len(batch)
        x, carry, seq_lengths, resets = jax.tree.map(
            lambda v: v.reshape(batch + v.shape[1:]), (x, carry, seq_lengths, resets)
        )
        x, resets = (jnp.moveaxis(v, len(batch), time) for v in (x, resets))
        outputs = cell(params, x, carry, seq_lengths=seq_lengths, resets=resets, **options)
        return jax.tree.map(
            lambda v: jnp.moveaxis(v, time, len(batch)).reshape(count, 6, 10), outputs
        )

    inputs = draw(cell, N=count, dtype="float64"), draw_steps(("seq_lengths", "resets"), N=count)
    assert_close(
        with_gradients(unflattened)(*inputs), with_gradients(batch_major(cell, **options))(*inputs)
    )


def test_traced_lengths_are_clamped_and_compiled_once(implementation):
    params, x, carry = draw(jax_haste.gru)
    traces = []

    @jax.jit
    def run(lengths, key):
        traces.append(1)
        return jax_haste.gru(
            params,
            x,
            carry,
            seq_lengths=lengths,
            zoneout=0.2,
            key=key,
            implementation=implementation,
        )

    assert_same(run(np.array([9, -2, 4]), KEY), run(np.array([6, 0, 4]), KEY))
    run(np.array([1, 2, 3]), jax.random.key(1))
    assert len(traces) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint16", "uint32", "int64", "uint64"])
def test_traced_lengths_of_any_integer_type(dtype):
    """T is beyond the smallest types, and the largest values are beyond int32."""
    params, x, _ = draw(jax_haste.gru, T=130, N=4)
    limits = np.iinfo(dtype)
    lengths = np.array([limits.max, limits.max // 2 + 1, limits.min, 3], dtype)
    clamped = np.array([min(max(int(length), 0), 130) for length in lengths], np.int32)

    @jax.jit
    def run(lengths):
        flipped = flax_layers.GRU(10, reverse=True).apply(
            {"params": params}, x, seq_lengths=lengths
        )
        return jax_haste.gru(params, x, seq_lengths=lengths), flipped

    with jax.enable_x64(limits.bits == 64):
        assert_same(run(lengths), run(clamped))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "uint8"])
def test_masks_and_resets_as_numbers(dtype):
    (params, x, carry), steps = draw(jax_haste.gru), draw_steps(("mask", "resets"))

    def run(steps):
        first, variables = jax.tree.map(lambda v: v[:, 0], steps), {"params": params}
        last_output = flax_layers.GRU(10, return_sequences=False)
        return (
            jax_haste.gru(params, x, carry, **steps, seq_lengths=np.array([6, 4, 5]), reverse=True),
            jax_haste.gru.step(params, carry, x[:, 0], **first),
            last_output.apply(variables, x, **steps),
            last_output.apply(variables, carry, x[:, 0], **first, method="step"),
        )

    numbers = jax.tree.map(lambda v: v.astype(dtype), steps)
    assert_same(run(numbers), run(steps))
    # A traced value cannot be checked, so any that is not 0 is True.
    other = 0.25 if "float" in dtype else 2
    traced = jax.tree.map(lambda v: (v * other).astype(dtype), steps)
    assert_same(jax.jit(run)(traced), jax.jit(run)(steps))


def test_carry_keeps_its_type_and_dtype(cell, implementation):
    params, x, carry = draw(cell, dtype="bfloat16")
    run = functools.partial(
        jax.eval_shape, functools.partial(cell, implementation=implementation), params
    )
    default, y = run(x)
    assert y.dtype == "bfloat16" and run(x.astype("float32"))[1].dtype == "float32"
    assert isinstance(default, jax_haste.LSTMCarry) == is_lstm(cell)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((default, cell.zero_carry(params, 3)))} == {
        "float32"
    }
    for given in [carry] + [list(carry), jax_haste.LSTMCarry(*carry[:2])] * is_lstm(cell):
        returned = run(x, given)[0]
        assert jax.tree.structure(returned) == jax.tree.structure(given)
        assert {leaf.dtype.name for leaf in jax.tree.leaves(returned)} == {"bfloat16"}


def test_default_carry_is_zeros(cell, layer):
    params, x, _ = draw(cell, dtype="float64")
    assert_same(layer(params, x), layer(params, x, cell.zero_carry(params, (3,))))


def test_long_sequence_equals_a_run_in_chunks(cell):
    params, x, carry = draw(cell, T=70_000, N=2, C=2, H=18)
    whole, pieces = cell(params, x, carry), []
    for piece in np.split(x, 7, axis=1):
        carry, y = cell(params, piece, carry)
        pieces.append(y)
    assert_close(
        (carry, jnp.hstack(pieces)), whole, 2e-3 if jax.default_backend() == "gpu" else 1e-5
    )
