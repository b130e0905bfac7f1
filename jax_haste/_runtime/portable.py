"""Each pass in plain JAX, over the same buffers as the custom call.

This is what the primitive lowers to where there are no kernels, and where its derivatives come
from. The backward pass runs the forward scan again, so nothing is saved for it.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jax_haste._cells.layer import Operands, resize_gates
from jax_haste._cells.parameters import real_of
from jax_haste._cells.scan import recur, zero_state
from jax_haste._runtime.buffers import Buffers, Pass, state_names, width_of


def _forward(call: Pass, buffers: Buffers, nudge: Array | None = None) -> Buffers:
    settings = replace(call.settings, time_major=False)
    hidden, width = settings.hidden, width_of(settings)

    def cut(name: str) -> Array:
        return resize_gates(buffers[name], width, hidden)

    projected = cut("projected")
    weights = Operands(
        projected,
        cut("recurrent")[..., :hidden, :] if "recurrent" in buffers else None,
        jnp.split(cut("vectors"), settings.cell.info.vectors, axis=-1),
    )
    state = tuple(map(cut, state_names(settings, "carry_in")))
    reverse = buffers["reverse"][..., 0] != 0 if "reverse" in buffers else None
    nudge = None if nudge is None else resize_gates(nudge, width, hidden)
    outputs, previous = recur(settings, weights, state, buffers.get("control"), reverse, nudge)
    results = {"output": outputs.y, "previous": previous}
    results |= zip(state_names(settings, "carry_out"), outputs.state, strict=True)
    results |= zip(state_names(settings, "history"), outputs.history, strict=False)
    return {name: resize_gates(value, hidden, width) for name, value in results.items()}


def _initial(call: Pass, buffers: Buffers, stem: str, projected: Array) -> Buffers:
    """The initial state as `carry_in` buffers, with zeros where there is none."""
    padded = replace(call.settings, time_major=False, hidden=width_of(call.settings))
    given, wanted = state_names(padded, stem), state_names(padded, "carry_in")
    zeros = zero_state(padded, projected)
    return {b: buffers.get(a, zero) for a, b, zero in zip(given, wanted, zeros, strict=True)}


def _backward(call: Pass, buffers: Buffers) -> Buffers:
    projected = buffers["forward_projected"]
    state = _initial(call, buffers, "forward_carry", projected)
    per_sequence = buffers["vectors"] + jnp.zeros_like(state["carry_in_h"][..., :1])
    varied = {"projected": projected, "vectors": per_sequence, **state}
    outputs, pullback = jax.vjp(
        lambda varied, nudge: _forward(call, buffers | varied, nudge),
        varied,
        jnp.zeros_like(projected),
    )
    given = {name.replace("_in", "_out"): buffers[name] for name in buffers if name != "previous"}
    gradients, of_product = pullback(
        {name: given.get(name, jnp.zeros_like(value)) for name, value in outputs.items()}
    )
    results = {name.replace("_in", "_out"): value for name, value in gradients.items()}
    return results | {"vector_gradients": gradients["vectors"], "product_gradient": of_product}


def run_portable(*values: Array, call: Pass, names: tuple[str, ...]) -> list[Any]:
    buffers = dict(zip(names, values, strict=True))
    buffers["vectors"] = buffers["vectors"].astype(real_of(buffers["vectors"].dtype))
    if call.backward:
        results = _backward(call, buffers)
        return [results[name] for name in call.results()]
    results = _forward(call, buffers | _initial(call, buffers, "carry_in", buffers["projected"]))
    like = results["output"][..., :1]
    return [
        results[name]
        if name in results
        else jnp.repeat(jnp.zeros_like(like, real_of(like.dtype) if real else None), features, -1)
        for name, (features, real) in call.results().items()
    ]
