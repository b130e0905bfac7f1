"""Hands a stage's arrays to a back end, on each device if they are sharded.

The sequences of a program never meet, so any split of its batch over a mesh is right. One that
follows the arrays' own sharding also needs no communication.
"""

import math
import operator
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jax_haste._compiler.program import HEADS, Operands, Planes, Program
from jax_haste._compiler.stages import Stage
from jax_haste._compiler.timeline import Timeline
from jax_haste._runtime.sharding import spec_of, vary_like

# Returns the final states, and then the outputs. Each has a leading axis of steps, or of 1.
type Kernel = Callable[[Program, Operands], list[Array]]


def _mesh_axes(program: Program, stage: Stage, mesh: AbstractMesh) -> list[tuple[str, ...]]:
    """For each batch axis, the axes of the mesh that split it.

    An Explicit axis splits what it does in the carries. What an Auto axis splits is known only to
    XLA, so it takes the first batch axis that it divides.
    """
    wanted: dict[str, Iterable[int]] = {}
    for planes, carry in zip(program.states, stage.carries, strict=True):
        for axis, names in zip(planes.axes, spec_of(carry.value.aval), strict=True):
            wanted |= dict.fromkeys(jax.tree.leaves(names), (axis,))
    # Heads share an axis with the units, and so are never split.
    first = any(HEADS in planes.axes for planes in program.states)
    wanted |= dict.fromkeys(mesh.auto_axes, range(len(program.batch)))
    sizes, chosen = list(program.batch), [tuple[str, ...]()] * len(program.batch)
    for name, axes in wanted.items():
        if axes := [axis for axis in axes if axis >= first and sizes[axis] % mesh.shape[name] == 0]:
            sizes[axes[0]] //= mesh.shape[name]
            chosen[axes[0]] += (name,)
    return chosen


def _on_each_device(kernel: Kernel, stage: Stage, mesh: AbstractMesh) -> Kernel:
    def sharded(program: Program, operands: Operands) -> list[Array]:
        names = _mesh_axes(program, stage, mesh)

        def spec(planes: Planes) -> PartitionSpec:
            return PartitionSpec(None, *(names[a] if a >= 0 else None for a in planes.axes))

        groups = (each if a in program.group_axes else None for a, each in enumerate(names))
        specs = Operands(
            PartitionSpec(*groups) if program.products else PartitionSpec(),
            list(map(spec, program.states)),
            [spec(planes) for _, planes in program.inputs],
        )
        shards = [math.prod(mesh.shape[name] for name in each) for each in names]
        batch = tuple(map(operator.floordiv, program.batch, shards))
        return jax.shard_map(
            lambda operands: kernel(program._replace(batch=batch), operands),
            mesh=jax.sharding.get_abstract_mesh(),
            in_specs=(specs,),
            out_specs=list(map(spec, program.states + program.outputs)),
            axis_names={*mesh.auto_axes, *mesh.explicit_axes},
            check_vma=False,
        )(operands)

    return sharded


def launch(
    kernel: Kernel,
    program: Program,
    mesh: AbstractMesh | None,
    stage: Stage,
    timeline: Timeline,
    initial: list[Array],
) -> tuple[list[Array], list[Array]]:
    """Runs a stage through all steps. `mesh` is None on one device."""
    results = [carry.value for carry in stage.carries] + stage.outputs

    def run(initial: list[Array], inputs: list[Array], weights: list[Array]) -> list[Array]:
        operands = Operands(
            program.recurrent(dict(zip(program.weights, weights, strict=True))),
            list(map(program.shaped, program.states, initial)),
            list(map(program.shaped, (planes for _, planes in program.inputs), inputs)),
        )
        arrays = (kernel if mesh is None else _on_each_device(kernel, stage, mesh))(
            program, operands
        )
        return [
            vary_like(array.astype(value.aval.dtype), value.aval)
            for array, value in zip(arrays, results, strict=True)
        ]

    inputs = [jnp.asarray(timeline[value]) for value, _ in program.inputs]
    weights = [timeline[value] for value in program.weights]
    if mesh is not None and mesh.explicit_axes:
        shardings = [NamedSharding(mesh, PartitionSpec(None, *spec_of(v.aval))) for v in results]
        run = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=shardings)
    arrays = run(initial, inputs, weights)
    return [array[0] for array in arrays[: len(initial)]], arrays[len(initial) :]
