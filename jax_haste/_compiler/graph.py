"""The step of a scan as one flat graph of operations.

A loop is compiled after all differentiation, when a call with a custom derivative is only a call.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jax.extend import core, source_info_util

from jax_haste._compiler.jaxprs import opened

# The parameter in which each kind of call has its body.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
_IDENTITIES = ("stop_gradient", "name", "copy", "optimization_barrier")
_CHEAP = ("add", "add_any", "sub", "mul", "neg", "square", "one_minus_square", "pvary")

# A step gives this name, as `checkpoint_name` would, to those of its xs that never change.
STEADY = "haste_steady"


@dataclass(eq=False)
class Value:
    aval: Any
    op: "Op | None" = None
    timed: bool = False  # whether it may change from step to step
    carries: frozenset[int] = frozenset()  # those that it depends on within one step
    known: Any = None  # the value, if the program itself holds it

    @property
    def shape(self) -> tuple[int, ...]:
        return self.aval.shape


@dataclass(eq=False)
class Op:
    eqn: Any
    inputs: list[Value]
    sources: tuple[Any, ...]  # its own place in the code, and then those of the calls around it
    order: int
    outputs: list[Value] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def params(self) -> Mapping[str, Any]:
        return self.eqn.params

    def __call__(self, *arrays: Any) -> list[Array]:
        primitive = self.eqn.primitive
        with self.eqn.ctx.manager:
            results = primitive.bind(*arrays, **primitive.get_bind_params(self.params))
        return list(results) if primitive.multiple_results else [results]


class Unfusable(Exception):
    """Says why a loop stays a scan, in words that can follow "because"."""

    def __init__(self, reason: str, op: Op | None = None):
        if op is not None:
            # Inside one of JAX's own functions, an operation has no line of the user's.
            place = next(
                filter(None, map(source_info_util.summarize, op.sources)), "an unknown line"
            )
            reason = f"`{op.name}` at {place} {reason}"
        super().__init__(reason)


class Mark(NamedTuple):
    """What `fuse` attaches to a scan, and hands on to its derivatives."""

    implementation: str | None
    place: str  # the file and line of the user's scan
    limits: str  # see `restricted` in _runtime/backend.py


class Carry(NamedTuple):
    value: Value  # what a step receives
    next: Value


class Step(NamedTuple):
    """The operands of a scan are its constants, its carries and its xs, in that order."""

    constants: list[Value]
    carries: list[Carry]
    xs: list[Value]
    ys: list[Value]
    length: int
    reverse: bool


def ancestors(values: Iterable[Value], given: Container[Value] = ()) -> list[Op]:
    """The operations that compute the values from those that are given, in the program's order."""
    found, waiting = set(), list(values)
    while waiting:
        value = waiting.pop()
        if value.op is not None and value.op not in found and value not in given:
            found.add(value.op)
            waiting += value.op.inputs
    return sorted(found, key=lambda op: op.order)


def is_cheap(value: Value, given: Collection[Value]) -> bool:
    """Whether a little arithmetic gives a value from the other given ones, and from numbers."""
    others = {each for each in given if each is not value}
    return value.op is not None and all(
        op.name in _CHEAP
        and all(v in others or v.op or (v.known is not None and not v.shape) for v in op.inputs)
        for op in ancestors([value], others)
    )


def free_axes(ndim: int, *taken: Sequence[int]) -> list[int]:
    """Those of a matmul's operand that are neither contracted nor batch axes."""
    return [axis for axis in range(ndim) if not any(axis in axes for axes in taken)]


def weight_side(op: Op) -> int | None:
    """If `op` multiplies a value of the loop by constant weights, which operand those are."""
    if op.name == "dot_general":
        for side in (0, 1):
            if not op.inputs[side].timed and op.inputs[1 - side].carries:
                return side
    return None


def _times(dot: Op, side: int, operand: Array, weights: Array) -> Array:
    return dot(*((operand, weights) if side else (weights, operand)))[0]


