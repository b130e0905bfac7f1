"""Times layers beside their peers, checks that they agree, and writes a CSV and a table."""

import argparse
import importlib
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU

import jax
import numpy as np
from tqdm import tqdm

from benchmarks import in_jax, report
from benchmarks.suite import LAYERS, SETS, SHAPES, Case, data_of
from benchmarks.timing import milliseconds

ON_GPU = jax.default_backend() == "gpu"
AGREEMENT, COMPARED_STEPS = 0.05, 8


def peers_of(cell, dtypes):
    """Pairs of an implementation and a dtype. 16-bit layers compete with every dtype."""
    halves = {"bfloat16", "float16"} & set(dtypes)
    if not ON_GPU:
        names = ("flax", "flax_unroll8", "onednn") if cell in in_jax.FLAX_CELLS else ("haste_xla",)
        return [(name, "float32") for name in names]
    jax_dtypes = ["float32"] + ["bfloat16"] * bool(halves)
    if cell not in in_jax.FLAX_CELLS:
        return [("scan_unroll8", dtype) for dtype in jax_dtypes]
    # PyTorch repacks bfloat16 weights at every call, so float16 is cuDNN's fair 16-bit figure.
    peers = [*itertools.product(("cudnn", "cudnn_graph"), ["float32"] + ["float16"] * bool(halves))]
    peers += itertools.product(("flax", "flax_unroll8"), jax_dtypes)
    return peers + [("jax_experimental_rnn", "float32")] * (cell == "lstm")


def cases_of(arguments):
    shapes = [shape for name in arguments.shapes for shape in SETS.get(name) or [SHAPES[name]]]
    for cell, shape, mode in itertools.product(arguments.cells, shapes, arguments.modes):
        entries = [("haste", dtype) for dtype in arguments.dtypes] + peers_of(
            cell, arguments.dtypes
        )
        for name, dtype in entries:
            if not arguments.only or name in arguments.only:
                yield Case(cell, shape, mode, name, dtype)


def prepare(case):
    module = "in_jax" if case.implementation in in_jax.BUILDERS else "in_torch"
    return importlib.import_module(f"benchmarks.{module}").prepare(case)


def sample(case, results):
    """The first steps of y and the last of dx, before rounding errors have had time to grow."""
    chaotic = case.function.cell.info.norms > 0
    y, *gradients = case.in_layout(results[: 2 - chaotic])
    parts = [y[:COMPARED_STEPS], *(dx[-COMPARED_STEPS:] for dx in gradients)]
    return [np.asarray(p.float().cpu() if hasattr(p, "cpu") else p, np.float32) for p in parts]


def gap(found, expected):
    """The relative error. np.linalg.norm would leave BLAS threads spinning during the timing."""
    return np.sqrt(np.square(found - expected).sum() / np.square(expected).sum())


def measure(cases, trials):
    """Yields a row for each case, and whether it agrees with the first case of its kind."""
    references = {}
    for case, make_trial in zip(tqdm(cases, "timing", mininterval=5), trials, strict=True):
        trial = make_trial(data_of(case.cell, case.shape))
        found = sample(case, trial.call())
        expected = references.setdefault(case[:3], found)
        gaps = [gap(a, b) for a, b in zip(found, expected, strict=True)]
        yield (
            report.row_of(case, milliseconds(trial.call, trial.wait), trial.peak_bytes),
            np.max(gaps) < AGREEMENT,
        )


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    listed = {"nargs": "+", "metavar": "NAME"}
    parser.add_argument("--cells", **listed, choices=LAYERS, default=["lstm", "gru"])
    parser.add_argument(
        "--shapes", **listed, choices=[*SETS, *SHAPES], default=["suite" if ON_GPU else "cpu"]
    )
    parser.add_argument("--dtypes", **listed, default=["bfloat16"] * ON_GPU + ["float32"])
    parser.add_argument("--modes", **listed, choices=["train", "infer"], default=["train", "infer"])
    parser.add_argument("--only", **listed, help="time only these implementations, such as haste")
    parser.add_argument(
        "--csv", type=Path, default=Path("build/benchmark.csv"), help="its other rows are kept"
    )
    arguments = parser.parse_args()

    cases, rows, disagreeing = list(cases_of(arguments)), report.load(arguments.csv), []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        trials = list(tqdm(pool.map(prepare, cases), "compiling", len(cases), mininterval=5))
    for row, agrees in measure(cases, trials):
        rows[report.key_of(row)] = row
        report.save(arguments.csv, rows)
        disagreeing += [] if agrees else [report.key_of(row)]
    table = report.table(rows.values())
    arguments.csv.with_suffix(".md").write_text(table)
    print(table)
    return f"these results disagree with the others: {disagreeing}" if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
