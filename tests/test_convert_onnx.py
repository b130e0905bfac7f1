"""Weights to and from ONNX Runtime, and ONNX's own tests of its recurrent operators."""

import importlib

import jax
import numpy as np
import pytest
from convert_support import (  # noqa: F401
    COMMON,
    TOLERANCE,
    X,
    assert_gives,
    class_name,
    ours,
    randomised,
    true_float32,
)
from support import LAYERS, assert_close

import jax_haste
from jax_haste import convert

helper, runtime = pytest.importorskip("onnx").helper, pytest.importorskip("onnxruntime")
lstm, rnn = jax_haste.lstm, jax_haste.simple_rnn


def attributes_of(node):
    return {a.name: helper.get_attribute_value(a) for a in node.attribute}


def run_onnx(cell, W, R, B, attributes, x=X):
    """The node's batch-major y, and its attributes as a file would give them."""
    feeds = {"X": x.swapaxes(0, 1).copy(), "W": W, "R": R} | ({} if B is None else {"B": B})
    node = helper.make_node(class_name(cell), list(feeds), ["Y"], **attributes)
    inputs, outputs = (
        [helper.make_tensor_value_info(name, 1, None) for name in names] for names in (feeds, "Y")
    )
    model = helper.make_model(
        helper.make_graph([node], "rnn", inputs, outputs),
        opset_imports=[helper.make_opsetid("", 14)],
        ir_version=8,
    )
    (y,) = runtime.InferenceSession(model.SerializeToString()).run(None, feeds)
    return y.transpose(2, 0, 1, 3).reshape(*x.shape[:2], -1), attributes_of(node)


def run_stack(cell, *columns):
    y = X
    for node in zip(*columns, strict=True):
        y = run_onnx(cell, *node, y)[0]
    return y


def nodes(cell, *settings):
    """Lists of random W, R and B, and of the attributes, for nodes that run one above another."""
    rows, inputs = [], X.shape[-1]
    for seed, each in enumerate(settings):
        each = (
            {"hidden_size": 4} | ({"linear_before_reset": 1} if cell.name == "gru" else {}) | each
        )
        count, hidden = 1 + (each.get("direction") == "bidirectional"), each["hidden_size"]
        size = len(cell.cell.gates) * hidden
        shapes = [(count, size, inputs), (count, size, hidden), (count, 2 * size)]
        rows.append([*randomised([np.empty(shape) for shape in shapes], seed), each])
        inputs = count * hidden
    return [list(column) for column in zip(*rows, strict=True)]


@COMMON
def test_onnx(cell):
    params, run = ours(cell, bidirectional=True)
    *operands, attributes = convert.to_onnx(cell, params)
    assert_close(run(params), run_onnx(cell, *operands, attributes)[0], TOLERANCE)
    operands = randomised(operands)
    y, attributes = run_onnx(cell, *operands, attributes)
    assert_close(run(convert.from_onnx(cell, *operands, attributes)), y, TOLERANCE)


@COMMON
@pytest.mark.parametrize("layers", [1, 2])
def test_reversed_nodes(cell, layers):
    stack = nodes(cell, *[{"direction": "reverse"}] * layers)
    with pytest.raises(ValueError, match=r"reverse=True.*keep_order=True"):
        convert.from_onnx(cell, *stack)
    params, y = convert.from_onnx(cell, *stack, reverse=True), run_stack(cell, *stack)
    assert_gives(y, cell, params, num_layers=layers, reverse=True, keep_order=True)
    exported = convert.to_onnx(cell, params, reverse=True)
    if layers == 1:
        assert_close(cell(params, X, reverse=True)[1], y, TOLERANCE)
        exported = [[each] for each in exported]
    assert_close(run_stack(cell, *exported), y, TOLERANCE)


def test_a_bidirectional_layer_is_not_exported_reversed():
    for export in (convert.to_onnx, convert.to_keras):
        with pytest.raises(ValueError, match="reverse=True needs a one-way layer"):
            export(lstm, ours(lstm, bidirectional=True)[0], reverse=True)


@pytest.mark.parametrize(
    ("direction", "activations"),
    [("forward", ["Relu"]), ("forward", ["Relu", "Tanh"]), ("bidirectional", ["Relu", "Relu"])],
)
def test_relu_must_be_named(direction, activations):
    *operands, settings = (c[0] for c in nodes(rnn, {"direction": direction}))
    y, attributes = run_onnx(rnn, *operands, settings | {"activations": activations})
    with pytest.raises(ValueError, match="activation='relu'"):
        convert.from_onnx(rnn, *operands, attributes)
    params = convert.from_onnx(rnn, *operands, attributes, activation="relu")
    assert_gives(y, rnn, params, activation="relu", bidirectional=direction == "bidirectional")


