"""Finds a stage's program.

Which axis of a carry holds the units is not written anywhere. So this tries each possibility. Any
under which every operation keeps sequences apart, and mixes units only by the product or a sum,
gives the same results as the scan.
"""

import itertools
import math
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np

from jax_haste import _checks
from jax_haste._compiler.graph import Op, Unfusable
from jax_haste._compiler.planes import DTYPES, MAX_PLANES, Builder
from jax_haste._compiler.program import PLAIN, UNITS, Program
from jax_haste._compiler.stages import Stage


def _guesses(shape: tuple[int, ...]) -> Iterator[tuple[int, list[int]]]:
    """H and the axes that a carry of this shape may have, from the likeliest on."""
    others = [i for i, size in enumerate(shape) if 1 < size <= MAX_PLANES]
    for stacked, parts, units in itertools.product(
        [None, *others], range(1, 7), range(len(shape))[::-1]
    ):
        if units != stacked and shape[units] % parts == 0 and shape[units] > parts:
            numbers = itertools.count()
            yield (
                shape[units] // parts,
                [
                    UNITS if i == units else PLAIN if size == 1 or i == stacked else next(numbers)
                    for i, size in enumerate(shape)
                ],
            )


def _axes_like(
    shape: tuple[int, ...], model: tuple[int, ...], axes: list[int], hidden: int
) -> list[int]:
    """The axes of another carry, given those of the largest."""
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


def _build(
    stage: Stage, model: tuple[int, ...], hidden: int, axes: list[int], progress: list[Op]
) -> Program:
    batch = tuple(size for axis, size in zip(axes, model, strict=True) if axis >= 0)
    builder = Builder(hidden, batch)
    for index, (value, _) in enumerate(stage.carries):
        if value.aval.dtype.name not in DTYPES:
            raise Unfusable(f"a carry of {value.aval.dtype} is part of its recurrence")
        own = _axes_like(value.shape, model, axes, hidden)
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
    model = max((carry.value.shape for carry in stage.carries), key=math.prod)
    fault, furthest = Unfusable("its carry is a single number"), -1
    for hidden, axes in _guesses(model):
        progress: list[Op] = []
        try:
            return _build(stage, model, hidden, axes, progress)
        except Unfusable as error:
            if len(progress) > furthest:
                fault, furthest = error, len(progress)
    raise fault
