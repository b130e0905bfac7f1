"""Splits a step into stages: the smallest sets of carries that must advance together.

A stage needs only the stages before it, so it can take all its steps before the next one starts.
An operation that belongs to no stage runs once, on all steps at the same time.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
from jax.extend import core

from jax_haste._compiler.graph import Carry, Op, Step, Unfusable, Value, ancestors

# Under vmap, the first two run code that a step would skip, and the third draws other bits.
_SEQUENTIAL = ("cond", "while", "rng_bit_generator", "shard_map")
ADDITIONS = ("add", "add_any")


class Stage(NamedTuple):
    carries: list[Carry]
    ops: list[Op]  # those on a path from the carries to their next values
    outputs: list[Value]  # the values of the stage that the rest of the step reads

    @property
    def values(self) -> list[Value]:
        return [c.value for c in self.carries] + [v for op in self.ops for v in op.outputs]

    @property
    def inputs(self) -> list[Value]:
        own = set(self.values)
        return list(dict.fromkeys(v for op in self.ops for v in op.inputs if v not in own))

    @property
    def is_delay(self) -> bool:
        """Whether this is one carry that only hands a value to the next step."""
        return self.carries[0].next not in self.values

    @property
    def is_sum(self) -> bool:
        """Whether this is one carry that adds up its inputs, and that no step reads."""
        own = set(self.values)
        return (
            len(self.carries) == 1
            and not self.outputs
            and all(
                op.name in ADDITIONS and sum(v in own for v in op.inputs) == 1 for op in self.ops
            )
        )


def _is_sequential(eqn: Any) -> bool:
    def is_other_key(dtype: Any) -> bool:
        return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key) and str(dtype) != "key<fry>"

    inner = (each for jaxpr in core.jaxprs_in_params(eqn.params) for each in jaxpr.eqns)
    return (
        eqn.primitive.name in _SEQUENTIAL
        or any(is_other_key(var.aval.dtype) for var in eqn.invars)
        or any(map(_is_sequential, inner))
    )


def _components(carries: list[Carry]) -> Iterator[list[int]]:
    """The strongly connected sets of changing carries. Each comes after those that it needs."""
    needs = {i: {i} | carry.next.carries for i, carry in enumerate(carries) if carry.value.timed}
    for through in needs:
        for needed in needs.values():
            if through in needed:
                needed |= needs[through]
    for shared in sorted(dict.fromkeys(map(frozenset, needs.values())), key=len):
        yield [i for i in needs if needs[i] == shared]


def stages_of(step: Step) -> list[Stage]:
    results = [*(carry.next for carry in step.carries), *step.ys]
    ops, stages = ancestors(results), []
    uses = Counter([*results, *(value for op in ops for value in op.inputs)])
    for members in _components(step.carries):
        carries = [step.carries[i] for i in members]
        nexts = [carry.next for carry in carries]
        own = [op for op in ancestors(nexts) if not op.outputs[0].carries.isdisjoint(members)]
        inner = Counter([*nexts, *(value for op in own for value in op.inputs)])
        stage = Stage(carries, own, [])
        stages.append(stage._replace(outputs=[v for v in stage.values if uses[v] > inner[v]]))
    staged = {op for stage in stages for op in stage.ops}
    for op in ops:
        if op not in staged and op.outputs[0].timed and _is_sequential(op.eqn):
            raise Unfusable("cannot run for all steps at once", op)
    return stages
