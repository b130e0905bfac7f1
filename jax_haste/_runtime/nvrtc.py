"""Finds the NVRTC that JAX uses, and has it compile kernels in the background."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from jax_haste import _native

# The Python package that holds NVRTC for each major version of CUDA.
_PACKAGES = {13: "nvidia.cu13", 12: "nvidia.cuda_nvrtc"}
_MAJORS = [major for major in _PACKAGES if find_spec(f"jax_cuda{major}_plugin")] or [*_PACKAGES]

_compilers = ThreadPoolExecutor(os.cpu_count(), "jax_haste_nvrtc")


def package_folders(package: str) -> list[Path]:
    """Where a package is installed, if it is."""
    with contextlib.suppress(ModuleNotFoundError):
        if spec := find_spec(package):
            return [Path(folder) for folder in spec.submodule_search_locations or ()]
    return []


def _files() -> list[str]:
    """As JAX does, this prefers NVIDIA's Python packages to the system's CUDA."""
    files = []
    for major in _MAJORS:
        name = f"libnvrtc.so.{major}"
        paths = [folder / "lib" / name for folder in package_folders(_PACKAGES[major])]
        files += [*(str(path) for path in paths if path.exists()), name]
    return files


# An exported program reaches the handler without being lowered here, so this cannot wait for that.
_native.set_nvrtc_files(_files())


def version() -> str:
    """NVRTC's version and file. If there is none, RuntimeError gives the remedy."""
    try:
        major, minor, file = _native.nvrtc_info()
    except RuntimeError as error:
        package = "'nvidia-cuda-nvrtc-cu12>=12.8'" if _MAJORS[0] == 12 else "nvidia-cuda-nvrtc"
        raise RuntimeError(f"{error}. Install it with: pip install {package}") from None
    return f"{major}.{minor} ({file})"


def start_compiling(problem: _native.Problem, device: int, limits: str) -> None:
    """Returns at once. The handler waits for the result, and meets any error again itself."""
    _compilers.submit(_native.compile_cuda, problem, device, limits)
