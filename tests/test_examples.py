"""The examples learn, and the Python in the manual runs."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(folder, script, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "examples" / script, *arguments],
        capture_output=True,
        text=True,
        cwd=folder,
    )


def numbers(pattern, finished):
    assert finished.returncode == 0, finished.stderr
    assert "UserWarning: jax_haste" not in finished.stderr  # as it would if nothing were fused
    return [float(number) for number in re.findall(pattern, finished.stdout)]


def test_language_model_on_a_windows_file(tmp_path):
    (tmp_path / "text.txt").write_bytes(
        "\ufeff".encode() + "Café au lait, s'il vous plaît.\r\n".encode() * 50
    )
    finished = run(tmp_path, "char_lm.py", "text.txt", "--steps", "100", "--hidden", "32")
    assert numbers(r"validation: (\S+)", finished)[0] < 0.5
    assert "Café au lait" in finished.stdout and "\ufeff" not in finished.stdout


def test_recurrent_ppo(tmp_path):
    scores = numbers(r"to (\d+)%", run(tmp_path, "recurrent_ppo.py", "--seeds", "2"))
    assert len(scores) == 4 and min(scores) > 90  # two seeds, fused and plain


def test_leaky_network(tmp_path):
    assert numbers(r"right on (\d+)%", run(tmp_path, "leaky_network.py"))[0] > 90
    assert (tmp_path / "leaky_network.png").read_bytes().startswith(b"\x89PNG")


def test_spiking_network(tmp_path):
    scores = numbers(r"right on (\d+)%", run(tmp_path, "spiking_network.py"))
    assert scores[0] < 50 and scores[-1] > 90


def test_data_parallel(tmp_path):
    assert numbers(r"error (\S+)", run(tmp_path, "data_parallel.py"))[-1] < 0.03


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
)
def test_manual(page):
    """A page's examples run in order, and check their own results."""
    text = (ROOT / page).read_text()
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert ((ROOT / page).parent / target).exists()
    scope = {"__name__": "manual"}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        for module in {"torch", "equinox", "flax.nnx", "keras", "onnx"} & set(
            re.findall(r"^import (\S+)", example, re.MULTILINE)
        ):
            pytest.importorskip(module, exc_type=ImportError)
        exec(compile(example, page, "exec"), scope)
