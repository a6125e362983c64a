"""Soft actor-critic with categorical critics over fixed atoms z (Bellemare 2017).

    target = project(r + g·(z − α·ln π(a′|s′)) with the probabilities p̄ᵢ(s′, a′))

i is the twin with the lower expected value. The loss and the priority are the cross-entropy,
and the actor ascends Σ z·p. `munchausen` works as in `sac`.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics
from purejaxrl.core.spec import PyTree, Spec, action_to_unit
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _support, heads
from purejaxrl.parts._critics import temperature
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._losses import expectation
from purejaxrl.parts._networks import Critics
from purejaxrl.parts._soft_policy import (
    SoftPolicyConfig,
    act,
    draw_noise,
    first_state,
    improve_actor,
    soft_lookahead,
    soft_metrics,
)

__all__ = ["Config", "State", "act", "init", "update"]


class Config(SoftPolicyConfig):
    """The settings of categorical SAC."""

    atoms: int = _support.atoms_setting()
    min_return: float = _support.min_return_setting()
    max_return: float = _support.max_return_setting()

    warnings = _support.support_warnings

    def check(self, prefix: str) -> None:
        super().check(prefix)
        _support.check_support(self, prefix)


def _critics(spec: Spec, config: Config) -> Critics:
    return Critics(spec, config.network, heads.Linear(config.atoms))


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, _critics(spec, config), config)


def _q_values(state: State, observation: PyTree, unit: jax.Array) -> jax.Array:
    logits = _critics(state.spec, state.config)(state.params["critics"], observation, unit)
    return expectation(logits, _support.support(state.config))


def _critic_loss(
    params: PyTree, state: State, batch: Batch, noise: jax.Array
) -> tuple[jax.Array, Metrics]:
    critics, atoms = _critics(state.spec, state.config), _support.support(state.config)
    ahead, next_unit, next_log_p = soft_lookahead(state, batch, noise)
    first, second = critics(state.target_params["critics"], ahead.next_observation, next_unit)
    first_is_lower = expectation(first, atoms) <= expectation(second, atoms)
    probabilities = jax.nn.softmax(jnp.where(first_is_lower[:, None], first, second))
    soft_atoms = atoms[None] - temperature(state) * next_log_p[:, None]
    target, edges = _support.categorical_target(ahead, soft_atoms, probabilities, atoms)
    logits = critics(params, batch.observation, action_to_unit(state.spec, batch.action))
    cross_entropy = -jnp.sum(target[None] * jax.nn.log_softmax(logits), axis=-1)
    metrics = {"q": expectation(logits, atoms).mean(), PRIORITY: cross_entropy.mean(axis=0)}
    metrics |= edges | soft_metrics(state, ahead, next_log_p)
    return batch.mean(cross_entropy.sum(axis=0)), metrics


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take a gradient step on the critics and, when it is due, on the actor and α."""
    batch = checked_batch(state.spec, batch)
    state, noise = draw_noise(state, batch)
    state, metrics = minimize(state, _critic_loss, batch, noise[0], part="critics")
    return finish_update(improve_actor(state, batch, noise[1], _q_values)), metrics
