"""Every kernel family and other cards' plans, on whatever GPU there is, and very large problems."""

import contextlib
import functools
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import (
    DEVICES,
    DTYPES,
    KEY,
    AccuracyRule,
    assert_close,
    assert_same,
    draw,
    draw_steps,
    is_lstm,
    with_gradients,
)

import jax_haste
from jax_haste import _native
from jax_haste._runtime import backend

pytestmark = pytest.mark.gpu
# Each with an H that suits it, and the compute capability that it needs.
FAMILIES = {
    "direct": (37, 80),
    "block": (48, 80),
    "cluster": (100, 90),
    "grid": (100, 80),
    "streamed": (300, 80),
    "plain": (40, 75),
}
DENSE = pytest.mark.parametrize("cell", [c for c in jax_haste.CELLS if c.cell.info.dense], ids=str)
OTHER_CARDS = [name for name in DEVICES if name != "hopper"]


def architecture(limits=""):
    """That of the GPU, or the one that the limits name. Skips the test if the GPU cannot run it."""
    own = round(10 * float(jax.devices()[0].compute_capability))
    named = re.search(r"architecture=(\d+)", limits)
    if named and int(named[1]) > own:
        pytest.skip("needs a later GPU")
    return int(named[1]) if named else own


@contextlib.contextmanager
def forced(family, limits=""):
    """Forces a family, and gives a size that suits it."""
    size, needs = FAMILIES[family]
    if architecture(limits) < needs:
        pytest.skip(f"needs compute capability {needs / 10}")
    with backend.restricted(f"family={family},{limits}"):
        yield size


@pytest.fixture(params=FAMILIES)
def hidden(request):
    with forced(request.param) as size:
        yield size


def check_with_options(cell, hidden, dtype):
    """float16 has state sequences and evaluated zoneout. The others have zoneout masks."""
    if cell.cell.info.norms and hidden == FAMILIES["direct"][0]:
        pytest.skip("the direct family has no norms")
    sizes, names, options = {"T": 9, "N": 19, "H": hidden}, ["seq_lengths", "mask", "resets"], {}
    if dtype == "float16":
        rates = {"zoneout": 0.25, "cell_zoneout": 0.375 * is_lstm(cell), "deterministic": True}
        options = {"return_state_sequence": True, **rates}
    else:
        names.append("zoneout_mask")
    rule = AccuracyRule(cell, reverse=True, **options)
    rule.check(draw(cell, **sizes, dtype=dtype), draw_steps(names, **sizes))


@DENSE
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_family(cell, hidden, dtype):
    check_with_options(cell, hidden, dtype)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("card", OTHER_CARDS)
@pytest.mark.parametrize(
    ("cell", "dtype"),
    [
        (jax_haste.gru, "bfloat16"),
        (jax_haste.lstm, "float16"),
        (jax_haste.lstm, "float32"),
        (jax_haste.layer_norm_gru, "float32"),
    ],
    ids=str,
)
def test_family_with_another_cards_code(card, family, cell, dtype):
    with forced(family, DEVICES[card]) as size:
        check_with_options(cell, size, dtype)


