"""Soft actor-critic (Haarnoja 2018), with twin critics and a learned temperature α.

    y = r + g·(minᵢ Q̄ᵢ(s′, a′) − α·ln π(a′|s′)),   a′ from the current actor

`munchausen` adds 0.9·clip(α ln π(a|s), −1, 0) to r. Densities are those of the action scaled to
[−1, 1]. An n-step target leaves out the log-policy terms of the steps in between.
"""

import jax

from purejaxrl.core.agent import Metrics
from purejaxrl.core.spec import PyTree, Spec, action_to_unit
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config, heads
from purejaxrl.parts._critics import critic_regression, temperature
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._networks import Critics
from purejaxrl.parts._returns import td_target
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
    """The settings of SAC."""

    loss: str = _config.loss_setting()


def _critics(spec: Spec, config: Config) -> Critics:
    return Critics(spec, config.network, heads.Linear())


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, _critics(spec, config), config)


def _q_values(state: State, observation: PyTree, unit: jax.Array) -> jax.Array:
    return _critics(state.spec, state.config)(state.params["critics"], observation, unit)


def _critic_loss(
    params: PyTree, state: State, batch: Batch, noise: jax.Array
) -> tuple[jax.Array, Metrics]:
    critics = _critics(state.spec, state.config)
    ahead, next_unit, next_log_p = soft_lookahead(state, batch, noise)
    next_values = critics(state.target_params["critics"], ahead.next_observation, next_unit)
    target = td_target(ahead, next_values.min(axis=0) - temperature(state) * next_log_p)
    values = critics(params, batch.observation, action_to_unit(state.spec, batch.action))
    loss, metrics = critic_regression(state, batch, values, target)
    return loss, metrics | soft_metrics(state, ahead, next_log_p)


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take a gradient step on the critics and, when it is due, on the actor and α."""
    batch = checked_batch(state.spec, batch)
    state, noise = draw_noise(state, batch)
    state, metrics = minimize(state, _critic_loss, batch, noise[0], part="critics")
    return finish_update(improve_actor(state, batch, noise[1], _q_values)), metrics
