"""Weights to and from the real PyTorch, and from Equinox."""

import functools
import re

import jax
import numpy as np
import pytest
from convert_support import COMMON, TOLERANCE, X, assert_gives, class_name, ours, true_float32  # noqa: F401
from support import KEY, assert_close, assert_same

import jax_haste
from jax_haste import convert

torch = pytest.importorskip("torch")
prune = pytest.importorskip("torch.nn.utils.prune")
utils, parametrizations = torch.nn.utils, torch.nn.utils.parametrizations

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@COMMON
@pytest.mark.parametrize("bias", [True, False])
def test_torch(cell, bias):
    theirs = getattr(torch.nn, class_name(cell))(
        5, 4, 2, bias=bias, batch_first=True, bidirectional=True
    )
    params, run = ours(cell, num_layers=2, bidirectional=True, use_bias=bias)
    checkpoint = {"module.head.weight": torch.ones(3), "step": 7} | {
        f"module.rnn.{k}": v for k, v in theirs.named_parameters()
    }
    for prefix in ("module.rnn.", "module.rnn"):
        assert_close(
            run(convert.from_torch(cell, checkpoint, prefix)),
            theirs(torch.tensor(X))[0].detach().numpy(),
            TOLERANCE,
        )
    theirs.load_state_dict(
        {name: torch.from_numpy(v) for name, v in convert.to_torch(cell, params).items()}
    )
    assert_close(run(params), theirs(torch.tensor(X))[0].detach().numpy(), TOLERANCE)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_torch_cells_keep_their_dtype(dtype):
    state = torch.nn.GRUCell(5, 4, dtype=getattr(torch, dtype)).state_dict()
    params = convert.from_torch(jax_haste.gru, state)
    assert {value.dtype.name for value in params.values()} == {dtype}
    back = convert.to_torch(jax_haste.gru, params, as_cell=True)
    assert_same(
        {k: v.astype(float) for k, v in back.items()},
        {k: v.double().numpy() for k, v in state.items()},
    )


def pruned(module, name):
    prune.random_unstructured(module, name, 0.5)


def pruned_weight_norm(module, name):
    utils.weight_norm(module, name, dim=None)  # by rows, a row that is pruned away would be 0/0
    pruned(module, name + "_v")
    # PyTorch runs hooks in the order of their registration, and the pruning has to come first.
    module._forward_pre_hooks.move_to_end(next(reversed(module._forward_pre_hooks)), last=False)


def both_norms(module, name):
    parametrizations.spectral_norm(parametrizations.weight_norm(module, name), name)


REWRITES = {
    "pruned": pruned,
    "pruned_weight_norm": pruned_weight_norm,
    "both_norms": both_norms,
    **{
        f"{age}_{norm}_dim_{dim}": functools.partial(getattr(owner, norm), dim=dim)
        for age, owner in (("old", utils), ("new", parametrizations))
        for norm, dims in (("weight_norm", (0, 1, None)), ("spectral_norm", (0, 1)))
        for dim in dims
    },
}


def trained(module, *inputs):
    """After a few updates, no norm's parts equal the weight that it started from."""
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        module(*inputs)[0].square().mean().backward()
        optimizer.step()
    return module.eval()


@COMMON
@pytest.mark.parametrize("rewrite", REWRITES)
def test_the_top_layer_is_stored_in_parts(cell, rewrite):
    theirs = getattr(torch.nn, class_name(cell))(5, 4, 2, batch_first=True, bidirectional=True)
    # A vector has no second axis, and its new spectral norm leaves no trace in the keys.
    takes_biases = not re.search("dim_1|new_spectral|both", rewrite)
    for name in [name for name, _ in theirs.named_parameters() if "_l1" in name]:
        if takes_biases or name.startswith("weight"):
            REWRITES[rewrite](theirs, name)
    x = torch.tensor(X)
    model = torch.nn.ModuleDict({"rnn": trained(theirs, x), "rnn2": torch.nn.Linear(2, 2)})
    params = convert.from_torch(cell, model.state_dict(), "rnn")
    assert_gives(theirs(x)[0].detach(), cell, params, num_layers=2, bidirectional=True)


