"""The Flax layers."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, LAYERS, assert_close, assert_fused, assert_same, draw, is_lstm

import flax_layers
import jax_haste
from jax_haste import convert

pytestmark = pytest.mark.usefixtures("x64")
X = draw(jax_haste.lstm, T=5, dtype="float64").x
LENGTHS = np.array([5, 3, 1])


def random_variables(module, *inputs):
    rng = np.random.default_rng(0)
    return jax.tree.map(
        lambda v: rng.uniform(-0.5, 0.5, v.shape), jax.eval_shape(module.init, KEY, *inputs)
    )


def bound(module, x=X):
    """The module's apply, with random parameters."""
    return functools.partial(module.apply, random_variables(module, x))


def test_saved_format(cell):
    """These names and shapes are what users have saved. They never change."""
    gates = {"lstm": 4, "gru": 3}.get(cell.name.removeprefix("layer_norm_"), 1) * 7
    expected = {"kernel": (5, gates), "bias": (gates,)}
    expected |= (
        {"recurrent_scale": (7,)} if "indrnn" in cell.name else {"recurrent_kernel": (7, gates)}
    )
    expected |= {"recurrent_bias": (21,)} if "gru" in cell.name else {}
    expected |= {
        "layer_norm_lstm": {"gamma": (2, 28), "gamma_h": (7,), "beta_h": (7,)},
        "layer_norm_gru": {"gamma": (2, 21)},
        "layer_norm_indrnn": {"gamma": (7,)},
    }.get(cell.name, {})
    assert jax.tree.map(np.shape, random_variables(LAYERS[cell](7), X)) == {"params": expected}
    assert jax.tree.map(np.shape, jax.eval_shape(lambda: cell.init(KEY, 5, 7))) == expected
    stack = random_variables(LAYERS[cell](7, 2, True), X)["params"]
    assert list(stack) == ["l0", "l0_reverse", "l1", "l1_reverse"]
    assert stack["l1_reverse"]["kernel"].shape == (14, gates)


def test_initial_values():
    params = flax_layers.LayerNormLSTM(32, forget_bias=2.0).init(KEY, X)["params"]
    for gate in np.split(params["recurrent_kernel"], 4, 1):
        np.testing.assert_allclose(gate @ gate.T, np.eye(32), atol=5e-3)
    assert 0.9 < abs(params["kernel"]).max() / np.sqrt(6 / (5 + 32)) <= 1
    i, g, f, o = np.split(params["bias"], 4)
    assert not i.any() and not o.any() and (f == 2).all() and 0.3 < abs(g).max() <= 0.5
    assert (params["gamma"][0] == 1).all() and (params["gamma"][1] == 0.25).all()
    assert (params["gamma_h"] == 1).all() and not params["beta_h"].any()
    params = flax_layers.LayerNormGRU(32).init(KEY, X)["params"]
    z, r, n = np.split(params["bias"], 3)
    assert not z.any() and not r.any() and 1 < abs(n).max() <= 1.5 and (params["gamma"] == 1).all()


def test_initialisers_transforms_and_biases():
    ones = nn.with_partitioning(nn.initializers.ones, (None, "model"))
    hooks = {
        "kernel_init": ones,
        "recurrent_kernel_init": nn.initializers.zeros,
        "bias_init": nn.initializers.ones,
    }
    layer = flax_layers.GRU(
        4,
        kernel_transform=jnp.sin,
        recurrent_transform=jnp.cos,
        bias_transform=jnp.negative,
        **hooks,
    )
    variables = layer.init(KEY, X)
    assert variables["params"]["kernel"].names == (None, "model")
    used = {"kernel": np.full((5, 12), np.sin(1)), "recurrent_kernel": np.ones((4, 12))}
    used |= {"bias": -np.ones(12), "recurrent_bias": -np.ones(12)}
    assert_close(layer.apply(variables, X), jax_haste.gru(used, X)[1], 1e-6)
    assert set(random_variables(flax_layers.GRU(4, use_bias=False), X)["params"]) == {
        "kernel",
        "recurrent_kernel",
    }
    assert "bias" in random_variables(flax_layers.LayerNormGRU(4, use_bias=False), X)["params"]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reverse": True},
        {"reverse": True, "keep_order": True},
        {"reverse": True, "time_major": True},
    ],
    ids=str,
)
def test_replaces_flax_rnn(options):
    theirs = nn.RNN(nn.OptimizedLSTMCell(6, param_dtype=jnp.float64))
    variables = random_variables(theirs, X)
    x, valid = X, (np.arange(5) < LENGTHS[:, None])[..., None]
    if options.get("time_major"):
        x, valid = x.swapaxes(0, 1), valid.swapaxes(0, 1)
    call = {"seq_lengths": LENGTHS, "return_carry": True, **options}
    carry, y = theirs.apply(variables, x, **call)
    assert_close(
        flax_layers.LSTM(6).apply(convert.from_flax(jax_haste.lstm, variables), x, **call),
        (carry, y * valid),
    )


