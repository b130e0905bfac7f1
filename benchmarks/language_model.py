"""A whole float32 training step of a two-layer LSTM language model, with Adam."""

import flax.linen as nn
import jax
import numpy as np
import optax

import flax_layers
from benchmarks.timing import milliseconds

T, N, H, VOCABULARY = 128, 64, 512, 8192
TOKENS = np.random.default_rng(0).integers(VOCABULARY, size=(N, T + 1))


def in_jax(recurrent_layers):
    model = nn.Sequential([nn.Embed(VOCABULARY, H), *recurrent_layers, nn.Dense(VOCABULARY)])
    rng, optimizer = np.random.default_rng(0), optax.adam(1e-3)
    structs = jax.eval_shape(model.init, jax.random.key(0), TOKENS)
    params = jax.device_put(
        jax.tree.map(lambda s: rng.uniform(-0.04, 0.04, s.shape).astype(s.dtype), structs)
    )

    def loss(params, tokens):
        return optax.softmax_cross_entropy_with_integer_labels(
            model.apply(params, tokens[:, :-1]), tokens[:, 1:]
        ).mean()

    @jax.jit
    def update(params, state, tokens):
        changes, state = optimizer.update(jax.grad(loss)(params, tokens), state)
        return optax.apply_updates(params, changes), state

    arguments = params, jax.jit(optimizer.init)(params), jax.device_put(TOKENS)
    return milliseconds(lambda: update(*arguments))


def in_torch():
    from benchmarks.in_torch import torch  # with TF32 allowed

    layers = [
        torch.nn.Embedding(VOCABULARY, H),
        torch.nn.LSTM(H, H, 2, batch_first=True),
        torch.nn.Linear(H, VOCABULARY),
    ]
    embed, lstm, head = model = torch.nn.ModuleList(layers).cuda()
    optimizer, tokens = (
        torch.optim.Adam(model.parameters(), fused=True),
        torch.tensor(TOKENS).cuda(),
    )

    def update():
        optimizer.zero_grad()
        logits = head(lstm(embed(tokens[:, :-1]))[0])
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten()).backward()
        optimizer.step()

    return milliseconds(update, lambda _: torch.cuda.synchronize())


def compare():
    yield f"T={T}, N={N}, H={H}, {VOCABULARY} words: {in_jax([flax_layers.LSTM(H, 2)]):.2f} ms"
    yield f"on nn.RNN: {in_jax([nn.RNN(nn.OptimizedLSTMCell(H)) for _ in range(2)]):.2f} ms"
    if jax.default_backend() == "gpu":
        yield f"on cuDNN: {in_torch():.2f} ms"
