"""The cache of compiled kernels, as separate processes see it. This needs no GPU."""

import hashlib
import os
import signal
import stat
import subprocess
import sys

import pytest

from jax_haste import _native

# Prints the hash of one kernel. It loads the compiled module alone, which is quick.
PROGRAM = """
import hashlib, importlib.util, resource, signal, sys
module, nvrtc, hidden, setup = sys.argv[1:]
spec = importlib.util.spec_from_file_location("_native", module)
native = importlib.util.module_from_spec(spec)
spec.loader.exec_module(native)
native.set_nvrtc_files([nvrtc])
exec(setup)
problem = native.Problem("indrnn", native.DType.bfloat16, False, False, 1, 2, 3, int(hidden))
print(hashlib.sha256(native.CudaChoice(problem, "").cubin()).hexdigest())
"""


class Cache:
    def __init__(self, folder, nvrtc):
        self.folder, self.nvrtc = folder, nvrtc

    def start(self, hidden=8, setup="", **variables):
        environment = {**os.environ, "JAX_HASTE_CACHE_DIR": str(self.folder), **variables}
        command = [
            sys.executable,
            "-B",
            "-c",
            PROGRAM,
            _native.__file__,
            self.nvrtc,
            str(hidden),
            setup,
        ]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    def kernel(self, *arguments, **variables):
        return finish(self.start(*arguments, **variables))

    def files(self):
        return sorted(self.folder.iterdir())


def finish(process):
    printed = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    return printed.strip()


@pytest.fixture
def cache(tmp_path, nvrtc):
    return Cache(tmp_path / "new" / "kernels", nvrtc[2])


@pytest.fixture
def right(nvrtc):
    problem = _native.Problem("indrnn", _native.DType.bfloat16, False, False, 1, 2, 3, 8)
    return hashlib.sha256(_native.CudaChoice(problem, "").cubin()).hexdigest()


def test_second_process_reads_a_private_entry(cache, right):
    assert cache.kernel() == right
    (entry,) = cache.files()
    written = entry.stat()
    assert stat.S_IMODE(written.st_mode) == 0o600
    assert stat.S_IMODE(cache.folder.stat().st_mode) == 0o700
    assert cache.kernel() == right
    assert entry.stat().st_ino == written.st_ino, "it was compiled and written again"
    assert cache.kernel(16) != right and len(cache.files()) == 2


def test_key_names_the_compiler_the_headers_and_the_card(cache, nvrtc):
    cache.kernel()
    key = cache.files()[0].read_bytes().split(b"\0")[0].decode()
    for part in (f"NVRTC {nvrtc[0]}.{nvrtc[1]} ", "\nheaders ", "-arch=sm_90a", "x.hidden, 8"):
        assert part in key


def flip_a_bit(entry, other):
    content = bytearray(entry.read_bytes())
    content[-200] ^= 1
    entry.write_bytes(content)


DAMAGE = {
    "empty": lambda entry, other: entry.write_bytes(b""),
    "cut short": lambda entry, other: entry.write_bytes(entry.read_bytes()[:-1000]),
    "a flipped bit": flip_a_bit,
    "another key's": lambda entry, other: other.replace(entry),
    "writable by others": lambda entry, other: entry.chmod(0o666),
    "a pipe": lambda entry, other: (entry.unlink(), os.mkfifo(entry, 0o600)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_bad_entry_is_replaced(cache, right, damage):
    cache.kernel()
    (entry,) = cache.files()
    whole = entry.read_bytes()
    cache.kernel(16)
    DAMAGE[damage](entry, *set(cache.files()) - {entry})
    assert cache.kernel() == right
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600 and entry.is_file()
    assert entry.read_bytes() == whole


def test_many_processes_at_once(cache, right):
    assert {finish(process) for process in [cache.start() for _ in range(6)]} == {right}
    assert len(cache.files()) == 1


def test_full_disk_leaves_no_part_of_an_entry(cache, right):
    assert cache.kernel(setup="resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))") == right
    assert not cache.files()


def test_process_killed_while_it_writes(cache, right):
    limit = "; ".join(f"resource.setrlimit(resource.RLIMIT_{x}, (0, 0))" for x in ("FSIZE", "CORE"))
    killed = cache.start(setup=f"signal.signal(signal.SIGXFSZ, signal.SIG_DFL); {limit}")
    killed.communicate()
    assert killed.returncode == -signal.SIGXFSZ and len(cache.files()) == 1
    assert cache.kernel() == right


def test_folder_that_cannot_be_written(cache, right):
    cache.folder.parent.write_text("a file, where a folder should be")
    assert cache.kernel() == right


def test_default_folders(cache, right, tmp_path):
    unset = {"JAX_HASTE_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": ""}
    assert cache.kernel(**unset) == right
    cache.kernel(**unset | {"HOME": str(tmp_path)})
    cache.kernel(**unset | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "xdg")})
    folders = {path.parent.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("haste-*")}
    assert folders == {".cache/jax-haste", "xdg/jax-haste"}


def test_least_recently_used_entries_go_first(cache):
    cache.kernel()
    (entry,) = cache.files()
    os.utime(entry, (1, 1))
    names = ("haste-kernel-old", "haste-kernel-newer", "not ours")
    for age, name in enumerate(names):
        with (cache.folder / name).open("w") as sparse:
            sparse.truncate(_native.CACHE_BYTES * 2 // 3)
        os.utime(cache.folder / name, (10 + age, 10 + age))
    cache.kernel()  # which makes the oldest entry the most recently used
    cache.kernel(16)
    left = {path.name for path in cache.files()}
    assert len(left) == 4 and {entry.name, *names[1:]} < left
