"""`python -m jax_haste`: prints versions and devices, and checks the kernels against XLA."""

import platform
import sys
from importlib.metadata import version
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import jax_haste
from jax_haste import _backend, _native

TOLERANCE = 0.01  # a few times what TF32 may differ by


def difference(cell: jax_haste.RecurrentFunction, params: Any, x: jax.Array) -> float:
    """Between the implementations' outputs and gradients, relative to their size."""

    def results(implementation: str) -> jax.Array:
        y, pullback = jax.vjp(lambda p: cell(p, x, implementation=implementation)[1], params)
        return ravel_pytree((y, pullback(jnp.cos(y))))[0]

    native, plain = jax.jit(lambda: (results("native"), results("xla")))()
    return float(jnp.linalg.norm(native - plain) / jnp.linalg.norm(plain))


def main() -> int:
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", "jaxlib", "flax"))
    device = jax.local_devices()[0]
    print(f"jax-haste {jax_haste.__version__}, {versions}, Python {platform.python_version()}")
    print(f"device: {device.device_kind} ({jax.local_device_count()} local)")
    print(f"CUDA architectures: {_native.CUDA_ARCHITECTURES or 'none'}")
    print(f"CPU instruction sets: {' '.join(_native.instruction_sets())}")
    if obstacle := _backend.obstacle(_backend.platform_of(device)):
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
