"""The mean return of a policy that neither explores nor learns."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxrl.core.spec import PyTree, Spec, blank_observation
from purejaxrl.core.trees import zeros_like
from purejaxrl.envs.adapter import Env
from purejaxrl.training.learner import Actor


def decision_shapes(actor: Actor, spec: Spec, rows: int, key: jax.Array) -> tuple[Any, Any, Any]:
    """Return the shapes of the actions, the carry and the extras that `act` gives."""

    def decide(actor: Actor, key: jax.Array) -> Any:
        return actor.act(blank_observation(spec, rows), key, None, explore=True)

    return jax.eval_shape(decide, actor, key)


def blank_carry(actor: Actor, spec: Spec, rows: int, key: jax.Array) -> PyTree:
    """Return the carry of `rows` new episodes."""
    return zeros_like(decision_shapes(actor, spec, rows, key)[1])


def episode_returns(actor: Actor, env: Env, key: jax.Array, episodes: int) -> jax.Array:
    """Play one episode in each of `episodes` environments, so that short ones are not favoured."""
    reset_key, key = jax.random.split(key)

    def unfinished(loop: tuple[Any, ...]) -> jax.Array:
        time, running, *_ = loop
        return running.any() & (time < env.params.max_steps_in_episode)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        time, running, returns, envs, carry = loop
        keys = jax.random.split(jax.random.fold_in(key, time), episodes + 1)
        action, carry, _ = actor.act(envs.observation, keys[0], carry, explore=False)
        envs, moved = jax.vmap(env.step)(keys[1:], envs, action)
        returns += jnp.where(running, moved.reward, 0.0)
        return time + 1, running & ~moved.done, returns, envs, carry

    first = (
        jnp.zeros((), jnp.int32),
        jnp.ones(episodes, bool),
        jnp.zeros(episodes, jnp.float32),
        jax.vmap(env.reset)(jax.random.split(reset_key, episodes)),
        blank_carry(actor, env.spec, episodes, key),
    )
    return jax.lax.while_loop(unfinished, step, first)[2]
