"""Advantage actor-critic (Mnih 2016), synchronous, for discrete or continuous actions.

    loss = c_v·(G − V(s))² − A·ln π(a|s) − c_H·H

A is GAE's advantage (Schulman 2016). `gae_lambda` 0 gives one-step TD, and 1 the return over
`n_step` steps.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._policy_gradient import (
    PolicyGradientConfig,
    act,
    first_state,
    sampled,
    targets_and_advantages,
    unroll,
)
from purejaxrl.parts._rollouts import checked_rollout

__all__ = ["Config", "State", "act", "init", "update"]


class Config(PolicyGradientConfig):
    """The settings of A2C."""

    normalize_advantages: bool = False


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    return first_state(key, spec, checked_config(spec, config, Config))


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config = state.config
    target, advantage = targets_and_advantages(state, batch)
    policy, _ = unroll("actor", params, state, batch)
    value, _ = unroll("critic", params, state, batch)
    policy_loss = -jnp.mean(advantage * policy.log_prob(sampled(state, batch)))
    value_loss = jnp.mean((target - value) ** 2)
    entropy = policy.entropy().mean()
    loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
    return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a rollout shaped [time, environments]."""
    state, metrics = minimize(state, _loss, checked_rollout(state.spec, batch))
    return finish_update(state), metrics
