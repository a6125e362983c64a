"""What the Q-learners share: their network, their first state and their greedy bootstrap."""

from typing import Any

import jax
import jax.numpy as jnp

from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Lookahead
from purejaxrl.parts import heads
from purejaxrl.parts._acting import Decision, carry_size, choose, forward, jit_act
from purejaxrl.parts._learning import State, new_state
from purejaxrl.parts._losses import select
from purejaxrl.parts._networks import Network
from purejaxrl.parts._returns import td_target


def q_network(spec: Spec, config: Any, **head: Any) -> Network:
    """Return the network of Q-values, dueling and recurrent where the config says so."""
    assert spec.num_actions
    values = heads.ActionValues(spec.num_actions, dueling=getattr(config, "dueling", False), **head)
    size = carry_size(config) if hasattr(config, "recurrent") else 0
    return Network(spec, config.network, values, size)


def first_state(key: jax.Array, network: Network, config: Any, *, target: bool = True) -> State:
    """Return a state whose target network, if it has one, equals the online one."""
    key, params_key = jax.random.split(key)
    params = network.init(params_key)
    return new_state(key, network.spec, config, params, target=params if target else None)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Pick actions ε-greedily, or greedily when not exploring."""
    network = q_network(state.spec, state.config)
    values, carry, extras = forward(network, state.params, observation, carry)
    return choose(state, values, key, explore), carry, extras


def greedy_value(target_values: jax.Array, online_values: jax.Array, double: bool) -> jax.Array:
    """Return max Q̄, or with `double`, Q̄ of the action that the online network prefers."""
    if double:
        return select(target_values, jnp.argmax(online_values, axis=-1))
    return target_values.max(axis=-1)


def greedy_target(state: State, ahead: Lookahead, double: bool) -> jax.Array:
    """Return r + g·`greedy_value`(s′) for a feed-forward network."""
    network = q_network(state.spec, state.config)
    target_values = network(state.target_params, ahead.next_observation)
    online_values = network(state.params, ahead.next_observation)
    return td_target(ahead, greedy_value(target_values, online_values, double))
