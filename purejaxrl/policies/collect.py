"""Recording whole episodes of a random or a trained policy."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from purejaxrl import data
from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, random_action
from purejaxrl.core.transition import Transition
from purejaxrl.core.trees import reset_where, take
from purejaxrl.data._table import check_size
from purejaxrl.envs.adapter import Env, EnvState
from purejaxrl.policies.policy import Policy
from purejaxrl.policies.policy_header import check_fit
from purejaxrl.training.acting import start_episodes

_MOST_ENVS = 256
_MOST_STEPS = 128
_CHUNK_CELLS = 2**23
# The rest of a row: trajectory, step, reward and the two endings.
_OTHER_COLUMNS = 5

Playing = tuple[EnvState, PyTree]
"""The running environments, and the policy's carry for each."""


def collect(
    env: Env,
    policy: Policy | None,
    *,
    episodes: int,
    seed: int = 0,
    explore: bool = False,
    on_progress: Callable[[int], None] = lambda finished: None,
) -> data.Dataset:
    """Play whole episodes, with uniformly random actions if there is no `policy`.

    Of n environments, the i-th plays episodes i, i + n, ...: keeping whichever finish first would
    favour short ones. Only the rows that are kept outlive a chunk.
    """
    if policy is not None:
        check_fit(policy.spec, env.spec)
    features = sum(math.prod(array.shape) for array in jax.tree.leaves(env.spec.observation))
    columns = 2 * features + math.prod(env.spec.action_shape) + _OTHER_COLUMNS
    check_size("The recording", episodes, columns)
    limit = int(env.params.max_steps_in_episode)
    lanes = max(min(episodes, _MOST_ENVS, _CHUNK_CELLS // columns), 1)
    length = max(min(_MOST_STEPS, limit, _CHUNK_CELLS // (columns * lanes)), 1)

    playing_now, age = np.arange(lanes), np.zeros(lanes, np.int64)
    parts, owners, rows, finished = [], [], 0, 0
    for chunk in _chunks(env, policy, fresh_key(seed), lanes, length, explore):
        done = chunk.terminated | chunk.truncated
        episode = playing_now + lanes * (np.cumsum(done, axis=0) - done)
        wanted = episode < episodes
        parts.append(take(chunk, wanted))
        owners.append(episode[wanted])
        rows, finished = rows + len(owners[-1]), finished + int(np.sum(done & wanted))
        check_size("The recording", rows, columns)
        on_progress(finished)
        if finished == episodes:
            break
        playing_now = playing_now + lanes * done.sum(axis=0)
        age = np.where(done.any(axis=0), 0, age + length)
        if age.max() > limit:
            raise UsageError(
                f"An episode went on past max_steps_in_episode, {limit}. Count the steps in the "
                "state's `time`, or make `is_truncated` end the episode."
            )
    order = np.argsort(np.concatenate(owners), kind="stable")
    transitions = jax.tree.map(lambda *pieces: np.concatenate(pieces)[order], *parts)
    parts.clear()
    return data.from_transitions(transitions)


def fresh_key(seed: int) -> jax.Array:
    """Return a key apart from those that training derives from the same seed."""
    return jax.random.fold_in(jax.random.key(seed), np.uint32(2**32 - 1))


def _chunks(
    env: Env, policy: Policy | None, key: jax.Array, lanes: int, length: int, explore: bool
) -> Iterator[Any]:
    """Yield transitions as NumPy arrays shaped [time, environments], without end."""
    playing, key = _start(env, policy, key, lanes)
    while True:
        playing, key, chunk = _play(env, policy, playing, key, lanes, length, explore)
        yield jax.device_get(chunk)


@jax.jit(static_argnames="lanes")
def _start(
    env: Env, policy: Policy | None, key: jax.Array, lanes: int
) -> tuple[Playing, jax.Array]:
    keys = jax.random.split(key, lanes + 1)
    return tuple(start_episodes(policy and policy._actor(), env, keys[1:])), keys[0]


@jax.jit(static_argnames=("lanes", "length", "explore"))
def _play(
    env: Env,
    policy: Policy | None,
    playing: Playing,
    key: jax.Array,
    lanes: int,
    length: int,
    explore: bool,
) -> tuple[Playing, jax.Array, Transition]:
    def step(playing: Playing, key: jax.Array) -> tuple[Playing, Transition]:
        (envs, carry), keys = playing, jax.random.split(key, lanes + 1)
        if policy is None:
            action = random_action(env.spec, keys[0], lanes)
        else:
            action, carry, _ = policy._actor().act(
                envs.observation, keys[0], carry, explore=explore
            )
        envs, moved = jax.vmap(env.step)(keys[1:], envs, action)
        return (envs, reset_where(moved.done, carry)), moved

    keys = jax.random.split(key, length + 1)
    playing, chunk = jax.lax.scan(step, playing, keys[1:])
    return playing, keys[0], chunk
