"""The "native" implementation: XLA does the large matmuls, and one custom call does each pass."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero, custom_vjp_primal_tree_values

from jax_haste._cells.definitions import State
from jax_haste._cells.layer import Inputs, Operands, Outputs, Settings, operands, resize_gates
from jax_haste._runtime.buffers import Axes, Buffers, Pass, axes_of, state_names, width_of
from jax_haste._runtime.matmul import matmul, product, weights_gradient
from jax_haste._runtime.primitive import run_pass

_RESIDUALS = ("saved", "previous", "scales")


def _run(call: Pass, inputs: Inputs, weights: Operands, buffers: Buffers) -> Buffers:
    """Runs a pass over buffers that are laid out like x, which has at least one batch axis."""
    rank, time = inputs.x.ndim - 2, call.settings.time_axis(inputs.x.ndim)
    reverse = None if inputs.reverse is None else jnp.full(1, inputs.reverse, jnp.uint8)
    vectors = jnp.concatenate(weights.vectors)
    if call.settings.cell.plain_bias and "bias" in inputs.params:
        # Back in the dtype that it came in, so that XLA drops both conversions and their launch.
        vectors = vectors.astype(inputs.params["bias"].dtype)
    common = {
        "recurrent": weights.recurrent,
        "vectors": vectors,
        "reverse": reverse,
        "control": inputs.control,
    }

    def arranged(name: str, value: Array) -> Array:
        if axes_of(name) is Axes.GROUP:
            return jnp.expand_dims(value, range(rank))
        return jnp.moveaxis(value, time, rank) if axes_of(name) is Axes.STEP else value

    given = {name: arranged(name, v) for name, v in (buffers | common).items() if v is not None}
    return {
        name: jnp.moveaxis(value, rank, time) if axes_of(name) is Axes.STEP else value
        for name, value in run_pass(call, given).items()
    }


def _named(settings: Settings, stem: str, state: State | None) -> Buffers:
    """Widens a state or its cotangent. Buffers that would be all zeros are left out."""
    return {
        name: resize_gates(value, settings.hidden, width_of(settings))
        for name, value in zip(state_names(settings, stem), state or (), strict=False)
        if not isinstance(value, SymbolicZero)
    }


def _state(settings: Settings, stem: str, results: Buffers) -> State:
    names = state_names(settings, stem)
    return tuple(results[name][..., : settings.hidden] for name in names if name in results)


def _forward(settings: Settings, inputs: Inputs, saves: bool) -> tuple[Outputs, Buffers]:
    weights = operands(settings, inputs.params, inputs.x, width_of(settings), product)
    buffers = {"projected": weights.projected, **_named(settings, "carry_in", inputs.state)}
    results = _run(Pass(settings, False, saves), inputs, weights, buffers)
    y = results["output"][..., : settings.hidden]
    outputs = Outputs(
        _state(settings, "carry_out", results), y, _state(settings, "history", results)
    )
    return outputs, {name: results[name] for name in _RESIDUALS if name in results}


# The rule covers the projection too, so that xW is not kept for the backward pass.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def fused_layer(settings: Settings, inputs: Inputs) -> Outputs:
    return _forward(settings, inputs, saves=False)[0]


def _forward_rule(settings: Settings, primals: Any) -> tuple[Outputs, Any]:
    inputs = custom_vjp_primal_tree_values(primals)
    outputs, residuals = _forward(settings, inputs, saves=True)
    return outputs, (inputs, residuals)


def _backward_rule(settings: Settings, kept: tuple[Inputs, Buffers], cotangents: Any) -> Any:
    (inputs, residuals), width = kept, width_of(settings)
    weights, pullback = jax.vjp(
        lambda params, x: operands(settings, params, x, width, matmul), inputs.params, inputs.x
    )
    previous = residuals["previous"]
    unused_y = isinstance(cotangents.y, SymbolicZero)
    dy = (
        jnp.zeros_like(previous) if unused_y else resize_gates(cotangents.y, settings.hidden, width)
    )
    buffers = {
        **residuals,
        "output": dy,
        **_named(settings, "carry_in", cotangents.state),
        **_named(settings, "history", cotangents.history),
        "forward_projected": weights.projected,
        **_named(settings, "forward_carry", inputs.state),
    }
    results = _run(Pass(settings, True, False), inputs, weights, buffers)

    of_recurrent = None
    if weights.recurrent is not None:
        of_product = results.get("product_gradient", results["projected"])
        # On a GPU, XLA would merge this matmul with W's, and transpose all their operands.
        of_product = jax.lax.platform_dependent(
            of_product, cpu=lambda same: same, default=jax.lax.optimization_barrier
        )
        of_recurrent = weights_gradient(
            previous, weights.recurrent, of_product, precision=settings.precision
        )
    per_sequence = results["vector_gradients"]
    of_vectors = jnp.split(per_sequence.sum(range(per_sequence.ndim - 1)), len(weights.vectors))
    of_params, of_x = pullback(Operands(results["projected"], of_recurrent, of_vectors))
    of_state = inputs.state and _state(settings, "carry_out", results)
    return (Inputs(of_params, of_x, of_state, None, None),)


fused_layer.defvjp(_forward_rule, _backward_rule, symbolic_zeros=True)