@pytest.mark.parametrize("card", OTHER_CARDS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_with_another_cards_code(card, dtype):
    architecture(DEVICES[card])
    with backend.restricted(DEVICES[card]):
        check_with_options(jax_haste.indrnn, 21, dtype)


@pytest.mark.parametrize("family", ["block", "cluster", "grid", "streamed"])
@pytest.mark.parametrize("cell", [jax_haste.layer_norm_lstm, jax_haste.layer_norm_gru], ids=str)
def test_nan_does_not_cross_resets_in_threads_without_units(cell, family):
    """H is not a whole number of slabs, so some threads that share a row's norm have no units."""
    params, x, _ = draw(cell, T=12, H=56 if family == "block" else 184)
    resets = np.zeros(x.shape[:2], bool)
    resets[:, [4, 8]] = True
    gradient = jax.jit(jax.grad(lambda x: cell(params, x, resets=resets)[1].sum()))
    with forced(family):
        clean = np.array(gradient(x))
        x[1, 5, 0] = np.nan
        spoilt = np.array(gradient(x))
    assert np.isnan(spoilt[1, 4:8]).all()
    spoilt[1, 4:8] = clean[1, 4:8]
    assert_close(spoilt, clean, 2.0**-10)


@pytest.mark.parametrize(
    ("limits", "size", "batch"),
    [
        ("family=direct,lanes=2", 30, 7),
        ("family=direct,lanes=1", 125, 3),
        ("family=grid,lanes=2", 1300, 2),  # six jobs for each warp, backward
        ("family=grid,team=4,tiles=2,rows=8,lanes=2", 100, 27),  # two pointwise warpgroups
        ("family=cluster,team=2,tiles=2,rows=8,lanes=4", 100, 27),
        ("family=grid,team=8,tiles=1,rows=4,lanes=4,splits=2", 500, 7),  # R partly in shared memory
        ("family=streamed,splits=1,tiles=1", 300, 64),  # blocks without jobs
        ("family=streamed,tiles=2,rows=128", 200, 250),  # the tallest tiles
        ("family=streamed,rows=8,splits=1,shared_bytes=65536", 300, 20),  # teams share packed R
        ("family=streamed,multiprocessors=1,tiles=2", 300, 200),  # carries in the workspace
        ("family=streamed,multicast=2,multiprocessors=4", 200, 30),  # one of a pair has no outputs
    ],
)
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_uncommon_plans(limits, size, batch, dtype):
    if ("multicast" in limits or "team=" in limits) and jax.devices()[
        0
    ].compute_capability != "9.0":
        pytest.skip("needs Hopper")
    sizes = {"T": 20, "N": batch, "H": size}
    steps = draw_steps(("seq_lengths", "resets", "zoneout_mask"), **sizes)
    with backend.restricted(limits):
        AccuracyRule(jax_haste.gru).check(draw(jax_haste.gru, **sizes, dtype=dtype), steps)


def test_range_of_each_family(hidden):
    cell = jax_haste.gru
    problem = draw(cell, T=30, H=hidden)
    for scale in (1e-20, 1e20):
        AccuracyRule(cell, scale=scale).check(problem)
    problem.carry[0, 20] = 1e6
    problem.params["recurrent_kernel"] *= 1e-6
    AccuracyRule(cell).check(problem)


@pytest.mark.parametrize("teams", ["rows=24", "rows=8"])
def test_weights_far_larger_than_the_first_ones(teams):
    """A streamed block first tries the scale that suits the start of its part of R."""
    problem = draw(jax_haste.simple_rnn, N=24, H=400)
    problem.params["recurrent_kernel"][:64] *= 1e-6
    problem.params["recurrent_kernel"][:, :64] *= 1e-6
    with backend.restricted(f"family=streamed,splits=1,tiles=1,shared_bytes=65536,{teams}"):
        AccuracyRule(jax_haste.simple_rnn).check(problem)


@pytest.mark.parametrize("inner", [1, 3])
def test_per_example_gradients_of_streamed_tiles(inner):
    """Here one thread takes several examples, whose biases' gradients it must keep apart."""
    params, x, _ = draw(jax_haste.lstm, N=16 * inner, H=100)
    x = x.reshape(16, inner, *x.shape[1:])

    def gradients(implementation):
        def loss(params, x):
            return jnp.sum(jax_haste.lstm(params, x, implementation=implementation)[1] ** 2)

        return jax.jit(jax.vmap(jax.grad(loss), (None, 0)))(params, x)

    with backend.restricted("family=streamed,tiles=2"):
        assert_close(gradients("native"), gradients("xla"), 2.0**-8)


def test_magnitudes_that_jump_between_steps_and_sequences(hidden):
    """Each run of three steps, between resets, has gradients of a size of its own."""
    runs, rng = 8, np.random.default_rng(0)
    params, x, _ = draw(jax_haste.gru, T=3 * runs, N=5, H=hidden)
    resets = np.broadcast_to(np.arange(3 * runs) % 3 == 0, x.shape[:2])
    dy = rng.uniform(-1, 1, (*x.shape[:2], hidden)).astype(np.float32)
    sizes = np.exp2(rng.integers(-80, 80, (5, runs, 1)).repeat(3, 1), dtype=np.float32)

    @jax.jit
    def dx(dy):
        return jax.vjp(lambda x: jax_haste.gru(params, x, resets=resets)[1], x)[1](dy)[0]

    scaled = np.asarray(dx(dy * sizes))
    assert_close(list(scaled / sizes), list(dx(dy)), 2.0**-10)
    sizes[1:] = 1
    assert_same(dx(dy * sizes)[0], scaled[0])


def test_no_bits_stall_a_family_and_reruns_are_identical(hidden):
    problem = draw(jax_haste.lstm, T=8, N=9, H=hidden, dtype="bfloat16")
    run = with_gradients(jax_haste.lstm)
    clean = run(problem)
    for _ in range(20):
        assert_same(run(problem), clean)
    problem.carry[1].view("uint16")[4] = 0xFFFF
    y = np.array(run(problem)["outputs"][1], np.float32)
    assert np.isnan(y[4]).all()
    assert_same(np.delete(y, 4, 0), np.delete(np.array(clean["outputs"][1], np.float32), 4, 0))


def boundaries(limits):
    """Each H at which the family of either pass changes."""

    def families(hidden):
        problems = (
            _native.Problem("lstm", _native.DType.bfloat16, b, False, 1, 12, 5, hidden)
            for b in (False, True)
        )
        return [_native.CudaChoice(problem, limits).fields["family"] for problem in problems]

    return [hidden for hidden in range(16, 1700, 16) if families(hidden) != families(hidden + 1)]


@pytest.mark.parametrize("beyond", [0, 1])
@pytest.mark.parametrize("device", ["hopper", "a100", "rtx4090"])
def test_both_sides_of_each_boundary(device, beyond):
    architecture(DEVICES[device])
    found = boundaries(DEVICES[device])
    assert found
    with backend.restricted(DEVICES[device]):
        for hidden in found:
            AccuracyRule(jax_haste.lstm).check(
                draw(jax_haste.lstm, T=5, N=12, H=hidden + beyond, dtype="bfloat16")
            )


def test_more_than_2_to_the_31_gate_values():
    T, N, H = 2100, 2048, 128
    params = draw(jax_haste.lstm, C=2, H=H, dtype="bfloat16").params

    @jax.jit
    def last_sequence(x):
        y, pullback = jax.vjp(lambda x: jax_haste.lstm(params, x)[1], x)
        return y[-1], pullback(y)[0][-1]

    x = jax.random.normal(KEY, (N, T, 2), jnp.bfloat16)
    assert x.size // 2 * 4 * H > 2**31
    assert_close(last_sequence(x), last_sequence(x[-1:]), 2.0**-7)


def test_two_cooperative_layers_beside_other_work():
    """Independent layers in one program may run on concurrent streams."""
    problem = draw(jax_haste.gru, T=20, N=16, H=1000, dtype="bfloat16")
    run = jax.jit(functools.partial(jax_haste.gru, problem.params))
    both = jax.jit(lambda x, busy: (run(x), run(-x), busy @ busy))
    for _ in range(20):
        assert_same(both(problem.x, jnp.ones((4096, 4096)))[:2], (run(problem.x), run(-problem.x)))


PROGRAM = """
import jax, jax.numpy as jnp, jax_haste
from jax_haste import _native
from jax_haste._runtime import nvrtc
params = jax_haste.gru.init(jax.random.key(0), 3, 24)
def train(steps):
    x, lengths = jnp.ones((4, steps, 3)), jnp.full(4, steps - 1)
    loss = lambda p: jax_haste.gru(p, x, seq_lengths=lengths)[1].sum()
    return jax.jit(jax.grad(loss)).lower(params)
"""


def run_program(folder, rest):
    environment = {**os.environ, "JAX_HASTE_CACHE_DIR": str(folder)}
    finished = subprocess.run(
        [sys.executable, "-c", PROGRAM + rest], env=environment, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished


def test_lowering_compiles_the_kernels_that_every_length_runs(tmp_path):
    counts = run_program(
        tmp_path,
        """
_native.check_cuda(0)
print(_native.cache_info()[1])
lowered = [train(steps) for steps in (5, 900)]
nvrtc._compilers.shutdown()
print(_native.cache_info()[1])
jax.block_until_ready([each.compile()(params) for each in lowered])
print(_native.cache_info()[1])
""",
    ).stdout.split()
    before, lowered, after = map(int, counts)
    assert lowered == after == before + 2


def test_kernels_load_before_a_conditional_graph_is_captured():
    """A cooperative kernel that has not been loaded yet, in the body of a while node."""
    params, x, _ = draw(jax_haste.gru, T=4, N=3, C=56, H=56)

    def twice(x):
        return jax.lax.while_loop(
            lambda state: state[0] < 2,
            lambda state: (state[0] + 1, jax_haste.gru(params, state[1])[1]),
            (0, x),
        )[1]

    graphs = {
        "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUSTOM_CALL,CONDITIONAL,WHILE",
        "xla_gpu_graph_min_graph_size": 1,
    }
    with forced("grid"):
        captured = jax.jit(twice, compiler_options=graphs)(x)
        assert_close(captured, jax_haste.gru(params, jax_haste.gru(params, x)[1])[1], 2.0**-9)
