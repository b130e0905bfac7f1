"""Weights to and from the real PyTorch, Flax, Keras and ONNX Runtime, and through Orbax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import KEY, LAYERS, assert_close, assert_same, draw, is_lstm

import flax_layers
import jax_haste
from jax_haste import convert

COMMON = pytest.mark.parametrize(
    "cell", [jax_haste.lstm, jax_haste.gru, jax_haste.simple_rnn], ids=str
)
X = draw(jax_haste.lstm).x
TOLERANCE = 2e-6


@pytest.fixture(autouse=True)
def true_float32():
    with jax.default_matmul_precision("highest"):
        yield


def randomised(tree, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda v: rng.uniform(-0.5, 0.5, v.shape).astype("float32"), tree)


def ours(cell, **options):
    """Random parameters, and the layer's y for any parameters."""
    layer = LAYERS[cell](4, **options)
    return randomised(jax.eval_shape(layer.init, KEY, X)["params"], 1), lambda params: layer.apply(
        {"params": params}, X
    )


@COMMON
@pytest.mark.parametrize("bias", [True, False])
def test_torch(cell, bias):
    torch = pytest.importorskip("torch")
    name = cell.name.upper().removeprefix("SIMPLE_")
    theirs = getattr(torch.nn, name)(5, 4, 2, bias=bias, batch_first=True, bidirectional=True)
    params, run = ours(cell, num_layers=2, bidirectional=True, use_bias=bias)
    checkpoint = {"module.head.weight": torch.ones(3), "step": 7} | {
        f"module.rnn.{k}": v for k, v in theirs.named_parameters()
    }
    for prefix in ("module.rnn.", "module.rnn"):
        assert_close(
            run(convert.from_torch(cell, checkpoint, prefix)),
            theirs(torch.tensor(X))[0].detach().numpy(),
            TOLERANCE,
        )
    theirs.load_state_dict(
        {name: torch.from_numpy(v) for name, v in convert.to_torch(cell, params).items()}
    )
    assert_close(run(params), theirs(torch.tensor(X))[0].detach().numpy(), TOLERANCE)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_torch_cells_keep_their_dtype(dtype):
    torch = pytest.importorskip("torch")
    state = torch.nn.GRUCell(5, 4, dtype=getattr(torch, dtype)).state_dict()
    params = convert.from_torch(jax_haste.gru, state)
    assert {value.dtype.name for value in params.values()} == {dtype}
    back = convert.to_torch(jax_haste.gru, params, as_cell=True)
    assert_same(
        {k: v.astype(float) for k, v in back.items()},
        {k: v.double().numpy() for k, v in state.items()},
    )


@COMMON
def test_flax(cell):
    theirs = nn.RNN(
        {"lstm": nn.LSTMCell, "gru": nn.GRUCell, "simple_rnn": nn.SimpleCell}[cell.name](4)
    )
    variables, (params, run) = randomised(jax.eval_shape(theirs.init, KEY, X)), ours(cell)
    assert_close(
        run(convert.from_flax(cell, variables["params"]["cell"])),
        theirs.apply(variables, X),
        TOLERANCE,
    )
    exported = {"params": {"cell": convert.to_flax(cell, params)}}
    assert jax.tree.structure(exported) == jax.tree.structure(variables)
    assert_close(run(params), theirs.apply(exported, X), TOLERANCE)


def test_whole_flax_model():
    class Model(nn.Module):
        fused: bool

        @nn.compact
        def __call__(self, x):
            rnn = flax_layers.LSTM(4) if self.fused else nn.RNN(nn.OptimizedLSTMCell(4))
            return nn.Dense(2)(rnn(nn.Dense(3)(x)))

    variables = randomised(jax.eval_shape(Model(False).init, KEY, X))
    assert_close(
        Model(True).apply(convert.from_flax(jax_haste.lstm, variables), X),
        Model(False).apply(variables, X),
        TOLERANCE,
    )


@COMMON
@pytest.mark.parametrize("bidirectional", [False, True])
def test_keras(cell, bidirectional):
    keras = pytest.importorskip("keras")
    theirs = getattr(keras.layers, LAYERS[cell].__name__)(4, return_sequences=True)
    theirs = keras.layers.Bidirectional(theirs) if bidirectional else theirs
    theirs.build(X.shape)
    theirs.set_weights(randomised(theirs.get_weights()))
    params, run = ours(cell, bidirectional=bidirectional)
    assert_close(
        run(convert.from_keras(cell, theirs.get_weights(), theirs.get_config())),
        theirs(X),
        TOLERANCE,
    )
    weights, config = convert.to_keras(cell, params)
    rebuilt = type(theirs).from_config(config)
    rebuilt.build(X.shape)
    rebuilt.set_weights(weights)
    assert_close(run(params), rebuilt(X), TOLERANCE)


