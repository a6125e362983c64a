"""SAC on a Gymnasium environment, from a plain Python loop with `act`, `update` and a buffer.

Nothing about the environment needs to be JAX, so the same loop fits any simulator or device.
"""

import argparse
import functools

import gymnasium
import jax
import numpy as np

import purejaxrl as rl
from purejaxrl.agents import sac
from purejaxrl.buffers import Replay

BATCH_SIZE = 128


@jax.jit
def decide(state, observation, key):
    key, act_key = jax.random.split(key)
    actions, _, _ = sac.act(state, observation[None], act_key)  # `act` takes a batch.
    return actions[0], key


# Donation lets JAX write into the buffer in place. Without it, each call would copy all of it.
@functools.partial(jax.jit, donate_argnums=0)
def remember(buffer, transition):
    return buffer.add(jax.tree.map(lambda x: x[None], transition))


@jax.jit
def learn(state, buffer, key):
    key, sample_key = jax.random.split(key)
    state, _ = sac.update(state, buffer.sample(sample_key, BATCH_SIZE))
    return state, key


def train(env, steps, warmup, seed):
    """Return the agent's final state."""
    env.action_space.seed(seed)
    observation, _ = env.reset(seed=seed)
    spec = rl.Spec.continuous(observation, env.action_space.low, env.action_space.high)
    key, init_key = jax.random.split(jax.random.key(seed))
    config = sac.Config(learning_rate=3e-3, gamma=0.97)
    state = jax.jit(sac.init, static_argnums=1)(init_key, spec, config)
    example = rl.Transition(observation, env.action_space.sample(), 0.0, observation, False, False)
    buffer = Replay.create(example, capacity=steps)

    episode_return = 0.0
    for step in range(1, steps + 1):
        if step <= warmup:
            action = env.action_space.sample()
        else:
            action, key = decide(state, observation, key)
            action = np.asarray(action)
        following, reward, terminated, truncated, _ = env.step(action)
        # Keep the two endings apart, and store the observation from before the reset: a time
        # limit is no true ending, so the agent must still bootstrap from where it stood.
        moved = rl.Transition(observation, action, float(reward), following, terminated, truncated)
        buffer = remember(buffer, moved)
        if step >= warmup:
            state, key = learn(state, buffer, key)

        observation, episode_return = following, episode_return + reward
        if terminated or truncated:
            print(f"step {step:6,}  return {episode_return:8.1f}")
            (observation, _), episode_return = env.reset(), 0.0
    return state


def evaluate(env, state, episodes, seed):
    """Return the mean return without exploration."""
    total, unused_key = 0.0, jax.random.key(0)
    for episode in range(episodes):
        (observation, _), done = env.reset(seed=seed + episode), False
        while not done:
            actions, _, _ = sac.act(state, observation[None], unused_key, explore=False)
            observation, reward, terminated, truncated, _ = env.step(np.asarray(actions)[0])
            total, done = total + reward, terminated or truncated
    return total / episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="too few steps to finish learning")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    steps, warmup, episodes = (400, 200, 1) if arguments.quick else (8_000, 600, 20)
    env = gymnasium.make("Pendulum-v1")
    state = train(env, steps, warmup, arguments.seed)
    score = evaluate(env, state, episodes, seed=1_000_000)
    print(f"Mean return after {steps:,} steps: {score:.1f}")


if __name__ == "__main__":
    main()
