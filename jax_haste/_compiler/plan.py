"""Decides how a scan runs: which of its stages become kernels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jax_haste._compiler import cpu
from jax_haste._compiler.graph import Step, Unfusable, Value, step_of
from jax_haste._compiler.planes import program_of
from jax_haste._compiler.program import Program
from jax_haste._compiler.stages import Stage, stages_of
from jax_haste._compiler.timeline import Timeline, needs_loop, run_stages, scan_stage


class Plan(NamedTuple):
    step: Step
    stages: list[Stage]
    programs: dict[Value, Program]  # by the first carry of their stages

    def run(self, native: bool, *operands: Array) -> list[Array]:
        def run_stage(stage: Stage, timeline: Timeline, initial: list[Array]) -> Any:
            program = self.programs.get(stage.carries[0].value)
            if native and program:
                return cpu.run_program(program, stage, timeline, initial)
            return scan_stage(stage, timeline, initial)

        return run_stages(self.step, self.stages, run_stage, *operands)


def _is_bookkeeping(stage: Stage) -> bool:
    """Counters and keys are cheap to run ahead, in a scan of their own."""
    avals = [carry.value.aval for carry in stage.carries]
    return all(aval.size == 1 or not jnp.issubdtype(aval.dtype, jnp.inexact) for aval in avals)


def plan_of(operands: Sequence[Any], results: Sequence[Any], params: Mapping[str, Any]) -> Plan:
    """Takes what `step_of` does. Raises Unfusable if the loop should stay as it is."""
    step = step_of(operands, results, params)
    stages, programs = stages_of(step), {}
    for stage in filter(needs_loop, stages):
        try:
            programs[stage.carries[0].value] = program_of(stage)
        except Unfusable:
            if not _is_bookkeeping(stage):
                raise
    return Plan(step, stages, programs)


def check_platform(platform: str) -> None:
    """Raises Unfusable unless generated kernels can run there."""
    if platform != "cpu":
        raise Unfusable(f"kernels are generated only for CPUs, and this is for {platform}")
    cpu.check_compiler()
