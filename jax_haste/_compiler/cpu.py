"""Compiles a step program with the system's C++ compiler, and calls it through XLA's FFI."""

import functools
import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax import Array

from jax_haste import _native
from jax_haste._compiler import cpu_source
from jax_haste._compiler.graph import Mark, Unfusable
from jax_haste._compiler.program import Operands, Program
from jax_haste._runtime.backend import GENERATED_TARGET

_FLAGS = (
    *("-std=c++17", "-O2", "-march=native", "-ftree-vectorize", "-fno-math-errno"),
    *("-ffp-contract=fast", "-fvisibility=hidden", "-fPIC", "-DHASTE_ISA=generated"),
)


def _compile(compiler: str, *arguments: str | Path) -> bytes:
    command = [*shlex.split(compiler), *_FLAGS, *arguments]
    try:
        return subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        detail = getattr(error, "stderr", b"").decode(errors="replace").strip() or error
        raise Unfusable(
            "its kernel needs a working C++ compiler. Install g++ or clang++, or name one in the "
            f"environment variable CXX. `{compiler}` failed: {detail}"
        ) from None


@functools.cache
def _identity(compiler: str) -> str:
    """The compiler's own macros give its version, and the instructions of this CPU."""
    macros = _compile(compiler, "-dM", "-E", "-x", "c++", os.devnull)
    return hashlib.sha256(b"".join(sorted(macros.splitlines()))).hexdigest()


def _compiler() -> str:
    return os.environ.get("CXX") or "c++"


def check(program: Program, mark: Mark) -> str:
    """Says what would run the program. Raises Unfusable if nothing can."""
    _identity(_compiler())
    return f"a loop compiled by `{_compiler()}`"


@functools.cache
def _load(compiler: str, source: str) -> str:
    """Returns the name under which the handler knows the step."""
    key = f"{_identity(compiler)} {_FLAGS}\nheaders {_native.HEADERS_DIGEST}\n{source}"
    name = hashlib.sha256(source.encode()).hexdigest()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        library = folder / f"{name}.so"
        if (cached := _native.cache_read(key)) is not None:
            library.write_bytes(cached)
        else:
            for path, text in (_native.headers() | {"step.cc": source}).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            _compile(compiler, f"-I{folder}", "-shared", folder / "step.cc", "-o", library)
            _native.cache_write(key, library.read_bytes())
        _native.load_cpu_step(name, str(library))
    return name


def run_program(
    mark: Mark, steps: int, reverse: bool, program: Program, operands: Operands
) -> list[Array]:
    """lib/cpu/generated.h describes the buffers."""
    name = _load(_compiler(), cpu_source.source_of(program))
    sequences, groups = program.sequences, program.groups
    shapes = [(1, sequences, program.size_of(planes)) for planes in program.states]
    shapes += [(steps, sequences, program.size_of(planes)) for planes in program.outputs]
    workspace = _native.cpu_step_workspace_bytes(name, groups, sequences // groups)
    types = [jax.ShapeDtypeStruct(shape, program.real) for shape in shapes]
    *buffers, _ = jax.ffi.ffi_call(
        GENERATED_TARGET, [*types, jax.ShapeDtypeStruct((workspace,), np.uint8)]
    )(
        program.padded(operands.recurrent, cpu_source.width_of(program)),
        *map(program.to_buffer, program.states, operands.initial),
        *map(program.to_buffer, (planes for _, planes in program.inputs), operands.inputs),
        name=name,
        groups=np.int64(groups),
        batch=np.int64(sequences // groups),
        steps=np.int64(steps),
        reverse=reverse,
    )
    return list(map(program.from_buffer, program.states + program.outputs, buffers))
