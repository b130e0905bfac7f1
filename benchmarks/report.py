"""The benchmark's CSV, and tables and a plot of it: `python -m benchmarks.report CSV [PLOT]`."""

import csv
import itertools
import statistics
import sys
from pathlib import Path

import jax

from benchmarks.suite import SETS, SHAPES

KEY = ("device", "cell", "shape", "mode", "implementation", "dtype")
OURS = "haste"


def row_of(case, milliseconds, peak_bytes):
    values = (jax.devices()[0].device_kind, case.cell, case.shape.name, *case[2:])
    sizes = dict(zip("TNCH", case.shape[1:], strict=True))
    peak = "" if peak_bytes is None else f"{peak_bytes / 1e6:.1f}"
    return {
        **dict(zip(KEY, values, strict=True)),
        **sizes,
        "ms": f"{milliseconds:.4f}",
        "peak_mb": peak,
    }


def key_of(row):
    return tuple(row[name] for name in KEY)


def load(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {key_of(row): row for row in csv.DictReader(lines)}


def save(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, next(iter(rows.values())), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())


def is_current(row):
    """Whether a row has the sizes that its shape's name stands for. A new seed changes them."""
    return SHAPES.get(row["shape"]) == (row["shape"], *(int(row[size]) for size in "TNCH"))


def best_peer(row, rows):
    """float32 competes with float32, and 16-bit dtypes with any."""
    rivals = [
        other
        for other in rows
        if key_of(other)[:4] == key_of(row)[:4]
        and other["implementation"] != OURS
        and (row["dtype"] != "float32" or other["dtype"] == "float32")
    ]
    return min(rivals, key=lambda other: float(other["ms"]), default=None)


def table(rows):
    """For each set of shapes and cell: our milliseconds, and the best peer's time over ours."""
    rows, lines = list(filter(is_current, rows)), []
    ours = {key_of(row): row for row in rows if row["implementation"] == OURS}
    for (device, cell), name in itertools.product(dict.fromkeys(key[:2] for key in ours), SETS):
        if (name == "cpu") != (device == "cpu"):
            continue
        shapes = [s for s in SETS[name] if any(key[:3] == (device, cell, s.name) for key in ours)]
        found = (
            key for key in ours if key[:2] == (device, cell) and key[2] in {s.name for s in shapes}
        )
        columns = {
            column: [] for column in sorted({(key[5], key[3] == "infer", key[3]) for key in found})
        }
        if not shapes:
            continue
        lines += [f"### {cell}, {name} shapes, {device}", ""]
        lines += ["| Shape (T, N, C, H) | " + " | ".join(f"{d} {m}" for d, _, m in columns) + " |"]
        lines += ["|---" * (1 + len(columns)) + "|"]
        for shape in shapes:
            texts = []
            for (dtype, _, mode), ratios in columns.items():
                row = ours.get((device, cell, shape.name, mode, OURS, dtype))
                texts.append(f"{float(row['ms']):.3g}" if row else "")
                if peer := row and best_peer(row, rows):
                    ratios.append(float(peer["ms"]) / float(row["ms"]))
                    texts[-1] += f" ({ratios[-1]:.2f}x)"
            lines += [f"| `{shape.name}` {shape[1:]} | " + " | ".join(texts) + " |"]
        for title, summary in (("Geometric mean", statistics.geometric_mean), ("Worst", min)):
            texts = [f"**{summary(ratios):.2f}x**" if ratios else "" for ratios in columns.values()]
            lines += [f"| **{title}** | " + " | ".join(texts) + " |"]
        lines += [""]
    return "\n".join(lines)


def plot(rows, path):
    """Training time per step against H, for each implementation in its fastest dtype."""
    from matplotlib import pyplot

    names = {shape.name for shape in SETS["suite"] if shape.name[1:].isdigit()}
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for panel, cell in zip(panels, ("lstm", "gru"), strict=True):
        curves = {}
        for row in rows:
            if (row["cell"], row["mode"]) == (cell, "train") and row["shape"] in names:
                points = curves.setdefault(row["implementation"], {})
                points.setdefault(int(row["H"]), []).append(1000 * float(row["ms"]) / int(row["T"]))
        for name, points in curves.items():
            sizes, label = sorted(points), "jax-haste" if name == OURS else name
            panel.loglog(
                sizes, [min(points[h]) for h in sizes], "o-", label=label, lw=1 + (name == OURS)
            )
        panel.set(title=f"{cell.upper()} training", xlabel="H (T and N vary)")
        sizes = sorted(curves[OURS])
        panel.set_xticks(sizes, map(str, sizes), fontsize=8)
        panel.set_xticks([], minor=True)
    panels[0].set_ylabel("microseconds per time step")
    panels[0].legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    saved = list(load(Path(sys.argv[1])).values())
    print(table(saved))
    if len(sys.argv) > 2:
        plot(saved, sys.argv[2])
