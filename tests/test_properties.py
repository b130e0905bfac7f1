"""Random problems under the accuracy rule. `--examples 8` makes 1,120 of them."""

import random

import pytest
from support import DTYPES, PER_STEP, AccuracyRule, draw, draw_steps, is_lstm

DRAWS = 10  # of data, for each structure that is compiled


def structure(cell, seed):
    """The sizes, input size, dtype, options and per-step arguments of a problem.

    They are drawn evenly. Hypothesis would spend the first of its few examples on the smallest.
    """
    rng = random.Random(f"{cell.name} {seed}")
    # LayerNorm of a few values magnifies rounding so much that one draw's error says little.
    few = 16 if cell.name.startswith("layer_norm") else 1
    sizes = {
        "T": rng.randint(1, 12),
        "N": rng.randint(2, 40),
        "H": rng.choice([rng.randint(few, 40), rng.randint(41, 300)]),
    }
    names = [name for name in ("seq_lengths", *PER_STEP) if rng.random() < 0.5]
    options = {
        "time_major": rng.random() < 0.5,
        "reverse": rng.random() < 0.5,
        "return_state_sequence": rng.random() < 0.5,
        "precision": rng.choice([None, None, "highest"]),
        "zoneout": rng.choice([0.0, 0.25]) * ("zoneout_mask" not in names),
        "cell_zoneout": rng.choice([0.0, 0.25]) * is_lstm(cell),
    }
    return sizes, rng.randint(2, 20), rng.choice(DTYPES), options, names


@pytest.mark.parametrize("shard", range(2))
def test_random_problems(cell, shard, pytestconfig):
    for example in range(pytestconfig.getoption("examples")):
        sizes, inputs, dtype, options, names = drawn = structure(cell, (shard, example))
        print(drawn)  # Pytest shows it if the check fails.
        rule = AccuracyRule(cell, deterministic=True, **options)
        for index in range(DRAWS):
            problem = draw(cell, **sizes, C=inputs, dtype=dtype, seed=index)
            rule.check(problem, draw_steps(names, **sizes, seed=index))
