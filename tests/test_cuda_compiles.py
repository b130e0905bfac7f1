"""NVRTC compiles the kernels for every card, and without spills. This needs no GPU."""

import itertools
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
from support import DTYPES

from jax_haste import _native
from jax_haste._runtime.nvrtc import package_folders

pytestmark = pytest.mark.usefixtures("nvrtc")
ARCHITECTURES = (75, 80, 89, 90, 100, 120)
# Each with cells that it takes.
FAMILIES = {
    "elementwise": ("indrnn",),
    "direct": ("lstm", "gru", "simple_rnn"),
    **dict.fromkeys(
        ("block", "cluster", "grid", "streamed", "plain"),
        ("lstm", "layer_norm_gru", "simple_rnn", "gru", "layer_norm_lstm"),
    ),
}
OPTIONS = (
    {"saves": True},
    {"control_width": 4, "narrow_vectors": True, "relu": True},
    {"control_width": 72, "saves": True, "history": (True, True), "zoneout": (0.1, 0.2)},
)


def exists(family, dtype, architecture):
    if family in ("elementwise", "plain"):
        return True
    return dtype != "float64" and architecture >= (90 if family == "cluster" else 80)


def architecture_of(cubin):
    """A byte of the ELF header's flags: the first up to version 7 of the ABI, then the second."""
    version, flags = cubin[8], cubin[48:52]
    return flags[version > 7]


EVERY_KIND = [kind for kind in itertools.product(FAMILIES, DTYPES, ARCHITECTURES) if exists(*kind)]


@pytest.mark.parametrize(("family", "dtype", "architecture"), EVERY_KIND)
def test_compiles(family, dtype, architecture, nvrtc):
    """Cells, options and passes take turns. CUDA 12 and 13 get opposite passes of each kind."""
    turn = EVERY_KIND.index((family, dtype, architecture))
    cell, backward = FAMILIES[family][turn % len(FAMILIES[family])], (turn + nvrtc[0]) % 2 == 1
    kind, options = (cell, _native.DType[dtype], backward, False), OPTIONS[turn // 2 % len(OPTIONS)]
    problem = _native.Problem(*kind, 1, 11, 5, 70, **options)
    choice = _native.CudaChoice(problem, f"family={family},architecture={architecture}")
    assert choice.fields["family"] == family
    assert architecture_of(choice.cubin()) == architecture


def disassembly(cubin, folder):
    packaged = [path / "bin" for path in package_folders("nvidia.cu13")]
    program = next(
        filter(None, (shutil.which("nvdisasm", path=path) for path in (*packaged, None)))
    )
    (folder / "kernel.cubin").write_bytes(cubin)
    return subprocess.check_output([program, "-c", folder / "kernel.cubin"], text=True)


def has_stack(cubin):
    """Only then can it spill. This reads each function's EIATTR_FRAME_SIZE record, which is far
    quicker than disassembling."""
    sizes = re.findall(rb"\x04\x11\x08\x00.{4}(.{4})", cubin, re.DOTALL)
    assert sizes
    return any(map(any, sizes))


def spills_in_step_loops(sass):
    """A loop runs from a label to a branch back to it. Only those of the steps have barriers or
    prefetches. What follows the last EXIT is cold code, whose branches back are not loops."""
    sass = sass[: sass.rindex("EXIT")]
    labels = {match[1]: match.start() for match in re.finditer(r"^(\.L\w+):", sass, re.MULTILINE)}
    spills = set()
    for branch in re.finditer(r"BRA.*\((\.L\w+)\)", sass):
        loop = sass[labels.get(branch[1], len(sass)) : branch.start()]
        if re.search(r"\b(BAR|SYNCS|LDGSTS)\b", loop):
            spills.update(re.findall(r".*\b(?:LDL|STL)\b.*", loop))
    return sorted(spills)


def test_spills_are_found():
    loop = ".L_x_1:\n {} ;\n LDL R1, [R1] ;\n @P0 BRA `(.L_x_1) ;\n"
    assert spills_in_step_loops(loop.format("BAR.SYNC 0x1") + "EXIT") == [" LDL R1, [R1] ;"]
    assert not spills_in_step_loops(loop.format("LDG R2") + "BAR.SYNC 0x1 ;\nEXIT")


# What the documented benchmark commands run on Hopper.
SHAPES = runpy.run_path(Path(__file__).parent.parent / "benchmarks/suite.py")["SETS"]["suite"]
BENCHMARKED = [
    *itertools.product(("lstm", "gru"), ("bfloat16", "float32")),
    *itertools.product(("layer_norm_lstm", "layer_norm_gru", "indrnn"), ("float32",)),
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
@pytest.mark.parametrize(("cell", "dtype"), BENCHMARKED)
def test_benchmarked_loops_do_not_spill(cell, dtype, shape, tmp_path):
    passes = {"training": (False, True), "backward": (True, True)}
    passes |= {"inference": (False, False)} if cell in ("lstm", "gru") else {}
    for name, (backward, saves) in passes.items():
        sizes = (1, shape.N, shape.T, shape.H)
        problem = _native.Problem(
            cell,
            _native.DType[dtype],
            backward,
            False,
            *sizes,
            saves=saves,
            narrow_vectors=cell == "lstm",
        )
        choice = _native.CudaChoice(problem, "")
        if has_stack(cubin := choice.cubin()):
            assert not spills_in_step_loops(disassembly(cubin, tmp_path)), (name, choice.fields)