def test_bidirectional_rows_equal_their_unpadded_runs(cell):
    run = jax.jit(bound(LAYERS[cell](4, bidirectional=True, return_carry=True)))
    carry, y = run(X, seq_lengths=LENGTHS)
    row = jax.tree.map(lambda v: v[:, 1:2], carry), y[1:2, :3]
    assert_close(row, run(X[1:2, :3]))


def test_bidirectional_is_one_launch_and_matches_flax_wrapper(implementation):
    layer = flax_layers.GRU(4, bidirectional=True, implementation=implementation)
    params = random_variables(layer, X)["params"]
    wrapper = nn.Bidirectional(flax_layers.GRU(4), flax_layers.GRU(4))
    wrapped = {"params": {"forward_rnn": params["l0"], "backward_rnn": params["l0_reverse"]}}
    assert_close(
        layer.apply({"params": params}, X, seq_lengths=LENGTHS),
        wrapper.apply(wrapped, X, seq_lengths=LENGTHS),
    )
    if implementation == "native":
        assert_fused(jax.grad(lambda p: layer.apply({"params": p}, X).sum()), params, calls=2)


def test_bidirectional_resets_cut_both_directions():
    run, resets = bound(flax_layers.LSTM(4, bidirectional=True)), np.tile(np.arange(5) == 2, (3, 1))
    assert_close(run(X, resets=resets), jnp.hstack([run(X[:, :2]), run(X[:, 2:])]))


def test_stack_steps_equal_one_call(cell):
    layer = LAYERS[cell](4, num_layers=2, return_carry=True, param_dtype=jnp.float64)
    run, carry = bound(layer), layer.initialize_carry(KEY, (3, 5))
    assert {leaf.shape for leaf in jax.tree.leaves(carry)} == {(2, 3, 4)}
    carry, y = jax.lax.scan(functools.partial(run, method="step"), carry, X.swapaxes(0, 1))
    assert_close((carry, y.swapaxes(0, 1)), run(X))


@pytest.mark.parametrize("time_major", [False, True])
def test_last_valid_output(time_major):
    swap = (lambda v: v.swapaxes(0, 1)) if time_major else (lambda v: v)
    mask = np.array([[0, 1, 1, 0, 0], [1, 1, 1, 1, 1], [0, 0, 0, 0, 0]], bool)
    layer = flax_layers.GRU(4, bidirectional=True, time_major=time_major)
    call = {"mask": swap(mask), "seq_lengths": np.array([5, 4, 5])}
    y, last = (
        swap(bound(layer)(swap(X), **call)),
        bound(layer.clone(return_sequences=False))(swap(X), **call),
    )
    assert_same(last, np.hstack([y[[0, 1, 2], [2, 3, 0], :4], y[[0, 1, 2], [1, 0, 0], 4:]]))


def test_state_sequence_follows_flipped_outputs():
    layer = flax_layers.LSTM(
        4, num_layers=2, reverse=True, return_carry=True, return_state_sequence=True
    )
    history, y = bound(layer)(X, seq_lengths=LENGTHS)
    final, _ = bound(layer.clone(return_state_sequence=False))(X, seq_lengths=LENGTHS)
    assert_close(history.h[1] * (np.arange(5) < LENGTHS[:, None])[..., None], y)
    assert_close(jax.tree.map(lambda v: v[:, :, -1], history), final)


def test_computes_in_bfloat16_over_float32(cell):
    layer = LAYERS[cell](4, dtype=jnp.bfloat16, return_carry=True)
    variables = jax.eval_shape(layer.init, KEY, X)
    carry, y = jax.eval_shape(layer.apply, variables, X)
    gradients = jax.eval_shape(jax.grad(lambda v: layer.apply(v, X)[1].sum()), variables)
    assert y.dtype == "bfloat16" and isinstance(carry, jax_haste.LSTMCarry) == is_lstm(cell)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((variables, gradients, carry))} == {
        "float32"
    }


