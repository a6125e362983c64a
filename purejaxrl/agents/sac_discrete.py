"""Soft actor-critic for discrete actions (Christodoulou 2019): expectations are exact.

    V̄(s) = Σₐ π(a|s)·(minᵢ Q̄ᵢ(s, a) − α·ln π(a|s)),   y = r + g·V̄(s′)

The target entropy is a ratio of ln |A|. The paper's 0.98 often diverges; the default is lower.
"""

import math

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config, heads
from purejaxrl.parts._acting import Decision, forward, jit_act
from purejaxrl.parts._critics import (
    SoftConfig,
    critic_regression,
    first_soft_state,
    improve_soft_actor,
    temperature,
)
from purejaxrl.parts._distributions import Categorical
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._losses import select
from purejaxrl.parts._networks import Network
from purejaxrl.parts._q_learning import q_network
from purejaxrl.parts._returns import td_target

__all__ = ["Config", "State", "act", "init", "update"]


class Config(SoftConfig):
    """The settings of discrete SAC."""

    target_entropy_ratio: float = setting(0.5, "Target entropy over ln |A|.", low=0, high=1)
    loss: str = _config.loss_setting()

    traits = Traits(actions="discrete", n_step=True, priorities=True)


def _actor(spec: Spec, config: Config) -> Network:
    return Network(spec, config.network, heads.Policy(spec))


def _q_values(params: PyTree, state: State, observation: PyTree) -> jax.Array:
    network = q_network(state.spec, state.config)
    return jnp.stack([network(twin, observation) for twin in params])


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    key, actor_key, *critic_keys = jax.random.split(key, 4)
    critics = [q_network(spec, config).init(one) for one in critic_keys]
    return first_soft_state(key, spec, config, _actor(spec, config).init(actor_key), critics)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Sample the policy, or take its mode."""
    policy, _, _ = forward(
        _actor(state.spec, state.config), state.params["actor"], observation, None
    )
    return policy.sample(key) if explore else policy.mode(), (), {}


def _soft_value(state: State, policy: Categorical, twins: jax.Array) -> jax.Array:
    expected = jnp.sum(jax.nn.softmax(policy.logits) * twins.min(axis=0), axis=-1)
    return expected + temperature(state) * policy.entropy()


def _critic_loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    actor, ahead = _actor(state.spec, state.config), batch.lookahead(state.config.gamma)
    next_policy = actor(state.params["actor"], ahead.next_observation)
    next_twins = _q_values(state.target_params["critics"], state, ahead.next_observation)
    target = td_target(ahead, _soft_value(state, next_policy, next_twins))
    values = jax.vmap(select, (0, None))(_q_values(params, state, batch.observation), batch.action)
    loss, metrics = critic_regression(state, batch, values, target)
    entropy = actor(state.params["actor"], batch.observation).entropy().mean()
    return loss, metrics | {"temperature": temperature(state), "entropy": entropy}


def _actor_loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, jax.Array]:
    policy = _actor(state.spec, state.config)(params, batch.observation)
    twins = _q_values(state.params["critics"], state, batch.observation)
    return -batch.mean(_soft_value(state, policy, twins)), policy.entropy().mean()


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take a gradient step on the critics and, when it is due, on the actor and α."""
    batch = checked_batch(state.spec, batch)
    state, metrics = minimize(state, _critic_loss, batch, part="critics")
    target_entropy = state.config.target_entropy_ratio * math.log(state.spec.num_actions or 1)
    return finish_update(improve_soft_actor(state, _actor_loss, target_entropy, batch)), metrics
