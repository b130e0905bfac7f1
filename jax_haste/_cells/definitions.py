"""Each cell's parameters and its maths in JAX. lib/cells has the same maths in C++."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import sigmoid

from jax_haste import _native
from jax_haste._cells import parameters as declared
from jax_haste._cells.parameters import Parameter, Params

type State = tuple[Array, ...]  # h first

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"tanh": jnp.tanh, "relu": jax.nn.relu}


class StepInputs(NamedTuple):
    p: Array  # xW, [..., gates * H]
    q: Array  # hR, likewise; zeros for a cell without R
    w: Sequence[Array]  # the cell's vectors, [..., H]
    state: State
    activation: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Cell:
    name: str
    native: str  # its name in lib/cells/registry.h
    gates: str  # one letter each
    parameters: tuple[Parameter, ...]
    vectors: Callable[[Params], list[Array]]  # in the order that the C++ cell takes them
    advance: Callable[[StepInputs], State]
    input_gain: Callable[[Params], Array] | None = None  # of LayerNorm on xW
    has_activation: bool = False
    plain_bias: bool = False  # the vectors are the bias as it is

    @property
    def info(self) -> _native.CellInfo:
        return _native.find_cell(self.native)


def layer_norm(values: Array) -> Array:
    centred = values - values.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(variance + _native.NORM_EPSILON)


def _gates(values: Array, count: int) -> list[Array]:
    return jnp.split(values, count, axis=-1)


def _lstm_step(step: StepInputs, squash: Callable[[Array], Array] = jnp.tanh) -> State:
    sums = _gates(step.p + step.q, 4)
    i, g, f, o = (gate + bias for gate, bias in zip(sums, step.w[:4], strict=True))
    c = sigmoid(f) * step.state[1] + sigmoid(i) * jnp.tanh(g)
    return sigmoid(o) * squash(c), c


def _normed_c_lstm_step(step: StepInputs) -> State:
    return _lstm_step(step, lambda c: jnp.tanh(step.w[4] * layer_norm(c) + step.w[5]))


def _gru_vectors(params: Params) -> list[Array]:
    outer, inner = _gates(params["bias"], 3), _gates(params["recurrent_bias"], 3)
    return [outer[0] + inner[0], outer[1] + inner[1], outer[2], inner[2]]


def _gru_step(step: StepInputs) -> State:
    p, q, w = _gates(step.p, 3), _gates(step.q, 3), step.w
    z, r = sigmoid(p[0] + w[0] + q[0]), sigmoid(p[1] + w[1] + q[1])
    return (z * step.state[0] + (1 - z) * jnp.tanh(p[2] + w[2] + r * (q[2] + w[3])),)


def _simple_step(step: StepInputs) -> State:
    return (step.activation(step.p + step.w[0] + step.q),)


def _independent_step(step: StepInputs) -> State:
    return _simple_step(step._replace(q=step.w[1] * step.state[0]))


def _layer_normed(plain: Cell, gamma: Parameter) -> Cell:
    """The cell that sees gamma[0] * LN(xW) and gamma[1] * LN(hR) in place of the products."""
    name, count = f"layer_norm_{plain.name}", len(plain.gates)

    def advance(step: StepInputs) -> State:
        gain = jnp.concatenate(step.w[-count:], axis=-1)
        return plain.advance(step._replace(q=gain * layer_norm(step.q)))

    parameters = (declared.NORMED_BIAS if p is declared.BIAS else p for p in plain.parameters)
    return Cell(
        name,
        name,
        plain.gates,
        (*parameters, gamma),
        lambda params: [*plain.vectors(params), *_gates(params["gamma"][1], count)],
        advance,
        input_gain=lambda params: params["gamma"][0],
    )


_DENSE = (declared.KERNEL, declared.RECURRENT_KERNEL, declared.BIAS)

LSTM = Cell(
    "lstm",
    "lstm",
    "igfo",
    _DENSE,
    lambda params: _gates(params["bias"], 4),
    _lstm_step,
    plain_bias=True,
)
GRU = Cell("gru", "gru", "zrn", (*_DENSE, declared.RECURRENT_BIAS), _gru_vectors, _gru_step)
SIMPLE_RNN = Cell(
    "simple_rnn",
    "simple_rnn",
    "h",
    _DENSE,
    lambda params: [params["bias"]],
    _simple_step,
    has_activation=True,
    plain_bias=True,
)
INDRNN = Cell(
    "indrnn",
    "indrnn",
    "h",
    (declared.KERNEL, declared.RECURRENT_SCALE, declared.BIAS),
    lambda params: [params["bias"], params["recurrent_scale"]],
    _independent_step,
    has_activation=True,
)
LAYER_NORM_LSTM = _layer_normed(
    replace(
        LSTM,
        parameters=(*_DENSE, declared.GAMMA_H, declared.BETA_H),
        vectors=lambda params: [*LSTM.vectors(params), params["gamma_h"], params["beta_h"]],
        advance=_normed_c_lstm_step,
    ),
    declared.DAMPED_GAMMA_PAIR,
)
LAYER_NORM_GRU = _layer_normed(GRU, declared.GAMMA_PAIR)
LAYER_NORM_INDRNN = replace(
    INDRNN,
    name="layer_norm_indrnn",
    parameters=(*INDRNN.parameters, declared.GAMMA),
    input_gain=lambda params: params["gamma"],
)
