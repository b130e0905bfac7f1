"""What the converters' tests share."""

import jax
import numpy as np
import pytest
from support import KEY, LAYERS, assert_close, draw

import jax_haste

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


def assert_gives(expected, cell, params, **options):
    """The layer with these options turns X into the other library's outputs."""
    assert_close(LAYERS[cell](4, **options).apply({"params": params}, X), expected, TOLERANCE)


def class_name(cell):
    """As in PyTorch and ONNX."""
    return cell.name.upper().removeprefix("SIMPLE_")
