"""The named buffers of a pass. lib/core/problem.h says what each holds.

Every buffer starts with the same number of batch axes. On an axis whose members share their
weights, a group buffer has size 1. A step buffer is [*batch, T, F], whatever its layout in memory.
"""

from enum import Enum
from typing import NamedTuple

from jax import Array

from jax_haste import _native
from jax_haste._cells.layer import Settings

type Buffers = dict[str, Array]


class Axes(Enum):
    STEP = "step"
    SEQUENCE = "sequence"
    GROUP = "group"


class Result(NamedTuple):
    features: int
    real: bool  # or else in the layer's dtype


# The backward pass also takes these inputs of the forward pass. Only its portable version reads
# them, so XLA drops what computes them.
FORWARD_INPUTS = {"forward_projected", "forward_carry_h", "forward_carry_c"}


def axes_of(name: str) -> Axes:
    if name in ("recurrent", "vectors", "reverse"):
        return Axes.GROUP
    return Axes.SEQUENCE if "carry" in name or name == "vector_gradients" else Axes.STEP


def state_names(settings: Settings, stem: str) -> list[str]:
    return [f"{stem}_{state}" for state in "hc"[: settings.cell.info.states]]


def width_of(settings: Settings) -> int:
    return settings.hidden + -settings.hidden % _native.WIDTH_MULTIPLE


class Pass(NamedTuple):
    settings: Settings
    backward: bool
    saves: bool  # a forward pass, for a backward one

    def results(self) -> dict[str, Result]:
        info, width = self.settings.cell.info, width_of(self.settings)
        state, gates = Result(width, True), Result(info.gates * width, False)
        results = dict.fromkeys(state_names(self.settings, "carry_out"), state)
        if self.backward:
            results |= {"projected": gates, "vector_gradients": Result(info.vectors * width, True)}
            return results | ({"product_gradient": gates} if info.splits_gradient else {})
        results["output"] = Result(width, False)
        if self.settings.history:
            results |= dict.fromkeys(state_names(self.settings, "history"), state)
        if self.saves:
            results |= {
                "saved": Result(info.saved * width, False),
                "previous": Result(width, False),
            }
            results |= {"scales": Result(_native.MAX_NORMS, True)} if info.norms else {}
        return results
