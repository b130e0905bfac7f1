"""`python -m jax_haste`: prints versions and devices, and checks the kernels against XLA."""

import os
import platform
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import jax_haste
from jax_haste import _native
from jax_haste._runtime import backend, nvrtc

TOLERANCE = 0.01  # a few times what TF32 may differ by


def difference(cell: jax_haste.RecurrentFunction, params: Any, x: jax.Array) -> float:
    """Between the implementations' outputs and gradients, relative to their size."""

    def results(implementation: str) -> jax.Array:
        y, pullback = jax.vjp(lambda p: cell(p, x, implementation=implementation)[1], params)
        return ravel_pytree((y, pullback(jnp.cos(y))))[0]

    native, plain = jax.jit(lambda: (results("native"), results("xla")))()
    return float(jnp.linalg.norm(native - plain) / jnp.linalg.norm(plain))


def found_or_why_not(find: Callable[[], str]) -> str:
    try:
        return find()
    except RuntimeError as error:
        return f"none ({error})"


def driver() -> str:
    major, minor = divmod(_native.driver_version(), 1000)
    return f"for CUDA {major}.{minor // 10}" + ", with MPS" * _native.uses_mps()


def cache() -> str:
    folder, entries, size = _native.cache_info()
    if not folder:
        return "none, as neither JAX_HASTE_CACHE_DIR nor HOME is set"
    path = Path(folder).absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK)
    usage = f"{entries} kernels in {size / 2**20:.1f} of {_native.CACHE_BYTES >> 20} MiB"
    return f"{folder} ({usage})" + ", which cannot be written" * (not writable)


def main() -> int:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "jaxlib", "flax"))
    device = jax.local_devices()[0]
    print(f"jax-haste {jax_haste.__version__}, {versions}, Python {platform.python_version()}")
    print(f"device: {device.device_kind} ({jax.local_device_count()} local)")
    print(f"CUDA driver: {found_or_why_not(driver)}")
    print(f"NVRTC: {found_or_why_not(nvrtc.version)}")
    print(f"kernel cache: {cache()}")
    print(f"CPU instruction sets: {' '.join(_native.instruction_sets())}")
    if obstacle := backend.obstacle(backend.platform_of(device)):
        print(f"self-check FAILED, as the kernels cannot run on this device: {obstacle}")
        return 1
    x, passed = jax.random.normal(jax.random.key(0), (3, 6, 10)), True
    for cell in jax_haste.CELLS:
        found = difference(cell, cell.init(jax.random.key(1), 10, 40), x)
        passed &= found < TOLERANCE
        print(f"{cell.name}: differs from XLA by {found:.1e}")
    print("self-check passed" if passed else "self-check FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
