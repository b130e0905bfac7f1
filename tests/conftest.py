import os
import sys

# Before JAX starts: four CPU devices to shard over, a GPU that workers can share, quick compiles.
os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=4 --xla_gpu_autotune_level=0 "
    "--xla_backend_optimization_level=0 "
) + os.environ.get("XLA_FLAGS", "")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("KERAS_BACKEND", "jax")

import jax
import pytest

import jax_haste
from jax_haste import _native


def pytest_addoption(parser):
    parser.addoption("--examples", type=int, default=2, help="random structures per property test")


def pytest_collection_modifyitems(items):
    if jax.default_backend() != "gpu":
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="JAX finds no GPU"))


@pytest.fixture(params=jax_haste.CELLS, ids=lambda cell: cell.name)
def cell(request):
    return request.param


@pytest.fixture(params=["native", "xla"])
def implementation(request):
    return request.param


@pytest.fixture
def nvrtc():
    """Its major version, minor version and file."""
    if sys.platform != "linux":
        pytest.skip("NVIDIA's packages are for Linux")
    return _native.nvrtc_info()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture(autouse=True, scope="module")
def forget_compiled_programs():
    yield
    jax.clear_caches()
