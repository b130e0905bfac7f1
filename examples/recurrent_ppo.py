"""Trains recurrent PPO agents for several seeds at once, with and without `jax_haste.fuse`.

Each episode opens with a cue. After a random wait the agent is asked for it, and earns 1 if it is
right. The agent is plain Flax: a scanned GRU cell whose state is reset between episodes. Only one
line in `main` mentions jax_haste.
"""

import argparse
import functools
import time

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import jax_haste

CUES, HIDDEN, ENVIRONMENTS, STEPS, EPOCHS, DISCOUNT = 4, 32, 16, 64, 4, 0.9


class ScannedGRU(nn.Module):
    @functools.partial(nn.scan, variable_broadcast="params", split_rngs={"params": False})
    @nn.compact
    def __call__(self, h, inputs):
        observation, reset = inputs
        # The default is orthogonal, whose QR can deadlock under vmap on a CPU in JAX 0.10.
        cell = nn.GRUCell(HIDDEN, recurrent_kernel_init=nn.initializers.lecun_normal())
        return cell(jnp.where(reset[:, None], 0, h), observation)


class Agent(nn.Module):
    @nn.compact
    def __call__(self, h, observations, resets):
        """The observations and resets have a leading axis of steps."""
        h, y = ScannedGRU()(h, (observations, resets))
        return h, nn.log_softmax(nn.Dense(CUES)(y)), nn.Dense(1)(y)[..., 0]


AGENT, OPTIMIZER = Agent(), optax.adam(0.01)


def rollout(params, world, key):
    """`world` is the agent's state, and each environment's cue and steps left."""

    def step(world, key):
        h, cue, left = world
        cue_key, wait_key, action_key = jax.random.split(key, 3)
        reset = left == 0
        cue = jnp.where(reset, jax.random.randint(cue_key, cue.shape, 0, CUES), cue)
        left = jnp.where(reset, jax.random.randint(wait_key, left.shape, 2, 7), left) - 1
        asked = left == 0
        observation = jnp.column_stack([nn.one_hot(cue, CUES) * reset[:, None], asked])
        h, (policy,), (value,) = AGENT.apply(params, h, observation[None], reset[None])
        action = jax.random.categorical(action_key, policy)
        return (h, cue, left), {
            "observation": observation,
            "reset": reset,
            "action": action,
            "policy": policy,
            "value": value,
            "asked": asked,
            "reward": asked * (action == cue),
        }

    return jax.lax.scan(step, world, jax.random.split(key, STEPS))


def discounted_returns(batch):
    def discount(later, now):
        total = now["reward"] + DISCOUNT * later * ~now["asked"]
        return total, total

    return jax.lax.scan(discount, batch["value"][-1], batch, reverse=True)[1]


def ppo_loss(params, h, batch, returns):
    _, policy, value = AGENT.apply(params, h, batch["observation"], batch["reset"])
    taken = nn.one_hot(batch["action"], CUES)
    ratio = jnp.exp(((policy - batch["policy"]) * taken).sum(-1))
    advantage = returns - batch["value"]
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage)
    return (0.5 * jnp.square(value - returns) - gain).mean()


def train(key, updates):
    """Returns the share of right answers in each rollout."""
    world = (jnp.zeros((ENVIRONMENTS, HIDDEN)), *jnp.zeros((2, ENVIRONMENTS), int))
    blank = jnp.zeros((1, ENVIRONMENTS, CUES + 1))
    params = AGENT.init(key, world[0], blank, jnp.zeros((1, ENVIRONMENTS), bool))

    def update(state, key):
        params, optimizer, before = state
        world, batch = rollout(params, before, key)
        returns = discounted_returns(batch)

        def epoch(_, state):
            gradients = jax.grad(ppo_loss)(state[0], before[0], batch, returns)
            changes, optimizer = OPTIMIZER.update(gradients, state[1])
            return optax.apply_updates(state[0], changes), optimizer

        params, optimizer = jax.lax.fori_loop(0, EPOCHS, epoch, (params, optimizer))
        return (params, optimizer, world), batch["reward"].sum() / batch["asked"].sum()

    start = (params, OPTIMIZER.init(params), world)
    return jax.lax.scan(update, start, jax.random.split(key, updates))[1]


def timed(name, function, keys):
    """Prints how long the function takes to trace, compile and run. Returns the last of those."""
    start = time.perf_counter()
    traced = jax.jit(function).trace(keys)
    tracing = time.perf_counter() - start
    compiled = traced.lower().compile()
    compiling = time.perf_counter() - start - tracing
    scores = compiled(keys).block_until_ready()
    running = time.perf_counter() - start - tracing - compiling
    print(f"{name}: traced in {tracing:.2f} s, compiled in {compiling:.2f}, ran in {running:.2f}")
    for seed, score in enumerate(scores):
        print(f"  seed {seed}: right answers went from {score[0]:.0%} to {score[-1]:.0%}")
    return running


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--updates", type=int, default=40)
    options = parser.parse_args()
    keys = jax.random.split(jax.random.key(0), options.seeds)
    train_all = jax.vmap(functools.partial(train, updates=options.updates))
    fused = timed("fused", jax_haste.fuse(train_all), keys)
    plain = timed("plain", train_all, keys)
    print(f"The whole of training, with its rollouts, is {plain / fused:.2f}x as fast when fused.")


if __name__ == "__main__":
    main()
