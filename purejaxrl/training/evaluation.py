"""The mean return of a policy that neither explores nor learns."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxrl.core.spec import PyTree, Spec, blank_observation
from purejaxrl.core.trees import zeros_like
from purejaxrl.envs.adapter import Env
from purejaxrl.training.learner import Actor
from purejaxrl.training.philox import fold_in


def decision_shapes(actor: Actor, spec: Spec, rows: int, key: jax.Array) -> tuple[Any, Any, Any]:
    """Return the shapes of the actions, the carry and the extras that `act` gives."""

    def decide(actor: Actor, key: jax.Array) -> Any:
        return actor.act(blank_observation(spec, rows), key, None, explore=True)

    return jax.eval_shape(decide, actor, key)


def blank_carry(actor: Actor, spec: Spec, rows: int, key: jax.Array) -> PyTree:
    """Return the carry of `rows` new episodes."""
    return zeros_like(decision_shapes(actor, spec, rows, key)[1])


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

    def unfinished(loop: tuple[Any, ...]) -> jax.Array:
        time, running, *_ = loop
        return running.any() & (time < env.params.max_steps_in_episode)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        time, running, returns, envs, carry = loop
        act_key = keys_at(2 * time + 1)[0]
        action, carry, _ = actor.act(envs.observation, act_key, carry, explore=False)
        envs, moved = jax.vmap(env.step)(keys_at(2 * time + 2), envs, action)
        returns += jnp.where(running, moved.reward, 0.0)
        return time + 1, running & ~moved.done, returns, envs, carry

    start = (
        jnp.zeros((), jnp.int32),
        jnp.ones(episodes, bool),
        jnp.zeros(episodes, jnp.float32),
        jax.vmap(env.reset)(keys_at(0)),
        blank_carry(actor, env.spec, episodes, key),
    )
    return jax.lax.while_loop(unfinished, step, start)[2]
