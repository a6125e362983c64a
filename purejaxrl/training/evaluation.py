"""The mean return of a policy that neither explores nor learns."""

import jax
import jax.numpy as jnp

from purejaxrl.envs.adapter import Env
from purejaxrl.training.acting import Episodes, act_and_step, start_episodes
from purejaxrl.training.learner import Actor
from purejaxrl.training.philox import fold_in

_Playing = tuple[jax.Array, jax.Array, jax.Array, Episodes]


def mean_return(
    actor: Actor, env: Env, key: jax.Array, episodes: int | jax.Array, *, at_once: int
) -> jax.Array:
    """Return the mean of `episode_returns`, playing only `at_once` episodes at a time."""

    def add_round(index: jax.Array, total: jax.Array) -> jax.Array:
        first = index * at_once
        returns = episode_returns(actor, env, key, at_once, first)
        return total + jnp.where(first + jnp.arange(at_once) < episodes, returns, 0.0).sum()

    return jax.lax.fori_loop(0, -(-episodes // at_once), add_round, jnp.float32(0)) / episodes


def episode_returns(
    actor: Actor, env: Env, key: jax.Array, episodes: int, first: int | jax.Array = 0
) -> jax.Array:
    """Play one episode in each of `episodes` environments, so that short ones are not favoured.

    They are numbered from `first`, and an environment's keys depend only on `key` and its number.
    """
    own = jax.vmap(fold_in, (None, 0))(key, first + jnp.arange(episodes))

    def keys_at(time: int | jax.Array) -> jax.Array:
        return jax.vmap(fold_in, (0, None))(own, time)

    def unfinished(loop: _Playing) -> jax.Array:
        time, running, *_ = loop
        return running.any() & (time < env.params.max_steps_in_episode)

    def step(loop: _Playing) -> _Playing:
        time, running, returns, under_way = loop
        keys = keys_at(2 * time + 1)[0], keys_at(2 * time + 2)
        under_way, transition = act_and_step(actor, env, under_way, *keys, explore=False)
        returns += jnp.where(running, transition.reward, 0.0)
        return time + 1, running & ~transition.done, returns, under_way

    zeros = jnp.zeros(episodes, jnp.float32)
    first_step = jnp.int32(0), zeros == 0, zeros, start_episodes(actor, env, keys_at(0))
    return jax.lax.while_loop(unfinished, step, first_step)[2]
