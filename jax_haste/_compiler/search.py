"""Finds a stage's program.

Which axis of a carry holds the units is not written anywhere. So this tries each possibility. Any
under which every operation keeps sequences apart, and mixes units only by the product or a sum,
gives the same results as the scan.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jax_haste import _checks
from jax_haste._compiler.graph import Op, Unfusable
from jax_haste._compiler.planes import DTYPES, MAX_PLANES, Builder
from jax_haste._compiler.program import HEADS, PLAIN, UNITS, Program
from jax_haste._compiler.stages import Stage


class _Guess(NamedTuple):
    hidden: int
    batch: tuple[int, ...]
    axes: list[int]  # of the largest carry


def _guess(
    shape: tuple[int, ...], hidden: int, units: int, stacked: int | None, heads: int
) -> _Guess:
    batch, axes = [heads] * (heads > 1), []
    for i, size in enumerate(shape):
        if i == units:
            axes.append(HEADS if heads > 1 else UNITS)
        elif size == 1 or i == stacked:
            axes.append(PLAIN)
        else:
            axes.append(len(batch))
            batch.append(size)
    return _Guess(hidden, tuple(batch), axes)


def _guesses(stage: Stage, shape: tuple[int, ...]) -> Iterator[_Guess]:
    """What a carry of this shape may hold, from the likeliest on."""
    others = [i for i, size in enumerate(shape) if 1 < size <= MAX_PLANES]
    places = [
        (stacked, parts, units)
        for stacked, parts, units in itertools.product(
            [None, *others], range(1, 7), range(len(shape))[::-1]
        )
        if units != stacked and shape[units] % parts == 0 and shape[units] > parts
    ]
    for stacked, parts, units in places:
        yield _guess(shape, shape[units] // parts, units, stacked, 1)
    # A head's size is among those of the axes that a reshape makes.
    sizes = (size for op in stage.ops if op.name == "reshape" for size in op.outputs[0].shape[::-1])
    for hidden, (stacked, parts, units) in itertools.product(dict.fromkeys(sizes), places):
        heads, rest = divmod(shape[units] // parts, hidden)
        if hidden > 1 and heads > 1 and not rest:
            yield _guess(shape, hidden, units, stacked, heads)


def _axes_like(
    shape: tuple[int, ...], model: tuple[int, ...], axes: list[int], builder: Builder
) -> list[int]:
    """The axes of another carry, given those of the largest."""
    hidden = builder.hidden
    if builder.has_heads:  # Each carry must have all the heads, though perhaps on their own axis.
        if math.prod(shape) != math.prod(model):
            raise Unfusable(f"its carries of shapes {model} and {shape} have different heads")
        return builder.reshaped_axes(axes, builder.counts(axes, model), shape)
    batch = [(axis, size) for axis, size in zip(axes, model, strict=True) if axis >= 0]
    if len(shape) == len(model):
        found = [
            PLAIN if axis == UNITS and size % hidden else axis
            for axis, size in zip(axes, shape, strict=True)
        ]
    else:  # Its batch axes come first, and at most one axis after them.
        found = [axis for axis, _ in batch] + [
            UNITS if shape and shape[-1] % hidden == 0 else PLAIN
        ] * (len(shape) > len(batch))
    if (
        len(found) != len(shape)
        or [pair for pair in zip(found, shape, strict=True) if pair[0] >= 0] != batch
    ):
        raise Unfusable(f"its carries of shapes {model} and {shape} have different batch axes")
    return found


def _dtype_of(stage: Stage) -> np.dtype:
    """One that holds every value of the stage."""
    names = {value.aval.dtype.name for value in stage.values + stage.inputs} - {"bool"}
    return jnp.dtype(
        names.pop() if len(names) == 1 else "float64" if "float64" in names else "float32"
    )


def _is_exact(stage: Stage) -> bool:
    given = [op.params["precision"] for op in stage.ops if op.name == "dot_general"]
    return any(each is not None and _checks.precision(each)[1] for each in given)


def _build(stage: Stage, model: tuple[int, ...], guess: _Guess, progress: list[Op]) -> Program:
    hidden, batch, axes = guess
    builder = Builder(hidden, batch, HEADS in axes, stage.inputs)
    for index, (value, _) in enumerate(stage.carries):
        if value.aval.dtype.name not in DTYPES:
            raise Unfusable(f"a carry of {value.aval.dtype} is part of its recurrence")
        own = _axes_like(value.shape, model, axes, builder)
        builder.planes[value] = builder.leaves("state", index, own, value.shape)
    for op in stage.ops:
        builder.apply(op)
        progress.append(op)
    states, nexts = (
        [builder.planes[value] for value in side] for side in zip(*stage.carries, strict=True)
    )
    if any(old.axes != new.axes for old, new in zip(states, nexts, strict=True)):
        raise Unfusable("its step exchanges the axes of a carry")
    outputs = [builder.planes[value] for value in stage.outputs]
    roots = [node for planes in nexts + outputs for node in planes.nodes.flat]
    inputs = [(value, planes) for (value, _), planes in builder.inputs.items()]
    nodes = list(builder.nodes.values())
    program = Program(
        hidden, batch, _dtype_of(stage), _is_exact(stage), states, nexts, inputs, outputs, nodes
    )
    program = program._replace(nodes=program.needed_for(roots))
    if any(set(product.arguments) != set(program.operands) for product in program.products):
        dot = next(op for op in reversed(stage.ops) if op.name == "dot_general")
        raise Unfusable("and an earlier product have different operands and different uses", dot)
    return program


def program_of(stage: Stage) -> Program:
    """Raises Unfusable with what stopped the guess that came furthest."""
    model = max(
        (carry.value.shape for carry in stage.carries), key=lambda s: (math.prod(s), -len(s))
    )
    fault, furthest = Unfusable("its carry is a single number"), -1
    for guess in _guesses(stage, model):
        progress: list[Op] = []
        try:
            return _build(stage, model, guess, progress)
        except Unfusable as error:
            if len(progress) > furthest:
                fault, furthest = error, len(progress)
    raise fault
