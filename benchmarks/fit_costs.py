"""Fits the CUDA planner's cost model to timings of many plans.

    python -m benchmarks.fit_costs draw 200 | haste_plans 3 4 > benchmarks/results/plans.csv
    python -m benchmarks.fit_costs fit benchmarks/results/plans.csv

The first line needs a Hopper GPU. The second rewrites the coefficients, which the next build uses.
"""

import argparse
import csv
import re
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from jax_haste import _native

COEFFICIENTS = Path(__file__).parent.parent / "lib/cuda/planner/coefficients.inc"
ENTRY = re.compile(r"HASTE_COEFFICIENT\((\w+), (\S+), (\S+)\)")
PASSES = ("forward", "backward")
SIZES = ("groups", "batch", "steps", "hidden")
FIELDS = ("family", "team", "tiles", "rows", "lanes", "splits", "multicast")
CELLS = {
    "lstm": 0.32,
    "gru": 0.32,
    "simple_rnn": 0.1,
    "layer_norm_lstm": 0.13,
    "layer_norm_gru": 0.13,
}
DTYPES = {"bfloat16": 0.48, "float32": 0.48, "float64": 0.04}
FOLDS = 5


def draw(count, seed):
    """Prints random problems for haste_plans, with sizes spread evenly in their logarithms."""
    rng = np.random.default_rng(seed)

    def spread(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    for _ in range(count):
        cell, dtype = (rng.choice([*shares], p=[*shares.values()]) for shares in (CELLS, DTYPES))
        groups, batch, hidden = 1, spread(2, 1024), spread(48, 3000)
        if rng.random() < 0.5:  # Most real models have round sizes.
            batch, hidden = 2 ** round(np.log2(batch)), -(-hidden // 64) * 64
        if hidden < 600 and batch < 100 and rng.random() < 0.2:
            groups = spread(2, 16)
        steps = np.clip(2**24 // (groups * batch * hidden), 16, spread(48, 400))
        print(cell, dtype, groups, batch, steps, hidden)


class Timings:
    """One pass's measured plans."""

    def __init__(self, rows):
        self.choices = [self.choice_of(row) for row in rows]
        self.logs = np.log([float(row["microseconds"]) for row in rows])
        keys = [" ".join(row[name] for name in ("cell", "dtype", *SIZES)) for row in rows]
        self.problems = np.unique(keys, return_inverse=True)[1]

    @staticmethod
    def choice_of(row):
        kind = (row["cell"], _native.DType[row["dtype"]], row["pass"] == "backward", False)
        problem = _native.Problem(*kind, *(int(row[name]) for name in SIZES))
        return _native.CudaChoice(problem, ",".join(f"{name}={row[name]}" for name in FIELDS))

    def estimates(self, coefficients):
        return np.log(_native.estimate_cuda(self.choices, coefficients.tolist()))

    def fit(self, start, used):
        """Fits the rows that are `used`. Coefficients stay positive, and prefer `start`."""
        problems = self.problems[used]
        fastest = np.full(self.problems.max() + 1, np.inf)
        np.minimum.at(fastest, self.problems, self.logs)
        # Plans that are far from the best need only be known to be slow.
        weights = (0.3 + np.exp(-8 * (self.logs - fastest[self.problems])))[used]

        def residuals(change):
            errors = (self.estimates(start * np.exp(change)) - self.logs)[used]
            # An error that all of a problem's plans share does not change the planner's choice.
            shared = np.bincount(problems, errors * weights)[problems]
            shared /= np.bincount(problems, weights)[problems]
            return np.concatenate([weights * (errors - 0.7 * shared), 0.03 * change])

        result = least_squares(
            residuals, np.zeros_like(start), loss="soft_l1", f_scale=0.05, ftol=1e-4
        )
        return start * np.exp(result.x)

    def regrets(self, estimates):
        """For each problem, the time of the plan that the estimates pick over the least."""
        groups = (self.problems == problem for problem in range(self.problems.max() + 1))
        return np.exp([self.logs[g][estimates[g].argmin()] - self.logs[g].min() for g in groups])


def report(label, regrets):
    print(
        f"{label}: regret {np.mean(regrets) - 1:.1%} on average, {np.max(regrets) - 1:.0%} at worst"
    )


def fit(path):
    text, rows = COEFFICIENTS.read_text(), list(csv.DictReader(path.read_text().splitlines()))
    names, *columns = zip(*ENTRY.findall(text), strict=True)
    fitted = []
    for name, column in zip(PASSES, columns, strict=True):
        timings, start = (
            Timings([row for row in rows if row["pass"] == name]),
            np.array(column, float),
        )
        held_out = np.empty_like(timings.logs)
        for fold in range(FOLDS):
            out = timings.problems % FOLDS == fold
            held_out[out] = timings.estimates(timings.fit(start, ~out))[out]
        fitted.append(timings.fit(start, np.ones_like(out)))
        report(f"{name}, before", timings.regrets(timings.estimates(start)))
        report(f"{name}, on problems left out of the fit", timings.regrets(held_out))
        report(f"{name}, after", timings.regrets(timings.estimates(fitted[-1])))
    lines = {
        name: f"HASTE_COEFFICIENT({name}, {forward:.3g}, {backward:.3g})"
        for name, forward, backward in zip(names, *fitted, strict=True)
    }
    COEFFICIENTS.write_text(ENTRY.sub(lambda match: lines[match[1]], text))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(required=True)
    drawing, fitting = commands.add_parser("draw"), commands.add_parser("fit")
    drawing.add_argument("count", type=int)
    drawing.add_argument("--seed", type=int, default=0)
    drawing.set_defaults(run=lambda arguments: draw(arguments.count, arguments.seed))
    fitting.add_argument("csv", type=Path)
    fitting.set_defaults(run=lambda arguments: fit(arguments.csv))
    arguments = parser.parse_args()
    arguments.run(arguments)
