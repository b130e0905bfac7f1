"""The implementations that JAX runs: ours, and Flax's and JAX's own."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import rnn as cudnn_rnn

from benchmarks.suite import LAYERS
from benchmarks.timing import Trial
from jax_haste import convert
from jax_haste._cells.definitions import StepInputs, layer_norm

FLAX_CELLS = {"lstm": nn.OptimizedLSTMCell, "gru": nn.GRUCell}


def as_given(function, params):
    return params


def ours(case, implementation=None):
    layer = LAYERS[case.cell](case.shape.H, time_major=True, implementation=implementation)
    return as_given, lambda params, x: layer.apply({"params": params}, x)


def flax_rnn(case, unroll=1):
    # `apply` traces the initialisers too, and the orthogonal one refuses 16-bit dtypes.
    types = {"dtype": case.dtype, "param_dtype": case.dtype}
    cell = FLAX_CELLS[case.cell](case.shape.H, **types, recurrent_kernel_init=nn.initializers.zeros)
    layer = nn.RNN(cell, time_major=True, unroll=unroll)
    return convert.to_flax, lambda params, x: layer.apply({"params": {"cell": params}}, x)


def hoisted_scan(case, unroll=8):
    """What users write for a cell that Flax lacks: one matmul for xW, and a scan over the rest."""
    cell = case.function.cell

    def layer(params, x):
        projected, vectors = x @ params["kernel"], cell.vectors(params)
        if cell.input_gain:
            projected = cell.input_gain(params) * layer_norm(projected)

        def step(state, p):
            q = state[0] @ params["recurrent_kernel"] if cell.info.dense else 0
            state = cell.advance(StepInputs(p, q, vectors, state, jnp.tanh))
            return state, state[0]

        zeros = (jnp.zeros((case.shape.N, case.shape.H), x.dtype),) * cell.info.states
        return jax.lax.scan(step, zeros, projected, unroll=unroll)[1]

    return as_given, layer


def experimental_rnn(case):
    _, steps, batch, inputs, hidden = case.shape

    def flat(function, params):
        return np.concatenate([v.ravel() for v in convert.to_torch(function, params).values()])

    def layer(weights, x):
        zeros, lengths = jnp.zeros((1, batch, hidden)), jnp.full(batch, steps)
        sizes = (inputs, hidden, 1, 0.0, False)
        return cudnn_rnn.lstm(x, zeros, zeros, weights, lengths, *sizes)[0]

    return flat, layer


BUILDERS = {
    "haste": ours,
    "haste_xla": lambda case: ours(case, "xla"),
    "flax": flax_rnn,
    "flax_unroll8": lambda case: flax_rnn(case, 8),
    "scan_unroll8": hoisted_scan,
    "jax_experimental_rnn": experimental_rnn,
}


def training(layer):
    """y, and the gradients of x and the parameters."""

    def train(params, x, dy):
        y, pullback = jax.vjp(layer, params, x)
        return y, *pullback(dy)[::-1]

    return train


def shapes_of(case, import_params):
    """The parameters' structure, found without drawing them."""
    cell, (_, steps, batch, inputs, hidden) = case.function.cell, case.shape
    params = {
        p.name: np.zeros(p.shape(cell.gates, inputs, hidden), np.float16) for p in cell.parameters
    }
    struct = jax.ShapeDtypeStruct
    params = jax.tree.map(
        lambda v: struct(v.shape, case.dtype), import_params(case.function, params)
    )
    sequences = [struct((steps, batch, size), case.dtype) for size in (inputs, hidden)]
    return params, *jax.eval_shape(case.in_layout, sequences)


def prepare(case):
    """Compiles the case, and returns a function from its data to a Trial."""
    import_params, layer = BUILDERS[case.implementation](case)
    function = (
        training(layer) if case.mode == "train" else lambda params, x, dy: (layer(params, x),)
    )
    compiled = jax.jit(function).lower(*shapes_of(case, import_params)).compile()

    def trial(data):
        arguments = (import_params(case.function, data.params), *case.in_layout([data.x, data.dy]))
        arguments = jax.tree.map(lambda v: jnp.asarray(v).astype(case.dtype), arguments)
        memory = compiled.memory_analysis()
        peak = memory.temp_size_in_bytes + memory.output_size_in_bytes
        return Trial(lambda: compiled(*arguments), jax.block_until_ready, peak)

    return trial