class _Flattener:
    def __init__(self, keeps_rules: bool):
        self._orders, self._keeps_rules = itertools.count(), keeps_rules
        self._joins: dict[tuple[Any, ...], Op] = {}

    def inline(
        self, jaxpr: Any, arguments: Sequence[Value], sources: tuple[Any, ...] = ()
    ) -> list[Value]:
        constants = getattr(jaxpr, "consts", ())
        jaxpr = opened(jaxpr)
        values = dict(zip(jaxpr.invars, arguments, strict=True))
        for var, constant in zip(jaxpr.constvars, constants, strict=True):
            values[var] = Value(var.aval, known=constant)

        def read(atom: Any) -> Value:
            is_literal = isinstance(atom, core.Literal)
            return Value(atom.aval, known=atom.val) if is_literal else values[atom]

        for eqn in jaxpr.eqns:
            inputs = list(map(read, eqn.invars))
            op = Op(eqn, inputs, (eqn.source_info, *sources), next(self._orders))
            values.update(zip(eqn.outvars, self._results(op), strict=True))
        return list(map(read, jaxpr.outvars))

    def _results(self, op: Op) -> list[Value]:
        if op.name == "name" and op.params["name"] == STEADY:
            op.outputs = [Value(op.inputs[0].aval, op)]
            return op.outputs
        if (op.name == "jit" or not self._keeps_rules) and (results := self._simplified(op)):
            return results
        if op.name == "concatenate":  # A backward pass may join the same gradients twice.
            first = self._joins.setdefault((op.params["dimension"], *op.inputs), op)
            if first is not op:
                return first.outputs
        timed = any(value.timed for value in op.inputs)
        carries = frozenset().union(*(value.carries for value in op.inputs))
        op.outputs = [Value(var.aval, op, timed, carries) for var in op.eqn.outvars]
        return op.outputs

    def _simplified(self, op: Op) -> list[Value] | None:
        if op.name in _CALLS:
            return self.inline(op.params[_CALLS[op.name]], op.inputs, op.sources)
        if op.name in _IDENTITIES:
            return op.inputs
        if op.name == "convert_element_type" and not op.inputs[0].shape:
            aval, known = op.eqn.outvars[0].aval, op.inputs[0].known
            if known is not None and op.inputs[0].aval.dtype.kind == aval.dtype.kind == "f":
                return [Value(aval, known=np.asarray(known).astype(aval.dtype))]
        return self._product_of_parts(op) or self._parts_of_product(op)

    def _trace(self, op: Op, function: Callable[..., Any], *values: Value) -> list[Value]:
        with source_info_util.user_context(op.sources[0].traceback):
            jaxpr = jax.make_jaxpr(function)(*(value.aval for value in values))
        return self.inline(jaxpr, values, op.sources)

    def _product_of_parts(self, dot: Op) -> list[Value] | None:
        """Rewrites `concatenate([x, h]) @ W` as a sum of products, so that x's can be hoisted."""
        if (side := weight_side(dot)) is None:
            return None
        joined, contracted = dot.inputs[1 - side].op, dot.params["dimension_numbers"][0]
        if joined is None or joined.name != "concatenate":
            return None
        if (axis := joined.params["dimension"]) not in contracted[1 - side]:
            return None
        # Parts that are alike, such as the gradients of gates, multiply faster as one.
        shared = frozenset.intersection(*(part.carries for part in joined.inputs))
        if shared and len({part.shape for part in joined.inputs}) == 1:
            return None

        def summed(weights: Array, *parts: Array) -> Array:
            sizes = [part.shape[axis] for part in parts]
            blocks = lax.split(weights, sizes, contracted[side][contracted[1 - side].index(axis)])
            return functools.reduce(
                lax.add, map(functools.partial(_times, dot, side), parts, blocks)
            )

        return self._trace(dot, summed, dot.inputs[side], *joined.inputs)

    def _parts_of_product(self, split: Op) -> list[Value] | None:
        """Rewrites `split(g @ W)` as several products. It is the transpose of the rewrite above."""
        dot = split.inputs[0].op if split.name == "split" else None
        if dot is None or (side := weight_side(dot)) is None:
            return None
        contracted, batch = dot.params["dimension_numbers"]
        free = free_axes(dot.inputs[side].aval.ndim, contracted[side], batch[side])
        first = dot.outputs[0].aval.ndim - len(free) if side else len(batch[0])
        if not 0 <= (index := split.params["axis"] - first) < len(free):
            return None

        def products(weights: Array, operand: Array) -> list[Array]:
            blocks = lax.split(weights, split.params["sizes"], free[index])
            return [_times(dot, side, operand, block) for block in blocks]

        return self._trace(dot, products, dot.inputs[side], dot.inputs[1 - side])


def step_of(
    operands: Sequence[Any],
    results: Sequence[Any],
    params: Mapping[str, Any],
    keeps_rules: bool = False,
) -> Step:
    """Takes the avals of a scan's operands and results, and its parameters.

    With `keeps_rules`, whatever may affect a derivative stays an operation of its own.
    """
    body, length = params["jaxpr"], params["length"]
    # Collectives over the devices of a shard_map count as effects, but may be reordered.
    manual = {axis for aval in operands for axis in aval.sharding.mesh.manual_axes}
    if any(getattr(effect, "name", None) not in manual for effect in body.effects):
        raise Unfusable("its step has side effects or collectives")
    sizes = [length, *(size for aval in (*operands, *results) for size in aval.shape)]
    if not all(isinstance(size, int) for size in sizes):
        raise Unfusable("it has symbolic sizes")
    if length < 2 or 0 in sizes:
        raise Unfusable("it has fewer than two steps, or an empty array")

    # Versions of JAX count the operands in different ways, but xs and ys always gain an axis.
    def unscanned(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    count, end = unscanned(results, body.out_avals), unscanned(operands, body.in_avals)
    first, values = end - count, [Value(aval) for aval in body.in_avals]
    for index, value in enumerate(values[first:]):
        # A carry that is passed on as it came, such as frozen weights, is a constant.
        if index >= count or body.jaxpr.outvars[index] is not body.jaxpr.invars[first + index]:
            value.timed, value.carries = True, frozenset([index] if index < count else [])
    outputs = _Flattener(keeps_rules).inline(body, values)
    carries = list(map(Carry, values[first:end], outputs[:count]))
    return Step(values[:first], carries, values[end:], outputs[count:], length, params["reverse"])