@pytest.mark.parametrize("rate", ["dropout", "zoneout", "cell_zoneout", "layer_dropout"])
def test_random_streams(rate):
    layer = flax_layers.LSTM(4, num_layers=2, **{"layer_dropout": 0.0, rate: 0.5})
    run = functools.partial(layer.apply, layer.init(KEY, X, deterministic=False), X)
    train = functools.partial(run, deterministic=False)
    first = train(rngs={"dropout": KEY})
    assert not np.allclose(first, run(deterministic=True))
    assert not np.allclose(first, train(rngs={"dropout": jax.random.key(1)}))
    with_own_stream = train(rngs={"dropout": KEY, "zoneout": jax.random.key(2)})
    assert np.array_equal(first, with_own_stream) == ("zoneout" not in rate)
    with pytest.raises(ValueError, match='"dropout" RNG stream'):
        train(rngs={"params": KEY})
    with pytest.raises(ValueError, match="deterministic"):
        run()


def test_lifted_transformations():
    def loss(module):
        return lambda variables, x: jnp.sin(module.apply(variables, x)).sum()

    layer, many = flax_layers.LSTM(4), np.stack([X, -X])
    variables = random_variables(layer, X)
    assert_close(
        jax.grad(loss(nn.remat(flax_layers.LSTM)(4)))(variables, X),
        jax.grad(loss(layer))(variables, X),
    )

    ensemble = nn.vmap(flax_layers.LSTM, variable_axes={"params": 0}, split_rngs={"params": True})(
        4
    )
    members = random_variables(ensemble, many)
    assert_close(ensemble.apply(members, many), jax.vmap(layer.apply)(members, many))
    assert_fused(jax.grad(loss(ensemble)), members, many, calls=2)

    class Chunk(nn.Module):
        @nn.compact
        def __call__(self, carry, x):
            return flax_layers.LSTM(4, return_carry=True, name="rnn")(x, initial_carry=carry)

    chunks = nn.scan(Chunk, variable_broadcast="params", split_rngs={"params": False})()
    _, y = chunks.apply({"params": {"rnn": variables["params"]}}, (np.zeros((3, 4)),) * 2, many)
    assert_close(jnp.hstack(y), layer.apply(variables, np.hstack(many)))


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        (
            {"num_layers": 2, "dropout": 0.1},
            {"deterministic": True},
            "PyTorch's dropout acts between",
        ),
        ({"reverse": True}, {"mask": np.ones((3, 5), bool)}, "requires keep_order=True"),
        ({"num_layers": 0}, {}, "num_layers must be at least 1"),
        ({"num_layers": 2}, {"initial_carry": np.zeros((3, 4))}, "leading axis of 2"),
        ({"layer_dropout": 2}, {}, "layer_dropout must be a probability"),
        ({"layer_dropout": 0.1}, {"deterministic": True}, "would do nothing with num_layers=1"),
        ({"layer_dropout": 0.1, "bidirectional": True}, {}, "would do nothing with num_layers=1"),
        ({"bidirectional": True}, {"method": "step", "x_t": X[:, 0]}, "has no step"),
    ],
)
def test_misuse(options, call, message):
    with pytest.raises(ValueError, match=message):
        flax_layers.GRU(4, **options).init(KEY, X, **call)


@pytest.mark.parametrize(
    ("saved", "loading", "unused"),
    [
        (flax_layers.LSTM(4, 3), flax_layers.LSTM(4, 2), "'l2'"),
        (flax_layers.GRU(4, 2, True), flax_layers.GRU(4, 2), "'l0_reverse', 'l1_reverse'"),
        (flax_layers.GRU(4, 2, True), flax_layers.GRU(4, 1, True), "'l1', 'l1_reverse'"),
        (flax_layers.GRU(4, 2), flax_layers.GRU(4), "'l0', 'l1'"),
        (flax_layers.GRU(4), flax_layers.GRU(4, use_bias=False), "'bias', 'recurrent_bias'"),
        (flax_layers.LSTM(4, 2), flax_layers.LSTM(4, 2, use_bias=False), "l0 have .'bias'"),
        (flax_layers.LayerNormGRU(4), flax_layers.GRU(4), "'gamma'"),
        (nn.RNN(flax_layers.LayerNormGRUCell(4)), nn.RNN(flax_layers.GRUCell(4)), "'gamma'"),
    ],
    ids=lambda v: v if isinstance(v, str) else "",
)
def test_unused_parameters_are_refused(saved, loading, unused):
    with pytest.raises(ValueError, match=f"{unused}.*would not use"):
        jax.eval_shape(loading.apply, random_variables(saved, X), X)


def test_subclass_may_add_parameters():
    class Scaled(flax_layers.GRU):
        def setup(self):
            self.scale = self.param("scale", nn.initializers.ones, ())

        def __call__(self, x):
            return self.scale * super().__call__(x)

    params = random_variables(Scaled(4), X)["params"]
    y = Scaled(4).apply({"params": params}, X)
    assert_close(y, params.pop("scale") * jax_haste.gru(params, X)[1])