@COMMON
def test_the_defaults_of_the_schema(cell):
    schema = pytest.importorskip("onnx.defs").get_schema(class_name(cell))
    defaults = {
        name: helper.get_attribute_value(attribute.default_value)
        for name, attribute in schema.attributes.items()
    }
    *operands, settings = (column[0] for column in nodes(cell, {}))
    params = convert.from_onnx(cell, *operands, defaults | settings)
    assert_gives(run_onnx(cell, *operands, settings)[0], cell, params)


@COMMON
def test_stacks_without_biases(cell):
    W, R, B, attributes = nodes(cell, {}, {})
    params = convert.from_onnx(cell, W, R, None, attributes)
    y = run_stack(cell, W, R, [None, None], attributes)
    assert_gives(y, cell, params, num_layers=2, use_bias=False)
    some = W, R, [None, B[1]], attributes
    assert_gives(run_stack(cell, *some), cell, convert.from_onnx(cell, *some), num_layers=2)


def test_the_peepholes_of_a_stack():
    stack, zeros = nodes(lstm, {}, {}), np.zeros((1, 12), "float32")
    params = convert.from_onnx(lstm, *stack, P=[None, zeros])
    assert_gives(run_stack(lstm, *stack), lstm, params, num_layers=2)
    with pytest.raises(ValueError, match="peepholes"):
        convert.from_onnx(lstm, *stack, P=[None, zeros + 1])
    with pytest.raises(ValueError, match=r"one entry per layer.*'P': 1"):
        convert.from_onnx(lstm, *stack, P=[zeros])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ([{}, {"direction": "reverse"}], "directions"),
        ([{"direction": "bidirectional"}, {}], "directions"),
        ([{}, {"activations": ["Relu"]}], "activations"),
        ([{"direction": "bidirectional", "activations": ["Tanh", "Relu"]}], "activations"),
        ([{}, {"hidden_size": 3}], r"widths \[4, 3\]"),
    ],
)
def test_stacks_that_no_layer_can_run(settings, cause):
    with pytest.raises(ValueError, match=f"can run this stack.*{cause}"):
        convert.from_onnx(rnn, *nodes(rnn, *settings))


CELLS = {class_name(cell): cell for cell in (lstm, jax_haste.gru, rnn)}
OPERANDS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")


def node_cases():
    """Importing a module registers its cases. collect_testcases would build every operator's."""
    package = importlib.import_module("onnx.backend.test.case.node")
    for operator in CELLS:
        importlib.import_module(f"{package.__name__}.{operator.lower()}")
    cases = [case for case in package._NodeTestCases if len(case.model.graph.node) == 1]
    cases = [case for case in cases if case.model.graph.node[0].op_type in CELLS]
    assert {case.model.graph.node[0].op_type for case in cases} == set(CELLS)
    return cases


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_onnx_node_case(case):
    (node,), ((inputs, expected),) = case.model.graph.node, case.data_sets
    cell, attributes = CELLS[node.op_type], attributes_of(node)
    roles = [role for role, name in zip(OPERANDS, node.input, strict=False) if name]
    given = dict(zip(roles, inputs, strict=True))
    arguments = (cell, given["W"], given["R"], given.get("B"), attributes, given.get("P"))
    resets_first = cell is jax_haste.gru and not attributes.get("linear_before_reset")
    if resets_first or "P" in given:
        with pytest.raises(ValueError, match="linear_before_reset=0" if resets_first else "peep"):
            convert.from_onnx(*arguments)
        return

    direction, time_major = attributes.get("direction"), not attributes.get("layout")
    reverse, count = direction == b"reverse", 1 + (direction == b"bidirectional")
    layer = LAYERS[cell](
        attributes["hidden_size"],
        bidirectional=count == 2,
        use_bias="B" in given,
        time_major=time_major,
        reverse=reverse,
        keep_order=True,
        return_carry=True,
    )
    variables = {"params": convert.from_onnx(*arguments, reverse=reverse)}
    carry, y = layer.apply(variables, given["X"], seq_lengths=given.get("sequence_lens"))
    y = y.reshape(*y.shape[:2], count, -1)
    states = [state.reshape(count, *state.shape[-2:]) for state in jax.tree.leaves(carry)[::-1]]
    results = (
        [y.swapaxes(1, 2), *states] if time_major else [y, *(s.swapaxes(0, 1) for s in states)]
    )
    results = [result for result, name in zip(results, node.output, strict=False) if name]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, case.rtol, case.atol, strict=True)
