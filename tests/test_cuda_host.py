"""What the CUDA back end makes of drivers, cards and compilers, with a fake driver."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest

pytestmark = pytest.mark.usefixtures("nvrtc")
ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="module")
def with_fake_driver(tmp_path_factory):
    """Runs a program in a process that has the fake driver, and returns what it prints."""
    folder = tmp_path_factory.mktemp("driver")
    includes = [f"-I{path}" for path in (ROOT / "lib", ROOT / "lib/include", jax.ffi.include_dir())]
    source = ROOT / "tests/native/fake_driver.cc"
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", *includes, source, "-o", folder / "libcuda.so.1"],
        check=True,
    )

    def run(program, **variables):
        variables |= {"LD_LIBRARY_PATH": str(folder), "JAX_PLATFORMS": "cpu"}
        imports = "from jax_haste import _native\nfrom jax_haste._runtime import backend\n"
        command = [sys.executable, "-c", imports + program]
        return subprocess.check_output(command, env=os.environ | variables, text=True)

    return run


@pytest.mark.parametrize("mps", [0, 1])
def test_calls_stay_out_of_graphs_under_mps(with_fake_driver, mps):
    program = """
import ctypes
address_in = ctypes.pythonapi.PyCapsule_GetPointer
address_in.argtypes, address_in.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p
handler = address_in(_native.cuda_handlers["execute"], None)
print(ctypes.CDLL("libcuda.so.1").may_be_captured(ctypes.c_void_p(handler)))
"""
    assert int(with_fake_driver(program, FAKE_MPS=str(mps))) == 1 - mps


@pytest.mark.parametrize(("architecture", "image"), [(90, "cubin"), (120, "cubin"), (990, "PTX")])
def test_card_newer_than_the_compiler_gets_ptx(with_fake_driver, architecture, image):
    assert with_fake_driver(
        "_native.check_cuda(0)", FAKE_ARCHITECTURE=str(architecture)
    ).split() == [image]


# Lowers for the fake card twice by default and once as "native", and prints what that says.
LOWER = """
import types, warnings, jax, jax_haste
backend.local_gpus = lambda: [types.SimpleNamespace(local_hardware_id=0, device_kind="fake")]
params = jax_haste.gru.init(jax.random.key(0), 3, 8)
def lower(steps, **options):
    x = jax.numpy.ones((2, steps, 3))
    traced = jax.jit(lambda x: jax_haste.gru(params, x, **options)).trace(x)
    assert backend.TARGET not in traced.lower(lowering_platforms=("cuda",)).as_text()
with warnings.catch_warnings(record=True, action="always") as warned:
    lower(4), lower(5)
for warning in warned:
    print(warning.message)
try:
    lower(4, implementation="native")
except RuntimeError as error:
    print(error)
"""


def test_without_nvrtc_there_is_one_warning_or_an_error(with_fake_driver):
    warning, error = with_fake_driver('_native.set_nvrtc_files(["absent.so"])' + LOWER).splitlines()
    assert "slower XLA implementation" in warning and 'implementation="native"' in error
    for message in (warning, error):
        assert "NVRTC 12.8 or later was not found (absent.so" in message
        assert "pip install" in message


def test_card_that_is_too_old(with_fake_driver):
    messages = with_fake_driver(LOWER, FAKE_ARCHITECTURE="70").splitlines()
    assert len(messages) == 2 and all("compute capability 7.5" in each for each in messages)


def test_self_check_shows_the_driver_nvrtc_and_the_cache(with_fake_driver, nvrtc, tmp_path):
    program = "import jax_haste.__main__ as m; m.jax_haste.CELLS = (); m.main()"
    printed = with_fake_driver(program, JAX_HASTE_CACHE_DIR=str(tmp_path))
    assert "CUDA driver: for CUDA 13.0\n" in printed
    assert "NVRTC: {}.{} ({})\n".format(*nvrtc) in printed
    assert f"kernel cache: {tmp_path} (0 kernels" in printed
