"""Categorical DQN (Bellemare 2017), with the options that make up Rainbow.

    target = project(r + g·z with the probabilities p̄(s′, a*)),   a* = argmax Σ z·p̄(s′, ·)

The loss and the priority are the cross-entropy between that target and p(s, a).
"""

import jax
import jax.numpy as jnp
import optax

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config, _support
from purejaxrl.parts._acting import Decision, batch_rows, choose, jit_act
from purejaxrl.parts._learning import (
    State,
    checked_config,
    epsilon,
    finish_update,
    minimize,
    next_key,
)
from purejaxrl.parts._losses import expectation, select
from purejaxrl.parts._networks import Network
from purejaxrl.parts._q_learning import first_state, q_network

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.QConfig):
    """The settings of C51."""

    atoms: int = _support.atoms_setting()
    min_return: float = _support.min_return_setting()
    max_return: float = _support.max_return_setting()
    double: bool = _config.double_setting(False)
    noisy: bool = setting(False, "Explore with a head of two noisy layers.")

    traits = Traits(actions="discrete", n_step=True, priorities=True)
    warnings = _support.support_warnings

    def check(self, prefix: str) -> None:
        super().check(prefix)
        _support.check_support(self, prefix)


def _network(spec: Spec, config: Config) -> Network:
    return q_network(spec, config, outputs=config.atoms, noisy=config.noisy)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, _network(spec, config), config)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Pick the action with the best mean return; ε and noisy layers apply when exploring."""
    batch_rows(state.spec, observation)
    noise_key, key = jax.random.split(key)
    network = _network(state.spec, state.config)
    logits = network(state.params, observation, noise_key if explore else None)
    return choose(state, expectation(logits, _support.support(state.config)), key, explore), (), {}


def _loss(params: PyTree, state: State, batch: Batch, key: jax.Array) -> tuple[jax.Array, Metrics]:
    config, network = state.config, _network(state.spec, state.config)
    ahead, atoms = batch.lookahead(config.gamma), _support.support(config)
    noise = jax.random.split(key, 3)
    next_logits = network(state.target_params, ahead.next_observation, noise[0])
    judge = (
        network(state.params, ahead.next_observation, noise[1]) if config.double else next_logits
    )
    best = jnp.argmax(expectation(judge, atoms), axis=-1)
    probabilities = jax.nn.softmax(select(next_logits, best))
    target, edges = _support.categorical_target(ahead, atoms[None], probabilities, atoms)
    logits = select(network(params, batch.observation, noise[2]), batch.action)
    cross_entropy = optax.softmax_cross_entropy(logits, target)
    metrics = {"q": expectation(logits, atoms).mean(), PRIORITY: cross_entropy}
    return batch.mean(cross_entropy), metrics | edges


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch."""
    state, key = next_key(state)
    state, metrics = minimize(state, _loss, checked_batch(state.spec, batch), key)
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
