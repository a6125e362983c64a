"""Munchausen DQN (Vieillard 2020).

    V̄(s) = τ·logsumexp(Q̄(s, ·)/τ)        τ ln π(a|s) = Q̄(s, a) − V̄(s)
    y = r + α·clip(τ ln π(a|s), l₀, 0) + g·V̄(s′)

An n-step target leaves out the log-policy terms of the steps in between.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config
from purejaxrl.parts._learning import State, checked_config, epsilon, finish_update, minimize
from purejaxrl.parts._losses import regression, select
from purejaxrl.parts._q_learning import act, first_state, q_network
from purejaxrl.parts._returns import td_target

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.QConfig):
    """The settings of Munchausen DQN."""

    temperature: float = setting(0.03, "τ, of the softmax policy.", above=0)
    munchausen_scale: float = setting(0.9, "α. At 0 this is soft DQN.", low=0, high=1)
    munchausen_floor: float = setting(-1.0, "l₀, the clip on τ ln π.", high=0, infinite=True)
    reg_weight: float = setting(0.0, "Adds this times Q(s, a) to the loss.", low=0)
    loss: str = _config.loss_setting()

    traits = Traits(actions="discrete", n_step=True, priorities=True)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config)


def _soft_value(values: jax.Array, temperature: jax.Array) -> jax.Array:
    best = values.max(axis=-1)
    return best + temperature * jax.nn.logsumexp((values - best[:, None]) / temperature, axis=-1)


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config, network = state.config, q_network(state.spec, state.config)
    ahead = batch.lookahead(config.gamma)
    now = network(state.target_params, batch.observation)
    later = network(state.target_params, ahead.next_observation)
    log_policy = select(now, batch.action) - _soft_value(now, config.temperature)
    bonus = config.munchausen_scale * jnp.clip(log_policy, config.munchausen_floor, 0.0)
    target = bonus + td_target(ahead, _soft_value(later, config.temperature))
    q = select(network(params, batch.observation), batch.action)
    loss = batch.mean(regression(target - q, config.loss) + config.reg_weight * q)
    return loss, {"q": q.mean(), "bonus": bonus.mean(), PRIORITY: jnp.abs(target - q)}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch."""
    state, metrics = minimize(state, _loss, checked_batch(state.spec, batch))
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
