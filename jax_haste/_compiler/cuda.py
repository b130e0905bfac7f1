"""Runs a step program on the CUDA kernels, through XLA's FFI."""

import hashlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jax_haste import _native
from jax_haste._compiler.cuda_source import Turn, is_late, turn_of
from jax_haste._compiler.graph import Mark, Unfusable
from jax_haste._compiler.program import Operands, Planes, Program
from jax_haste._runtime import backend, nvrtc


def register(program: Program, turn: Turn, turns: int) -> tuple[str, _native.Problem]:
    """Returns the name under which the handler knows the step, and its problem."""
    kind = (_native.DType[program.dtype.name], program.exact, program.hidden, turn.planes)
    name = hashlib.sha256(f"{kind}\n{turn.source}".encode()).hexdigest()
    _native.register_cuda_step(name, turn.source, *kind)
    return name, _native.cuda_step_problem(
        name, program.groups, program.sequences // program.groups, turns
    )


def _device() -> int:
    if obstacle := backend.obstacle("cuda"):
        raise Unfusable(obstacle)
    if not (gpus := backend.local_gpus()):
        raise Unfusable("it is being compiled for a GPU that this process lacks")
    return gpus[0].local_hardware_id


def check(program: Program, mark: Mark) -> str:
    """Says what would run the program. Raises Unfusable if nothing can, or if a scan is faster."""
    turn, device = turn_of(program), _device()
    try:
        _, problem = register(program, turn, 1)
        family = _native.cuda_family(problem, device, mark.limits)
    except ValueError as error:
        raise Unfusable(str(error)) from None
    if family == "plain" and mark.implementation is None:
        raise Unfusable("its product cannot use tensor cores, and a scan is then faster")
    return _native.explain_cuda(problem, device, mark.limits)


class _Buffers:
    """Joins arrays into the kernels' buffers, [groups, steps, batch, planes, W], and back."""

    def __init__(self, program: Program):
        self.program, self.groups = program, program.groups
        self.batch = program.sequences // program.groups
        self.width = -(-program.hidden // _native.WIDTH_MULTIPLE) * _native.WIDTH_MULTIPLE

    def join(self, arrays: Sequence[tuple[Planes, Array]], steps: int, count: int) -> Array:
        """Pads them with zeros to `count` planes."""
        hidden = self.program.hidden
        parts = [jnp.zeros((steps, self.program.sequences, 0, hidden), self.program.real)]
        for planes, array in arrays:
            buffer = self.program.to_buffer(planes, array)
            buffer = buffer.reshape(*buffer.shape[:2], planes.nodes.size, -1)
            parts.append(jnp.broadcast_to(buffer, (*parts[0].shape[:2], planes.nodes.size, hidden)))
        joined = jnp.concatenate(parts, axis=2)
        joined = jnp.pad(
            joined, [(0, 0), (0, 0), (0, count - joined.shape[2]), (0, self.width - hidden)]
        )
        return joined.reshape(steps, self.groups, self.batch, count, self.width).swapaxes(0, 1)

    def split(self, buffer: Array, layouts: Sequence[Planes]) -> list[Array]:
        """Returns what `Program.from_buffer` takes."""
        buffer, first, parts = buffer.swapaxes(0, 1), 0, []
        for planes in layouts:
            units = self.program.hidden if planes.per_unit else 1
            parts.append(buffer[..., first : first + planes.nodes.size, :units])
            first += planes.nodes.size
        return parts


def run_program(
    mark: Mark, steps: int, reverse: bool, program: Program, operands: Operands
) -> list[Array]:
    """lib/cuda/device/common/generated.cuh describes the buffers."""
    turn, buffers = turn_of(program), _Buffers(program)
    name, problem = register(program, turn, steps + 1)
    nvrtc.start_compiling(problem, _device(), mark.limits)

    def arrays(indices: list[int]) -> list[tuple[Planes, Array]]:
        return [(program.inputs[i][1], operands.inputs[i]) for i in indices]

    # A pass that sends several planes is a backward one to the kernels, which transpose R for it
    # and take its steps in the opposite order.
    backward = turn.planes["sent"] > 1
    recurrent = program.padded(operands.recurrent, buffers.width).astype(program.dtype)
    inputs = buffers.join(arrays(turn.inputs), steps, turn.planes["inputs"]).astype(program.dtype)
    inputs = jnp.pad(inputs, [(0, 0), (1, 0) if reverse else (0, 1), (0, 0), (0, 0), (0, 0)])
    states = [*zip(program.states, operands.initial, strict=True), *arrays(turn.held)]
    carry = buffers.join(states, 1, turn.planes["states"])
    types = [
        jax.ShapeDtypeStruct(carry.shape, carry.dtype),
        jax.ShapeDtypeStruct(
            (*inputs.shape[:3], turn.planes["outputs"], buffers.width), program.dtype
        ),
        jax.ShapeDtypeStruct((_native.cuda_workspace_bytes(problem),), np.uint8),
    ]
    carry, outputs, _ = jax.ffi.ffi_call(backend.GENERATED_TARGET, types)(
        recurrent.mT if backward else recurrent,
        buffers.join(arrays(turn.vectors), 1, turn.planes["vectors"])[:, :, 0],
        jnp.full(buffers.groups, reverse != backward),
        inputs,
        carry,
        name=name,
        groups=np.int64(buffers.groups),
        batch=np.int64(buffers.batch),
        steps=np.int64(steps + 1),
        limits=mark.limits,
        mps=_native.uses_mps(),  # see _runtime/lowering.py
    )
    written = [
        part[1:] if is_late(planes) != reverse else part[:-1]
        for planes, part in zip(
            program.outputs, buffers.split(outputs, program.outputs), strict=True
        )
    ]
    final = buffers.split(carry, program.states)
    return list(map(program.from_buffer, program.states + program.outputs, final + written))
