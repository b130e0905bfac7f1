"""Generated steps on the CUDA kernels. The tests without a mark need no GPU."""

import ctypes
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from fuse_support import ON_GPU, check, user_cell, with_gradients
from support import DEVICES
from test_fuse import ensemble
from test_fuse_steps import FUNCTIONS, FUSED, FUSED_ON_A_CPU, scanned

import jax_haste
from jax_haste import _native
from jax_haste._compiler import cuda, plan
from jax_haste._runtime import backend

ROOT = Path(__file__).parent.parent
# Each with an H that suits it.
FAMILIES = {"direct": 37, "block": 48, "cluster": 100, "grid": 100, "streamed": 300, "plain": 40}


@pytest.fixture
def emulated(monkeypatch, tmp_path):
    """Sends loops to the CUDA back end, but runs its cells in a plain loop on the CPU. Gives the
    list of its problems."""
    if ON_GPU:
        pytest.skip("the real kernels can run")
    problems, sources, register = [], {}, cuda.register

    def recording(program, turn, turns):
        name, problem = register(program, turn, turns)
        sources[name] = turn
        problems.append(problem)
        return name, problem

    def ffi_call(target, types):
        def run(name, *operands):
            turn, library, host = sources[name], tmp_path / f"{name}.so", ROOT / "tests/native/host"
            (tmp_path / "cell.h").write_text(turn.source)
            paths = [f"-I{path}" for path in (tmp_path, host, ROOT / "lib", ROOT / "lib/include")]
            subprocess.check_call(
                ["c++", "-std=c++17", "-shared", "-fPIC", *paths, host / "turns.cc", "-o", library]
            )
            results = [np.zeros(each.shape, each.dtype) for each in types]
            arrays = [*map(np.ascontiguousarray, operands), *results]
            sizes = (*results[1].shape[:3], results[1].shape[-1], turn.planes["sent"] > 1)
            ctypes.CDLL(library).run(*sizes, *(ctypes.c_void_p(a.ctypes.data) for a in arrays[:7]))
            return results

        def call(*operands, name, **_):
            return jax.pure_callback(lambda *arrays: run(name, *arrays), types, *operands)

        return call

    monkeypatch.setitem(plan._BACK_ENDS, "cpu", cuda)
    monkeypatch.setattr(cuda, "register", recording)
    monkeypatch.setattr(cuda, "check", lambda program, mark: cuda.turn_of(program))
    monkeypatch.setattr(cuda, "_device", lambda: 0)
    monkeypatch.setattr(cuda.nvrtc, "start_compiling", lambda *_: None)
    monkeypatch.setattr(jax.ffi, "ffi_call", ffi_call)
    return problems


@pytest.mark.parametrize(
    "name",
    [
        "reset to a learned state",
        "constants of each sequence",
        "units on the first axis",
        "eight gates and six states",
        "heads with gates",
        "heads that share weights",
    ],
)
def test_turns_and_buffers(name, emulated):
    assert check(*scanned(*FUSED[name], reverse=len(name) % 2 == 1))[1] == 0
    assert len(emulated) == 2


@pytest.mark.parametrize("name", ["exponential_lstm", "gated_average"])
def test_turns_and_buffers_with_groups(name, emulated):
    assert check(*user_cell(name), transform=ensemble)[1] == 0


def test_sums_over_units_are_refused(emulated):
    with pytest.raises(ValueError, match="sums over the units"):
        check(*scanned(*FUSED_ON_A_CPU["norms"]))


@pytest.mark.parametrize(
    ("name", "dtype", "limits"),
    [
        ("exponential_lstm", "float32", "family=direct"),
        ("flax_lstm", "bfloat16", "family=block,architecture=80"),
        ("flax_gru", "float32", "family=cluster"),
        ("surrogate", "float16", "family=grid,architecture=120"),
        ("flax_gru", "float32", "family=streamed"),
        ("rate_network", "float32", "architecture=75"),
        ("gated_average", "float32", ""),
    ],
)
def test_nvrtc_compiles_both_passes(name, dtype, limits, emulated, nvrtc):
    run, *arguments = user_cell(name, H=70, dtype=dtype)
    jax.jit(with_gradients(jax_haste.fuse(run, "native"))).lower(*arguments)
    assert [b"haste_recurrence" in _native.CudaChoice(p, limits).cubin() for p in emulated] == [
        True
    ] * 2


def test_nvrtc_has_every_elementwise_function(emulated, nvrtc):
    def step(h, x_t):
        return sum(f(h, x_t).astype(h.dtype) for f in FUNCTIONS).astype("float16").astype(
            h.dtype
        ), None

    jax.jit(lambda x: jax_haste.scan(step, x[0], x)).lower(np.ones((3, 4, 5), "float32"))
    assert b"haste_recurrence" in _native.CudaChoice(*emulated, "").cubin()


@pytest.mark.gpu
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("name", "dtype"),
    [("exponential_lstm", "float32"), ("flax_gru", "bfloat16"), ("rate_network", "float32")],
)
def test_each_family(family, name, dtype):
    if float(jax.devices()[0].compute_capability) < {"plain": 7.5, "cluster": 9}.get(family, 8):
        pytest.skip("needs a later GPU")
    with backend.restricted(f"family={family}"):
        assert check(*user_cell(name, N=19, H=FAMILIES[family], dtype=dtype)) == (2, 0)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("limits", "batch", "hidden"),
    [
        ("", 300, 130),
        ("", 3, 1100),
        ("family=streamed,multiprocessors=1,tiles=2", 200, 300),
        (DEVICES["t4"], 9, 50),
    ],
)
def test_other_plans(limits, batch, hidden):
    with backend.restricted(limits):
        assert check(*user_cell("flax_lstm", N=batch, H=hidden)) == (2, 0)
