"""Runs a step's stages one after another, and all the rest of it for all steps at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from jax_haste._compiler.graph import Op, Step, Unfusable, Value, ancestors
from jax_haste._compiler.stages import ADDITIONS, Stage

# Beyond this many bytes of values that are laid out over time, a loop runs in chunks of steps.
TEMPORARY_BYTES = 1 << 30

# A sum over time can go before these: they are linear in all their operands together.
_LINEAR = (
    *ADDITIONS,
    *("sub", "neg", "reduce_sum", "transpose", "reshape", "squeeze", "broadcast_in_dim"),
    *("concatenate", "split", "slice", "pad", "rev", "psum_invariant"),
)

# Takes a stage through all steps, from its initial carries. Returns its final carries and outputs.
type RunStage = Callable[[Stage, Timeline, list[Array]], tuple[list[Array], list[Array]]]


class Timeline:
    """The arrays of a step's values. Those of timed values have a leading axis of steps."""

    def __init__(self, arrays: dict[Value, Array], length: int, reverse: bool):
        self.arrays, self.length, self.reverse = arrays, length, reverse
        self._sums: dict[Op, list[Array]] = {}

    def __getitem__(self, value: Value) -> Array:
        for op in ancestors([value], self.arrays):
            axes = [0 if each.timed else None for each in op.inputs]
            operands = [self[each] for each in op.inputs]
            if 0 not in axes:
                results = op(*operands)
            elif op.outputs[0].timed:
                results = jax.vmap(op, tuple(axes))(*operands)
            else:  # It marks its operand as steady.
                results = [operands[0][0]]
            self.arrays.update(zip(op.outputs, results, strict=True))
        return self.arrays[value] if value.known is None else value.known

    def at_every_step(self, value: Value) -> Array:
        return self[value] if value.timed else lax.broadcast(self[value], (self.length,))

    def summed(self, value: Value) -> Array:
        """The sum over all steps. It avoids laying out the terms, such as a weight's gradients."""
        op = value.op
        if op is not None and value.timed and value not in self.arrays:
            if op not in self._sums:
                self._sums[op] = self._summed_results(op)
            if self._sums[op]:
                return self._sums[op][op.outputs.index(value)]
        return self.at_every_step(value).sum(0, value.aval.dtype)

    def _summed_results(self, op: Op) -> list[Array]:
        """Empty if the sum must come after the operation."""
        if not all(jnp.issubdtype(v.aval.dtype, jnp.floating) for v in op.inputs + op.outputs):
            return []
        if op.name in _LINEAR:
            return op(*map(self.summed, op.inputs))
        if op.name == "convert_element_type" and op.inputs[0].aval.dtype != jnp.float16:
            return op(self.summed(op.inputs[0]))  # float16 is left out, as its sum could overflow
        if op.name in ("mul", "dot_general") and not all(v.timed for v in op.inputs):
            return op(*(self.summed(v) if v.timed else self[v] for v in op.inputs))
        if op.name != "dot_general":
            return []
        return [_summed_product(op, *(self[value] for value in op.inputs))]


def _summed_product(dot: Op, left: Array, right: Array) -> Array:
    """One matmul that also contracts the steps. The smaller operand goes first, because a CPU
    transposes the first in memory."""
    contracted, batch = jax.tree.map(lambda axis: axis + 1, dot.params["dimension_numbers"])
    contracted = tuple((0, *side) for side in contracted)
    options = {name: dot.params[name] for name in ("precision", "preferred_element_type")}
    sharding = dot.params["out_sharding"]  # of the result, whose axes must then stay in order
    if left.size <= right.size or sharding is not None:
        return lax.dot_general(left, right, (contracted, batch), **options, out_sharding=sharding)
    if type(options["precision"]) is tuple:
        options["precision"] = options["precision"][::-1]
    swapped = lax.dot_general(right, left, (contracted[::-1], batch[::-1]), **options)
    free = range(len(batch[1]), right.ndim - len(contracted[1]))
    return jnp.moveaxis(swapped, free, range(-len(free), 0))


