"""Proximal policy optimisation (Schulman 2017), for discrete or continuous actions.

    loss = −min(ρ·A, clip(ρ, 1 − ε, 1 + ε)·A) + c_v·(G − V(s))² − c_H·H,   ρ = π(a|s)/π_old(a|s)

Targets G and advantages A are fixed once per rollout. The value loss is not clipped.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition
from purejaxrl.parts._acting import stored
from purejaxrl.parts._learning import State, checked_config, finish_update
from purejaxrl.parts._policy_gradient import (
    PolicyGradientConfig,
    act,
    first_state,
    sampled,
    targets_and_advantages,
    unroll,
)
from purejaxrl.parts._rollouts import check_minibatches, checked_rollout, run_epochs

__all__ = ["Config", "State", "act", "init", "update"]


class Config(PolicyGradientConfig):
    """The settings of PPO."""

    clip: float = setting(0.2, "ε, how far the ratio may move.", above=0)
    epochs: int = setting(4, "Passes over each rollout.", low=1)
    minibatches: int = setting(4, "Gradient steps in each pass.", low=1)

    def check_batch(self, shape: tuple[int, ...]) -> None:
        check_minibatches(self, *shape)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    return first_state(key, spec, checked_config(spec, config, Config))


def _loss(
    params: PyTree, state: State, data: tuple[Batch, jax.Array, jax.Array]
) -> tuple[jax.Array, Metrics]:
    config, (batch, target, advantage) = state.config, data
    policy, _ = unroll("actor", params, state, batch)
    value, _ = unroll("critic", params, state, batch)
    log_ratio = policy.log_prob(sampled(state, batch)) - stored(batch, "log_prob", batch.reward)
    ratio = jnp.exp(log_ratio)
    clipped = jnp.clip(ratio, 1 - config.clip, 1 + config.clip)
    policy_loss = -jnp.minimum(ratio * advantage, clipped * advantage).mean()
    value_loss = jnp.mean((target - value) ** 2)
    entropy = policy.entropy().mean()
    loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
    return loss, {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "approx_kl": jnp.mean(ratio - 1 - log_ratio),
        "clipped_share": jnp.mean(ratio != clipped, dtype=jnp.float32),
    }


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Learn from a rollout shaped [time, environments], over epochs of minibatches."""
    batch = checked_rollout(state.spec, batch)
    state, metrics = run_epochs(state, _loss, (batch, *targets_and_advantages(state, batch)))
    return finish_update(state), metrics