@COMMON
@pytest.mark.parametrize("rewrite", ["pruned", "old_weight_norm_dim_0", "new_weight_norm_dim_0"])
def test_a_cell_with_only_its_biases_in_parts(cell, rewrite):
    theirs, x = getattr(torch.nn, class_name(cell) + "Cell")(5, 4), torch.tensor(X)
    for name in ("bias_ih", "bias_hh"):
        REWRITES[rewrite](theirs, name)
    trained(theirs, x[:, 0])
    state, ys = None, []
    for x_t in x.unbind(1):
        state = theirs(x_t, state)
        ys.append(jax.tree.leaves(state)[0].detach())
    assert_gives(np.stack(ys, 1), cell, convert.from_torch(cell, theirs.state_dict()))


def test_spectral_norm_that_has_never_run():
    theirs = utils.spectral_norm(torch.nn.RNN(5, 4, batch_first=True), "weight_hh_l0").eval()
    params = convert.from_torch(jax_haste.simple_rnn, theirs.state_dict())
    theirs(torch.tensor(X))
    assert_close(params["recurrent_kernel"], theirs.weight_hh_l0.detach().T, TOLERANCE)


def test_parts_keep_their_dtype():
    theirs = torch.nn.GRU(5, 4, dtype=torch.bfloat16)
    pruned(theirs, "weight_ih_l0")
    parametrizations.weight_norm(theirs, "weight_hh_l0")
    parametrizations.spectral_norm(theirs, "weight_hh_l0")
    params = convert.from_torch(jax_haste.gru, theirs.state_dict())
    assert {value.dtype.name for value in params.values()} == {"bfloat16"}


@pytest.mark.parametrize("cell", [jax_haste.lstm, jax_haste.gru], ids=str)
@pytest.mark.parametrize("use_bias", [True, False])
def test_equinox(cell, use_bias):
    equinox = pytest.importorskip("equinox")
    theirs = getattr(equinox.nn, class_name(cell) + "Cell")(5, 4, use_bias, key=KEY)
    zeros = np.zeros((len(X), 4), "float32")
    state, ys = (zeros, zeros) if cell is jax_haste.lstm else zeros, []
    for x_t in X.swapaxes(0, 1):
        state = jax.vmap(theirs)(x_t, state)
        ys.append(jax.tree.leaves(state)[0])
    for given in (vars(theirs), theirs):
        assert_gives(np.stack(ys, 1), cell, convert.from_torch(cell, given), use_bias=use_bias)


def stateless(module, name):
    utils.parametrize.register_parametrization(module, name, torch.nn.Tanh())


def weight_dropped(module, name):
    module.register_parameter(name + "_raw", module._parameters.pop(name))


def top_weights(rewrite):
    return lambda module: [rewrite(module, name) for name in ("weight_ih_l1", "weight_hh_l1")]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda m: m.add_module("norm", torch.nn.LayerNorm(16)), "rnn.norm.weight"),
        (lambda m: m.register_buffer("peephole", torch.ones(4)), "rnn.peephole"),
        (lambda m: m.register_buffer("bias_n", torch.ones(4)), "rnn.bias_n"),
        (top_weights(weight_dropped), "rnn.weight_ih_l1_raw"),
        (top_weights(parametrizations.orthogonal), "weight_ih_l1.0.base"),
        (top_weights(stateless), "parametrizations.weight_ih_l1.original"),
        (
            top_weights(lambda m, name: stateless(parametrizations.weight_norm(m, name), name)),
            "remove_parametrizations(module, 'weight_ih_l1')",
        ),
    ],
)
def test_other_keys_are_refused_by_name(change, named):
    model = torch.nn.ModuleDict({"rnn": torch.nn.LSTM(5, 4, 2, bias=False)})
    change(model["rnn"])
    with pytest.raises(ValueError, match=re.escape(named)):
        convert.from_torch(jax_haste.lstm, model.state_dict(), "rnn")


def test_the_new_spectral_norm_of_a_bias_is_refused():
    theirs = torch.nn.GRUCell(5, 4)
    for name in ("bias_ih", "bias_hh"):
        parametrizations.spectral_norm(theirs, name)
    with pytest.raises(ValueError, match=r"bias_ih\.original.*remove_parametrizations"):
        convert.from_torch(jax_haste.gru, theirs.state_dict())


def test_pruned_parameters_without_their_masks():
    theirs = torch.nn.LSTM(5, 4)
    for name in ("bias_ih_l0", "bias_hh_l0"):
        pruned(theirs, name)
    with pytest.raises(ValueError, match=r"bias_ih_l0_orig.*state_dict\(\)"):
        convert.from_torch(jax_haste.lstm, dict(theirs.named_parameters()))
