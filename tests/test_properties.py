"""Random problems under the accuracy rule. `--examples 8` makes 1,120 of them."""

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from support import DTYPES, AccuracyRule, draw, draw_steps, is_lstm

DRAWS = 10  # of data, for each structure that is compiled


def structures(cell):
    rate = st.sampled_from([0.0, 0.25])
    # LayerNorm of a few values magnifies rounding so much that one draw's error says little.
    few = 16 if cell.name.startswith("layer_norm") else 1
    sizes = {
        "T": st.integers(1, 12),
        "N": st.integers(2, 40),
        "H": st.integers(few, 40) | st.integers(41, 300),
    }
    options = {
        "time_major": st.booleans(),
        "reverse": st.booleans(),
        "return_state_sequence": st.booleans(),
        "precision": st.sampled_from([None, None, "highest"]),
        "zoneout": rate,
        "cell_zoneout": rate if is_lstm(cell) else st.just(0.0),
    }
    return st.tuples(
        st.fixed_dictionaries(sizes),
        st.integers(2, 20),
        st.sampled_from(DTYPES),
        st.fixed_dictionaries(options),
        st.sets(st.sampled_from(["seq_lengths", "mask", "resets", "zoneout_mask"])),
    )


@pytest.mark.parametrize("shard", range(2))
def test_random_problems(cell, shard, pytestconfig):
    @seed(f"{cell.name} {shard}")
    @settings(
        max_examples=pytestconfig.getoption("examples"),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(structures(cell))
    def check(structure):
        sizes, inputs, dtype, options, names = structure
        if "zoneout_mask" in names:
            options = {**options, "zoneout": 0.0}
        rule = AccuracyRule(cell, deterministic=True, **options)
        for index in range(DRAWS):
            problem = draw(cell, **sizes, C=inputs, dtype=dtype, seed=index)
            rule.check(problem, draw_steps(sorted(names), **sizes, seed=index))

    check()
