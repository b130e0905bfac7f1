"""Trains a character language model with zoneout and DropConnect, and prints a sample of it."""

import argparse
import functools
from pathlib import Path
from pydoc_data.topics import topics

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import trange

import flax_layers

BATCH, LENGTH = 32, 64
LAYERS = {layer.function.name: layer for layer in flax_layers.RecurrentLayer.__subclasses__()}


class Model(nn.Module):
    vocabulary: int
    options: argparse.Namespace

    def setup(self):
        layer = LAYERS[self.options.cell]
        self.embed, self.head = nn.Embed(self.vocabulary, 32), nn.Dense(self.vocabulary)
        self.rnn = layer(
            self.options.hidden,
            zoneout=0.05,
            dropout=0.0 if "indrnn" in self.options.cell else 0.1,
            implementation=self.options.implementation,
        )

    def __call__(self, tokens, deterministic):
        return self.head(self.rnn(self.embed(tokens), deterministic=deterministic))

    def step(self, carry, token):
        carry, y = self.rnn.step(carry, self.embed(token), deterministic=True)
        return carry, self.head(y)

    def zero_carry(self):
        return self.rnn.initialize_carry(None, (32,))


def bits_per_character(model, params, windows, key=None):
    rngs = None if key is None else {"dropout": key}
    logits = model.apply(params, windows[:, :-1], deterministic=key is None, rngs=rngs)
    return optax.softmax_cross_entropy_with_integer_labels(logits, windows[:, 1:]).mean() / np.log(
        2
    )


def train(model, tokens, steps, seed):
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    params = model.init(key, tokens[None, :LENGTH], deterministic=True)
    optimizer = optax.chain(
        optax.clip_by_global_norm(1), optax.adam(optax.cosine_decay_schedule(0.01, steps))
    )

    @jax.jit
    def update(params, state, windows, step):
        loss = functools.partial(
            bits_per_character, model, windows=windows, key=jax.random.fold_in(key, step)
        )
        bits, gradients = jax.value_and_grad(loss)(params)
        changes, state = optimizer.update(gradients, state)
        return optax.apply_updates(params, changes), state, bits

    state = optimizer.init(params)
    for step in (progress := trange(steps, desc="training", mininterval=1)):
        starts = rng.integers(len(tokens) - LENGTH, size=(BATCH, 1))
        params, state, bits = update(params, state, tokens[starts + np.arange(LENGTH + 1)], step)
        if step % 20 == 0:
            progress.set_postfix(bits=f"{bits:.2f}", refresh=False)
    return params


def generate(model, params, first, count):
    def step(state, key):
        carry, logits = model.apply(params, *state, method="step")
        token = jax.random.categorical(key, logits / 0.7)
        return (carry, token), token

    start = model.apply(params, method="zero_carry"), jnp.int32(first)
    return jax.lax.scan(step, start, jax.random.split(jax.random.key(0), count))[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help="UTF-8 text; by default, Python's own help"
    )
    parser.add_argument("--cell", choices=LAYERS, default="lstm")
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--implementation", choices=["native", "xla"])
    options = parser.parse_args()
    try:
        text = options.file.read_text("utf-8-sig") if options.file else "\n".join(topics.values())
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file} as UTF-8 text: {error}")
    if len(text) < (least := 10 * (LENGTH + 1)):
        parser.error(f"the text has {len(text)} characters, but needs at least {least}")

    alphabet = sorted(set(text))
    index = {character: i for i, character in enumerate(alphabet)}
    tokens = np.array([index[character] for character in text], np.int32)
    held_out = min(len(tokens) // 10 // (LENGTH + 1), 512) * (LENGTH + 1)
    model = Model(len(alphabet), options)
    params = train(model, tokens[:-held_out], options.steps, options.seed)

    bits = bits_per_character(model, params, tokens[-held_out:].reshape(-1, LENGTH + 1))
    print(f"validation: {bits:.3f} bits per character\n")
    print("".join(alphabet[token] for token in generate(model, params, tokens[0], 400).tolist()))


if __name__ == "__main__":
    main()
