"""Quantile regression DQN (Dabney 2018).

    uᵢⱼ = r + g·θ̄ⱼ(s′, a*) − θᵢ(s, a)        τᵢ = (i + ½)/N
    loss = Σᵢ meanⱼ |τᵢ − 1(uᵢⱼ < 0)|·Huber_κ(uᵢⱼ)/κ

The priority is the TD error of the means.
"""

import jax
import jax.numpy as jnp
import optax

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config
from purejaxrl.parts._acting import Decision, choose, forward, jit_act
from purejaxrl.parts._learning import State, checked_config, epsilon, finish_update, minimize
from purejaxrl.parts._losses import select
from purejaxrl.parts._networks import Network
from purejaxrl.parts._q_learning import first_state, q_network
from purejaxrl.parts._returns import bootstrap

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.QConfig):
    """The settings of QR-DQN."""

    quantiles: int = setting(16, "N, the quantiles per action.", low=1)
    huber_threshold: float = setting(1.0, "κ, where the loss turns linear.", above=0)
    double: bool = _config.double_setting(False)

    traits = Traits(actions="discrete", n_step=True, priorities=True)


def _network(spec: Spec, config: Config) -> Network:
    return q_network(spec, config, outputs=config.quantiles)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, _network(spec, config), config)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Pick actions ε-greedily by the mean of their quantiles."""
    quantiles, _, _ = forward(_network(state.spec, state.config), state.params, observation, carry)
    return choose(state, quantiles.mean(axis=-1), key, explore), (), {}


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config, network = state.config, _network(state.spec, state.config)
    ahead = batch.lookahead(config.gamma)
    later = network(state.target_params, ahead.next_observation)
    judge = network(state.params, ahead.next_observation) if config.double else later
    best = jnp.argmax(judge.mean(axis=-1), axis=-1)
    target = bootstrap(ahead.reward[:, None], ahead.discount[:, None], select(later, best))
    quantiles = select(network(params, batch.observation), batch.action)
    error = target[:, :, None] - quantiles[:, None, :]
    levels = (jnp.arange(config.quantiles)[None, None] + 0.5) / config.quantiles
    huber = optax.huber_loss(error, delta=config.huber_threshold) / config.huber_threshold
    losses = jnp.sum(jnp.abs(levels - (error < 0)) * huber, axis=(1, 2)) / config.quantiles
    priority = jnp.abs(target.mean(axis=-1) - quantiles.mean(axis=-1))
    return batch.mean(losses), {"q": quantiles.mean(), PRIORITY: priority}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch."""
    state, metrics = minimize(state, _loss, checked_batch(state.spec, batch))
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
