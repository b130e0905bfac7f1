"""A scan that reads what an earlier one wrote, as a backward pass does."""

import jax
import jax.numpy as jnp
import pytest
from fuse_support import check, uniform, user_cell
from jax import lax

import jax_haste
from jax_haste._compiler import plan


@pytest.mark.parametrize("outside", [False, True])
def test_an_lstm_saves_no_plane_that_follows_from_the_others(outside, monkeypatch):
    programs, run_stages = [], plan.Plan.run

    def recording(self, *arguments):
        programs.extend(self.programs.values())
        return run_stages(self, *arguments)

    monkeypatch.setattr(plan.Plan, "run", recording)
    run, *arguments = user_cell("flax_lstm")
    assert check(jax.jit(run), *arguments, outside=outside) == (2, 0)
    forward, backward = programs
    # Four gates, tanh(c), the old c and h, and y. Backward takes y's gradient in place of two.
    assert sum(planes.nodes.size for planes in forward.outputs) == 8
    assert sum(planes.nodes.size for value, planes in backward.inputs if value.timed) == 7


@jax.custom_jvp
def doubled(v):
    return 2 * v


doubled.defjvps(lambda tangent, _, v: tangent * jnp.cos(v))

# What the first scan writes beside its h. Each is cheap to compute from h, or looks so.
WRITTEN = {
    "arithmetic": lambda h, x_t, r: h * (1 - h) + x_t,
    "a stopped gradient": lambda h, x_t, r: h * lax.stop_gradient(h),
    "a custom rule": lambda h, x_t, r: h * doubled(h),
    "a constant": lambda h, x_t, r: doubled(r),
    "a constant factor": lambda h, x_t, r: h * r,
}


def two_scans(written, calls=1):
    @jax.jit
    def first(r, x):
        def step(h, x_t):
            h = jnp.tanh(h @ r + x_t)
            return h, (h, written(h, x_t, r))

        return lax.scan(step, x[0], x)[1]

    def run(r, x):
        results = [first(r, x + call) for call in range(calls)]

        def step(c, read):
            return jnp.tanh(c * read[0] + read[1] - read[2]), c

        return lax.scan(step, x[1], (results[0][0], results[-1][1], x), reverse=True)

    return run, uniform(8, 8) / 3, uniform(8, 8, 8)


@pytest.mark.parametrize("name", WRITTEN)
def test_values_and_derivatives_stay_as_they_were(name):
    assert check(*two_scans(WRITTEN[name])) == (4, 0)


def test_two_calls_of_one_function_are_kept_apart():
    assert check(*two_scans(WRITTEN["arithmetic"], calls=2))[1] == 0


def test_weights_that_were_saved_for_each_step_count_as_constant():
    def run(r, x):
        copies = lax.scan(lambda _, x_t: (None, jnp.tanh(r)), None, x)[1]
        return lax.scan(lambda h, now: (jnp.tanh(h @ now[0] + now[1]), h), x[0], (copies, x))

    arguments = uniform(8, 8) / 3, uniform(8, 8, 8)
    assert "is fused" in jax_haste.explain(run, *arguments)
    assert check(run, *arguments)[0] == 2
