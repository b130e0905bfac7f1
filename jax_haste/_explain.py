"""Says which kernel a layer would run, and why."""

import math
from typing import Any

import jax

from jax_haste import _native
from jax_haste._cells.layer import Settings
from jax_haste._run import reason_to_scan
from jax_haste._runtime import backend


def explain(settings: Settings, x: Any, dtype: Any) -> str:
    placed = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
    device = x.addressable_shards[0].device if placed else jax.local_devices()[0]
    platform, steps = backend.platform_of(device), x.shape[settings.time_axis(len(x.shape))]
    axes = x.shape[1:-1] if settings.time_major else x.shape[:-2]
    batch, per_sequence = math.prod(axes), math.prod(axes[:-1]) != 1
    title = (
        f"{settings.cell.name}, {dtype.name}, T={steps}, N={batch}, H={settings.hidden}, "
        f"on {device.device_kind}"
    )
    if reason := reason_to_scan(settings, x.shape) or backend.obstacle(platform):
        return f"{title}: xla (lax.scan), because {reason}"
    lines = [f"{title}: native ({platform})"]
    for name, backward in (("forward", False), ("backward", True)):
        problem = backend.problem(settings, dtype, backward, 1, batch, steps, per_sequence)
        if platform == "cpu":
            plan = _native.explain_cpu(problem, settings.limits)
        else:
            plan = _native.explain_cuda(problem, device.local_hardware_id, settings.limits)
        lines.append(f"  {name}: {plan}")
    return "\n".join(lines)