def run_onnx(cell, W, R, B, attributes):
    helper, runtime = pytest.importorskip("onnx").helper, pytest.importorskip("onnxruntime")
    feeds = {"X": X.swapaxes(0, 1).copy(), "W": W, "R": R, "B": B}
    node = helper.make_node(
        cell.name.upper().removeprefix("SIMPLE_"), list(feeds), ["Y"], **attributes
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, 1, None) for name in names] for names in (feeds, "Y")
    )
    model = helper.make_model(
        helper.make_graph([node], "rnn", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 14)],
        ir_version=8,
    )
    (y,) = runtime.InferenceSession(model.SerializeToString()).run(None, feeds)
    return y.transpose(2, 0, 1, 3).reshape(*X.shape[:2], -1), {
        a.name: helper.get_attribute_value(a) for a in node.attribute
    }


@COMMON
def test_onnx(cell):
    params, run = ours(cell, bidirectional=True)
    *operands, attributes = convert.to_onnx(cell, params)
    assert_close(run(params), run_onnx(cell, *operands, attributes)[0], TOLERANCE)
    operands = randomised(operands)
    y, attributes = run_onnx(cell, *operands, attributes)
    assert_close(run(convert.from_onnx(cell, *operands, attributes)), y, TOLERANCE)


@COMMON
def test_stacks_make_round_trips(cell):
    params, run = ours(cell, num_layers=2, bidirectional=True)
    assert_same(convert.from_keras(cell, *convert.to_keras(cell, params)), params)
    assert_same(convert.from_onnx(cell, *convert.to_onnx(cell, params)), params)
    assert_close(
        run(convert.from_flax(cell, convert.to_flax(cell, params))), run(params), TOLERANCE
    )


@pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.name != "simple_rnn"], ids=str)
def test_haste(cell):
    params = draw(cell).params
    assert_same(
        convert.from_haste(
            cell, {f"rnn.{k}": v for k, v in convert.to_haste(cell, params).items()}, "rnn"
        ),
        params,
    )
    joined = convert.to_haste(cell, params, joined=True)
    assert_same(convert.from_haste(cell, {f"scope/{k}:0": v for k, v in joined.items()}), params)
    if is_lstm(cell):
        assert_same(joined["kernel"], np.vstack([params["kernel"], params["recurrent_kernel"]]))
    if cell.name == "layer_norm_indrnn":
        assert joined["gamma"].shape == (2, 10)


def refusals():
    lstm, gru = jax_haste.lstm, jax_haste.gru
    state, (weights, config) = (
        convert.to_torch(lstm, draw(lstm).params),
        convert.to_keras(gru, draw(gru).params),
    )
    *node, attributes = convert.to_onnx(lstm, draw(lstm).params)
    return {
        "proj_size": (convert.from_torch, lstm, {**state, "weight_hr_l0": X[0]}),
        "lack the key 'bias_hh_l0'": (
            convert.from_torch,
            lstm,
            {k: v for k, v in state.items() if k != "bias_hh_l0"},
        ),
        "rnn.weight_ih_l0.*prefix": (
            convert.from_torch,
            lstm,
            {f"rnn.{k}": v for k, v in state.items()},
        ),
        r"'weight_ih_l0' has shape \(40, 5\)": (convert.from_torch, gru, state),
        "PyTorch has no indrnn": (convert.from_torch, jax_haste.indrnn, state),
        "hard_sigmoid": (
            convert.from_keras,
            gru,
            weights,
            {**config, "recurrent_activation": "hard_sigmoid"},
        ),
        "reset_after=False": (convert.from_keras, gru, weights, {**config, "reset_after": False}),
        "linear_before_reset": (
            convert.from_onnx,
            gru,
            *convert.to_onnx(gru, draw(gru).params)[:3],
            {},
        ),
        "peepholes": (convert.from_onnx, lstm, *node, attributes, np.ones((1, 30))),
        "clip=3": (convert.from_onnx, lstm, *node, {**attributes, "clip": 3}),
        "Flax gru cell": (convert.from_flax, gru, convert.to_flax(lstm, draw(lstm).params)),
        "not those of lstm": (convert.from_haste, lstm, draw(jax_haste.layer_norm_lstm).params),
    }


def test_refusals_name_their_cause():
    for message, (function, *arguments) in refusals().items():
        with pytest.raises(ValueError, match=message):
            function(*arguments)


def test_orbax(tmp_path):
    checkpoint = pytest.importorskip("orbax.checkpoint")
    params = jax.tree.map(
        jnp.asarray, ours(jax_haste.layer_norm_lstm, num_layers=2, bidirectional=True)[0]
    )
    with checkpoint.StandardCheckpointer() as saver:
        saver.save(tmp_path / "params", params)
        saver.wait_until_finished()
        assert_same(saver.restore(tmp_path / "params", params), params)
