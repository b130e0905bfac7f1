"""Registers the custom call, and knows where it can run."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax

from jax_haste import _native
from jax_haste._cells.layer import Settings
from jax_haste._runtime import nvrtc

TARGET = "jax_haste_recurrence"

jax.ffi.register_ffi_target(TARGET, _native.cpu_handler, platform="cpu")
jax.ffi.register_ffi_target(TARGET, _native.cuda_handlers, platform="CUDA")
jax.ffi.register_ffi_target_as_batch_partitionable(TARGET)

# The steps that `fuse` generates have a call of their own, which XLA may not partition.
GENERATED_TARGET = "jax_haste_generated"
jax.ffi.register_ffi_target(GENERATED_TARGET, _native.generated_cpu_handler, platform="cpu")
jax.ffi.register_ffi_target(GENERATED_TARGET, _native.cuda_handlers, platform="CUDA")

LIMITS = contextvars.ContextVar("limits", default="")


@contextlib.contextmanager
def restricted(limits: str) -> Iterator[None]:
    """For tests: layers that are traced inside use this instruction set, or these GPU limits."""
    token = LIMITS.set(limits)
    try:
        yield
    finally:
        LIMITS.reset(token)


def platform_of(device: Any) -> str:
    """The name that lowering rules use, which tells NVIDIA's GPUs from others."""
    is_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    return "cuda" if is_cuda else device.platform


def local_gpus() -> list[Any]:
    return [device for device in jax.local_devices() if platform_of(device) == "cuda"]


@functools.cache
def obstacle(platform: str) -> str | None:
    """Why the kernels cannot run on a platform, if they cannot."""
    if platform == "cpu":
        return None
    if platform != "cuda":
        return "there are kernels only for CPUs and NVIDIA GPUs"
    for device in local_gpus():  # With no GPU here, the program is meant for elsewhere.
        try:
            nvrtc.version()
            _native.check_cuda(device.local_hardware_id)
        except RuntimeError as error:
            return f"on the {device.device_kind}, {error}"
    return None


def problem(
    settings: Settings,
    dtype: Any,
    backward: bool,
    groups: int,
    batch: int,
    steps: int,
    per_sequence: bool = False,
    **options: Any,
) -> _native.Problem:
    """Raises ValueError if a size is beyond the kernels' limits."""
    kind = (settings.cell.native, _native.DType[dtype.name], backward, settings.exact)
    return _native.Problem(*kind, groups, batch, steps, settings.hidden, per_sequence, **options)
