"""Lowers a pass to the custom call. lib/xla/decode.h describes its layouts and attributes."""

import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_haste import _native
from jax_haste._runtime import backend, nvrtc
from jax_haste._runtime.buffers import FORWARD_INPUTS, Axes, Pass, axes_of
from jax_haste._runtime.late import inline
from jax_haste._runtime.portable import run_portable
from jax_haste._runtime.sharding import device_count

_WORKSPACE_BYTES = {"cpu": _native.cpu_workspace_bytes, "cuda": _native.cuda_workspace_bytes}
_SYMBOLIC_BATCH = 1 << 12  # a batch this large needs as much workspace as any
_warned: set[str] = set()


class Batch:
    """The batch axes of a pass, and which of them have weights of their own."""

    def __init__(self, avals: dict[str, Any]):
        self.like = avals["saved" if "saved" in avals else "projected"]
        *self.shape, self.steps, _ = self.like.shape
        self.rank = len(self.shape)
        self.own = [i for i in range(self.rank) if avals["vectors"].shape[i] != 1]
        self.shared = [i for i in range(self.rank) if i not in self.own]

    def problem(self, call: Pass) -> _native.Problem:
        groups, batch = (math.prod(self.shape[i] for i in axes) for axes in (self.own, self.shared))
        batch = batch if isinstance(batch, int) else _SYMBOLIC_BATCH
        steps = self.steps if isinstance(self.steps, int) else 1
        return backend.problem(call.settings, self.like.dtype, call.backward, groups, batch, steps)

    def layout(self, name: str, ndim: int, time_major: bool) -> list[int]:
        """From minor to major."""
        order, rest = [*self.own, *self.shared], list(range(self.rank, ndim))
        if axes_of(name) is Axes.GROUP:
            order = [*self.shared, *self.own]
        elif axes_of(name) is Axes.STEP and time_major and name != "workspace":
            order.insert(-1, rest.pop(0))
        return (order + rest)[::-1]


def _partitioning(
    batch: Batch, operands: dict[str, Any], results: dict[str, Any]
) -> dict[str, Any]:
    """Tells both of XLA's partitioners that the batch axes, and no others, may be split."""
    sizes: list[int] = list(batch.shape)
    whole = []

    def factor(name: str, axis: int, size: int) -> str:
        index = axis
        copies = name == "workspace" or (axes_of(name) is Axes.GROUP and axis in batch.shared)
        if axis >= batch.rank or copies:
            index = len(sizes)
            sizes.append(size)
            if axis >= batch.rank:
                whole.append(index)
        return label(index)

    def label(index: int) -> str:
        return chr(ord("i") + index) if index < 18 else f"z_{index - 17}"

    def side(avals: dict[str, Any]) -> str:
        return ", ".join(
            "[" + ", ".join(factor(name, *axis) for axis in enumerate(aval.shape)) + "]"
            for name, aval in avals.items()
        )

    mapping = f"({side(operands)})->({side(results)})"
    factors = ", ".join(f"{label(index)}={size}" for index, size in enumerate(sizes))
    rule = f"{mapping} {{{factors}}} need_replication={{{', '.join(map(label, whole))}}}, custom"
    return {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(batch.rank)}),
        "sdy.sharding_rule": ir.Attribute.parse(f"#sdy.op_sharding_rule<{rule}>"),
    }


def _in_memory_order(value: Any, layout: list[int], is_result: bool) -> Any:
    """Permutes the elements as a layout would, or back, and keeps the shape."""
    order, tensor = layout[::-1], value.type
    permuted = ir.RankedTensorType.get([tensor.shape[i] for i in order], tensor.element_type)
    if is_result:
        inverse = mlir.dense_int_array(np.argsort(order).tolist())
        return stablehlo.transpose(stablehlo.reshape(permuted, value), inverse)
    return stablehlo.reshape(tensor, stablehlo.transpose(value, mlir.dense_int_array(order)))


