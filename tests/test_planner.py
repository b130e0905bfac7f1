"""The CUDA planner, which needs no GPU."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DEVICES, DTYPES

from jax_haste import _native

DENSE_CELLS = ("lstm", "gru", "simple_rnn", "layer_norm_lstm", "layer_norm_gru")


def problem_of(
    cell="lstm", dtype="bfloat16", backward=False, exact=False, groups=1, batch=32, hidden=256
):
    return _native.Problem(cell, _native.DType[dtype], backward, exact, groups, batch, 50, hidden)


def plan_of(problem, limits):
    return _native.CudaChoice(problem, limits).fields


@pytest.mark.parametrize(
    ("sizes", "device", "family"),
    [
        ({"hidden": 64}, "hopper", "direct"),
        ({"hidden": 128, "batch": 1024}, "hopper", "block"),
        ({"hidden": 512}, "hopper", "cluster"),
        ({"hidden": 1024, "batch": 8}, "hopper", "grid"),
        ({"hidden": 1500, "batch": 2, "backward": True}, "hopper", "grid"),
        ({"hidden": 4096}, "hopper", "streamed"),
        ({"hidden": 512}, "a100", "grid"),
        ({"hidden": 2048}, "rtx4090", "streamed"),
        ({}, "t4", "plain"),
        ({"dtype": "float64"}, "hopper", "plain"),
        ({"dtype": "float32", "exact": True}, "hopper", "plain"),
        ({"cell": "indrnn"}, "hopper", "elementwise"),
    ],
    ids=str,
)
def test_family(sizes, device, family):
    assert plan_of(problem_of(**sizes), DEVICES[device])["family"] == family


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    kind=st.tuples(
        st.sampled_from(DENSE_CELLS), st.sampled_from(DTYPES), st.booleans(), st.booleans()
    ),
    groups=st.integers(1, 3) | st.integers(1, 500),
    batch=st.integers(1, 70) | st.integers(1, 20_000),
    hidden=st.integers(1, 1300) | st.integers(1, 40_000),
    device=st.sampled_from(list(DEVICES)),
)
def test_every_problem_has_a_plan_that_fits(kind, groups, batch, hidden, device):
    problem = problem_of(*kind, groups, batch, hidden)
    plan = plan_of(problem, DEVICES[device])
    limits = {"multiprocessors": 132, "shared_bytes": 232448, "architecture": 90}
    limits |= {
        name: int(value)
        for name, value in (item.split("=") for item in DEVICES[device].split(",") if item)
    }
    assert plan["shared_bytes"] <= limits["shared_bytes"]
    assert plan["tasks"] == groups * -(-batch // (plan["tiles"] * plan["rows"]))
    if plan["family"] == "cluster":
        assert plan["team"] <= 16 and limits["architecture"] >= 90
    elif plan["family"] not in ("direct", "block"):
        # Blocks that wait for each other must all be on the card.
        assert plan["team"] * plan["teams"] <= limits["multiprocessors"]
    # A shard's workspace is sized for the whole batch.
    larger = problem_of(*kind, 2 * groups, 3 * batch, hidden)
    assert (
        plan["workspace_bytes"]
        <= _native.cuda_workspace_bytes(problem)
        <= _native.cuda_workspace_bytes(larger)
    )


def test_impossible_and_unknown_limits():
    with pytest.raises(ValueError, match="no kernel fits"):
        plan_of(problem_of(hidden=4096), "family=block")
    with pytest.raises(ValueError, match="'warps=3' is not a limit"):
        plan_of(problem_of(), "warps=3")


@pytest.mark.parametrize("hidden", [64, 256, 1024, 2048])
@pytest.mark.parametrize("backward", [False, True])
def test_one_kernel_serves_every_length(hidden, backward):
    kind = ("lstm", _native.DType.float32, backward, False)
    problems = (_native.Problem(*kind, 1, 40, steps, hidden) for steps in (0, 1, 7, 100, 70_000))
    assert len({_native.CudaChoice(problem, "").source for problem in problems}) == 1
