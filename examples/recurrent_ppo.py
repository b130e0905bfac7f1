"""Trains recurrent PPO agents for several seeds at once, on a task that needs memory.

Each episode opens with a cue. After a random wait the agent is asked for it, and earns 1 if it is
right. Rollouts take single steps. Updates run whole sequences with resets, as one launch for all
seeds.
"""

import argparse

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

import flax_layers

CUES, ENVIRONMENTS, STEPS, EPOCHS, DISCOUNT = 4, 32, 32, 3, 0.9


class Agent(nn.Module):
    def setup(self):
        self.rnn, self.head = flax_layers.GRU(32, time_major=True), nn.Dense(CUES + 1)

    def outputs(self, y):
        out = self.head(y)
        return nn.log_softmax(out[..., :CUES]), out[..., CUES]

    def __call__(self, carry, observations, resets):
        return self.outputs(self.rnn(observations, initial_carry=carry, resets=resets))

    def step(self, carry, observation, resets):
        carry, y = self.rnn.step(carry, observation, resets=resets)
        return carry, self.outputs(y)


AGENT, OPTIMIZER = Agent(), optax.adam(0.01)


def rollout(params, world, key):
    """`world` is the agent's carry, and each environment's cue and steps left."""

    def step(world, key):
        carry, cue, left = world
        cue_key, wait_key, action_key = jax.random.split(key, 3)
        reset = left == 0
        cue = jnp.where(reset, jax.random.randint(cue_key, cue.shape, 0, CUES), cue)
        left = jnp.where(reset, jax.random.randint(wait_key, left.shape, 2, 7), left) - 1
        asked = left == 0
        observation = jnp.column_stack([nn.one_hot(cue, CUES) * reset[:, None], asked])
        carry, (policy, value) = AGENT.apply(params, carry, observation, reset, method="step")
        action = jax.random.categorical(action_key, policy)
        record = {"observation": observation, "reset": reset, "action": action, "policy": policy}
        return (carry, cue, left), {
            **record,
            "value": value,
            "asked": asked,
            "reward": asked * (action == cue),
        }

    return jax.lax.scan(step, world, jax.random.split(key, STEPS))


def ppo_loss(params, carry, batch):
    def discount(later, now):
        total = now["reward"] + DISCOUNT * later * ~now["asked"]
        return total, total

    returns = jax.lax.scan(discount, batch["value"][-1], batch, reverse=True)[1]
    policy, value = AGENT.apply(params, carry, batch["observation"], batch["reset"])
    ratio = jnp.exp(jnp.take_along_axis(policy - batch["policy"], batch["action"][..., None], -1))[
        ..., 0
    ]
    advantage = returns - batch["value"]
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 0.8, 1.2) * advantage)
    return (0.5 * jnp.square(value - returns) - gain).mean()


def train(key, updates):
    """Returns the share of right answers in each rollout."""
    world = (jnp.zeros((ENVIRONMENTS, 32)), *jnp.zeros((2, ENVIRONMENTS), int))
    params = AGENT.init(key, None, jnp.zeros((1, 1, CUES + 1)), None)

    def update(state, key):
        params, optimizer, before = state
        world, batch = rollout(params, before, key)

        def epoch(_, state):
            changes, optimizer = OPTIMIZER.update(
                jax.grad(ppo_loss)(state[0], before[0], batch), state[1]
            )
            return optax.apply_updates(state[0], changes), optimizer

        params, optimizer = jax.lax.fori_loop(0, EPOCHS, epoch, (params, optimizer))
        return (params, optimizer, world), batch["reward"].sum() / batch["asked"].sum()

    return jax.lax.scan(
        update, (params, OPTIMIZER.init(params), world), jax.random.split(key, updates)
    )[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--updates", type=int, default=40)
    options = parser.parse_args()
    keys = jax.random.split(jax.random.key(0), options.seeds)
    scores = jax.jit(jax.vmap(lambda key: train(key, options.updates)))(keys)
    for seed, score in enumerate(scores):
        print(f"seed {seed}: right answers went from {score[0]:.0%} to {score[-1]:.0%}")


if __name__ == "__main__":
    main()
