"""The accuracy rule, over dtypes, options, sizes and instruction sets."""

import jax
import numpy as np
import pytest
from support import DTYPES, AccuracyRule, draw, draw_steps, is_lstm

from jax_haste import _native
from jax_haste._runtime import backend

EVERY_STEP_OPTION = ("seq_lengths", "mask", "resets", "zoneout_mask")


@pytest.mark.parametrize(
    ("dtype", "implementation"),
    [*((d, "native") for d in DTYPES), ("bfloat16", "xla"), ("float32", "xla")],
)
def test_every_step_option(cell, dtype, implementation):
    sizes = {"T": 9, "N": 5, "H": 20}
    rule = AccuracyRule(
        cell, implementation, time_major=dtype == "float16", reverse=dtype == "float32"
    )
    rule.check(draw(cell, **sizes, dtype=dtype), draw_steps(EVERY_STEP_OPTION, **sizes))


def test_evaluation_with_state_sequence(cell, implementation):
    rates = {"zoneout": 0.25, "cell_zoneout": 0.375 * is_lstm(cell), "deterministic": True}
    rule = AccuracyRule(
        cell, implementation, time_major=True, reverse=True, return_state_sequence=True, **rates
    )
    rule.check(draw(cell, dtype="float64"), draw_steps(("seq_lengths", "resets")))


def test_highest_precision(cell):
    AccuracyRule(cell, precision="highest").check(draw(cell, T=12, N=9, H=40))


def test_default_matmul_precision_is_honoured(cell):
    rule = AccuracyRule(cell)
    rule.precision = "highest"
    with jax.default_matmul_precision("highest"):
        rule.check(draw(cell, H=24))


def test_relu_without_biases(cell, implementation):
    problem = draw(cell, dtype="float64")
    for parameter in cell.cell.parameters:
        if parameter.optional:
            del problem.params[parameter.name]
    AccuracyRule(
        cell, implementation, activation="relu" if cell.cell.has_activation else "tanh"
    ).check(problem)


@pytest.mark.parametrize(("N", "C", "H"), [(2, 3, 1), (1, 1, 18), (70, 4, 75), (2, 6, 1150)])
def test_awkward_sizes(cell, N, C, H):
    # Normalising a single value leaves only rounding errors, which no two programs share.
    degenerate = cell.name.startswith("layer_norm") and 1 in (C, H)
    H, C = (max(H, 4), max(C, 2)) if degenerate else (H, C)
    # The error of a result with a handful of values is mostly chance, so those get many draws.
    seeds = range(32 if H < 8 else 1)
    AccuracyRule(cell).check([draw(cell, T=4, N=N, C=C, H=H, seed=seed) for seed in seeds])


@pytest.mark.parametrize("instruction_set", _native.instruction_sets())
def test_instruction_sets(cell, instruction_set):
    sizes = {"T": 7, "N": 14, "H": 43}
    with jax.default_device(jax.devices("cpu")[0]), backend.restricted(instruction_set):
        rule = AccuracyRule(cell, precision="highest")
        rule.check(draw(cell, **sizes), draw_steps(EVERY_STEP_OPTION, **sizes))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_long_memory_survives_16_bits(cell, dtype):
    """Gates near 1 compound their rounding over many steps."""
    problem = draw(cell, T=300, H=16, dtype=dtype)
    for gate in set("fz") & set(cell.cell.gates):
        np.split(problem.params["bias"], len(cell.cell.gates))[cell.cell.gates.index(gate)][:] = 6
    AccuracyRule(cell).check(problem)