def _start_compiling(call: Pass, batch: Batch, operands: dict[str, Any], devices: int) -> None:
    """Compiles the kernel that the handler will ask for, while XLA compiles the program.

    How XLA will partition the call is not known yet. This assumes that it splits the first batch
    axis that it can. If it does not, the handler compiles another kernel before the first run.
    """
    settings, shape, gpus = call.settings, list(batch.shape), backend.local_gpus()
    if not gpus or 0 in shape:
        return
    if axes := [i for i, size in enumerate(shape) if size % devices == 0]:
        shape[axes[0]] //= devices
    groups, count = (math.prod(shape[i] for i in axes) for axes in (batch.own, batch.shared))
    buffers, dtype = {*operands, *call.results()}, batch.like.dtype
    problem = backend.problem(
        settings,
        dtype,
        call.backward,
        groups,
        count,
        batch.steps,
        per_sequence=count != shape[-1] or batch.rank - 1 in batch.own,
        relu=settings.activation == "relu",
        narrow_vectors=operands["vectors"].dtype == dtype,
        saves=call.saves,
        history=("history_h" in buffers, "history_c" in buffers),
        zoneout=settings.blends,
        control_width=operands["control"].shape[-1] if "control" in operands else 0,
    )
    nvrtc.start_compiling(problem, gpus[0].local_hardware_id, settings.limits)


def _custom_call(platform: str, ctx: Any, values: dict[str, Any], call: Pass) -> Sequence[Any]:
    settings = call.settings
    operands = {n: a for n, a in zip(values, ctx.avals_in, strict=True) if n not in FORWARD_INPUTS}
    batch = Batch(operands)
    static = all(isinstance(size, int) for size in batch.like.shape)
    devices = device_count(ctx) if static else 1
    if platform == "cuda" and static:
        _start_compiling(call, batch, operands, devices)
    # The partitioner splits every operand's batch axes, so each shard needs a copy of shared
    # weights and of the workspace. It never holds more than its own.
    copies = [min(size, devices) if devices > 1 else 1 for size in batch.shape]
    for name, aval in operands.items():
        if devices > 1 and axes_of(name) is Axes.GROUP:
            shape = [copies[i] if i in batch.shared else size for i, size in enumerate(aval.shape)]
            operands[name] = jax.core.ShapedArray(tuple(shape), aval.dtype)
            tensor = ir.RankedTensorType.get(shape, values[name].type.element_type)
            axes = mlir.dense_int_array(range(aval.ndim))
            values[name] = stablehlo.broadcast_in_dim(tensor, values[name], axes)
    workspace = (*copies, _WORKSPACE_BYTES[platform](batch.problem(call)))
    results = dict(zip(call.results(), ctx.avals_out, strict=True))
    results["workspace"] = jax.core.ShapedArray(workspace, np.dtype("uint8"))

    layouts = {
        name: batch.layout(name, aval.ndim, settings.time_major)
        for name, aval in (operands | results).items()
    }
    # XLA's CPU compiler meets a layout with copies, but cancels transposes. Only a whole array can
    # be permuted in place of one.
    permutes = platform == "cpu" and static and devices == 1
    if permutes:
        values = {name: _in_memory_order(values[name], layouts[name], False) for name in operands}
    rule = jax.ffi.ffi_lowering(
        backend.TARGET,
        operand_layouts=None if permutes else [layouts[name] for name in operands],
        result_layouts=None if permutes else [layouts[name] for name in results],
        extra_attributes=_partitioning(batch, operands, results) if devices > 1 else {},
    )
    outputs: Any = rule(
        ctx.replace(avals_in=list(operands.values()), avals_out=list(results.values())),
        *(values[name] for name in operands),
        cell=settings.cell.native,
        buffers=" ".join([*operands, *results]),
        backward=call.backward,
        exact=settings.exact,
        relu=settings.activation == "relu",
        time_major=settings.time_major,
        hidden=np.int64(settings.hidden),
        groups=np.int64(sum(1 << axis for axis in batch.own)),
        zoneout=np.float64(settings.blends[0]),
        cell_zoneout=np.float64(settings.blends[1]),
        limits=settings.limits,
        # MPS keeps the call out of CUDA graphs, so JAX's compilation cache must tell it apart.
        mps=platform == "cuda" and _native.uses_mps(),
    )
    return [
        _in_memory_order(value, layouts[name], True) if permutes else value
        for name, value in zip(call.results(), outputs[:-1], strict=True)
    ]


def lower(platform: str, ctx: Any, *values: Any, call: Pass, names: tuple[str, ...]) -> Any:
    obstacle = backend.obstacle(platform)
    if obstacle is None:
        return _custom_call(platform, ctx, dict(zip(names, values, strict=True)), call)
    if call.settings.implementation == "native":
        raise RuntimeError(f'implementation="native" cannot run here: {obstacle}')
    if platform == "cuda" and obstacle not in _warned:
        _warned.add(obstacle)
        warnings.warn(f"jax_haste uses its slower XLA implementation: {obstacle}", stacklevel=1)
    return inline(functools.partial(run_portable, call=call, names=names), ctx, values)