def scan_stage(
    stage: Stage, timeline: Timeline, initial: list[Array]
) -> tuple[list[Array], list[Array]]:
    """Runs a stage as a scan of its own."""
    timed = [value for value in stage.inputs if value.timed]
    fixed = {value: timeline[value] for value in stage.inputs if not value.timed}

    def step(carries: list[Array], xs: list[Array]) -> tuple[list[Array], list[Array]]:
        given = zip([*(c.value for c in stage.carries), *timed], [*carries, *xs], strict=True)
        now = fixed | dict(given)
        for op in stage.ops:
            now.update(zip(op.outputs, op(*(now[value] for value in op.inputs)), strict=True))
        return [now[carry.next] for carry in stage.carries], [now[v] for v in stage.outputs]

    xs = [timeline[value] for value in timed]
    return lax.scan(step, initial, xs, timeline.length, timeline.reverse)


def _delay(stage: Stage, timeline: Timeline, initial: list[Array]) -> tuple[list[Any], list[Any]]:
    handed, first = timeline.at_every_step(stage.carries[0].next), initial[0][None]
    if timeline.reverse:
        final, received = handed[0], jnp.concatenate([handed[1:], first])
    else:
        final, received = handed[-1], jnp.concatenate([first, handed[:-1]])
    return [final], [received] * len(stage.outputs)


def _sum(stage: Stage, timeline: Timeline, initial: list[Array]) -> tuple[list[Any], list[Any]]:
    own = set(stage.values)
    terms = [timeline.summed(v) for op in stage.ops for v in op.inputs if v not in own]
    return [functools.reduce(lax.add, terms, initial[0])], []


def needs_loop(stage: Stage) -> bool:
    return not (stage.is_delay or stage.is_sum)


def _run_chunk(
    step: Step,
    stages: Sequence[Stage],
    run_stage: RunStage,
    length: int,
    constants: Sequence[Array],
    initial: Sequence[Array],
    xs: Sequence[Array],
) -> tuple[list[Array], list[Array]]:
    carries = dict(zip((carry.value for carry in step.carries), initial, strict=True))
    arrays = dict(zip([*step.constants, *step.xs], [*constants, *xs], strict=True))
    arrays |= {value: array for value, array in carries.items() if not value.timed}
    timeline = Timeline(arrays, length, step.reverse)
    for stage in stages:
        run = run_stage if needs_loop(stage) else _delay if stage.is_delay else _sum
        own = [carry.value for carry in stage.carries]
        final, outputs = run(stage, timeline, [carries[value] for value in own])
        carries.update(zip(own, final, strict=True))
        arrays.update(zip(stage.outputs, outputs, strict=True))
    return list(carries.values()), list(map(timeline.at_every_step, step.ys))


def _peak_bytes(jaxpr: Any) -> int:
    """Of temporaries, if XLA fused nothing."""
    live = {var for var in jaxpr.outvars if not isinstance(var, core.Literal)}
    given, peak = {*jaxpr.invars, *live}, 0
    for eqn in reversed(jaxpr.eqns):
        live |= {var for var in eqn.invars if not isinstance(var, core.Literal)}
        peak = max(peak, sum(var.aval.size * var.aval.dtype.itemsize for var in live - given))
        live -= set(eqn.outvars)
    return peak


def run_stages(
    step: Step, stages: Sequence[Stage], run_stage: RunStage, *operands: Array
) -> list[Array]:
    """Takes the operands of the scan, and returns its results."""
    first, end = len(step.constants), len(step.constants) + len(step.carries)
    constants, carries, xs = operands[:first], list(operands[first:end]), operands[end:]
    run = functools.partial(_run_chunk, step, stages, run_stage)
    try:
        whole = jax.make_jaxpr(functools.partial(run, step.length))(constants, carries, xs)
    except NotImplementedError as error:
        raise Unfusable(f"part of its step cannot run for all steps at once: {error}") from error
    peak = _peak_bytes(whole.jaxpr)
    if peak <= TEMPORARY_BYTES:
        return core.jaxpr_as_fun(whole)(*operands)

    size = max(step.length * TEMPORARY_BYTES // peak, 1)
    count, rest = divmod(step.length, size)
    # The steps that do not fill a chunk are taken last.
    cut = rest if step.reverse else count * size
    order = -1 if step.reverse else 1
    chunks, others = [[x[:cut] for x in xs], [x[cut:] for x in xs]][::order]
    chunks = [x.reshape(count, size, *x.shape[1:]) for x in chunks]
    advance = functools.partial(run, size, constants)
    carries, ys = lax.scan(advance, carries, chunks, count, step.reverse)
    ys = [y.reshape(count * size, *y.shape[2:]) for y in ys]
    if rest:
        carries, last = run(rest, constants, carries, others)
        ys = [jnp.concatenate(pair[::order]) for pair in zip(ys, last, strict=True)]
    return [*carries, *ys]
