"""Decides how a scan runs: which of its stages become kernels."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh

from jax_haste._compiler import cpu, cuda
from jax_haste._compiler.graph import Mark, Step, Unfusable, Value, step_of
from jax_haste._compiler.launch import launch
from jax_haste._compiler.program import Program
from jax_haste._compiler.search import program_of
from jax_haste._compiler.stages import Stage, stages_of
from jax_haste._compiler.timeline import Timeline, needs_loop, run_stages, scan_stage

_BACK_ENDS = {"cpu": cpu, "cuda": cuda}


class Plan(NamedTuple):
    step: Step
    stages: list[Stage]
    programs: dict[Value, Program]  # by the first carry of their stages

    def kernels(self, platform: str, mark: Mark) -> list[str]:
        """Describes what would run each program. Raises Unfusable if one cannot run."""
        if platform not in _BACK_ENDS and mark.implementation == "native":
            raise Unfusable("there are kernels only for CPUs and NVIDIA GPUs")
        if platform not in _BACK_ENDS or mark.implementation == "xla":
            return [f"{program.summary}: xla (lax.scan)" for program in self.programs.values()]
        return [
            f"{program.summary}: native ({platform}), {_BACK_ENDS[platform].check(program, mark)}"
            for program in self.programs.values()
        ]

    def run(
        self, platform: str, mark: Mark, mesh: AbstractMesh | None, *operands: Array
    ) -> list[Array]:
        """`mesh` is None on one device."""
        self.kernels(platform, mark)

        def run_stage(stage: Stage, timeline: Timeline, initial: list[Array]) -> Any:
            program = self.programs.get(stage.carries[0].value)
            if program and platform in _BACK_ENDS and mark.implementation != "xla":
                run = _BACK_ENDS[platform].run_program
                kernel = functools.partial(run, mark, timeline.length, timeline.reverse)
                return launch(kernel, program, mesh, stage, timeline, initial)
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
