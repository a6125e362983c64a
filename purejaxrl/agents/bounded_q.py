"""Q-learning with bounded values, for dead-end discovery (Fatemi 2021).

    y = clip(clip(r) + g·clip(Q̄(s′, a*))),  where each clip is to the side's range

With γ = 1 and rewards of ±1 at the end, −Q of the `negative` side is the chance of the bad
outcome under the best later choices, and Q of the `positive` side the best chance of the good one.
The network's outputs are not clipped in the loss, so one that has left the range is pulled back.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._losses import regression, select
from purejaxrl.parts._q_learning import act, first_state, greedy_value, q_network
from purejaxrl.parts._returns import td_target

__all__ = ["Config", "State", "act", "greedy_actions", "init", "loss", "q_values", "update"]

_RANGES = {"negative": (-1.0, 0.0), "positive": (0.0, 1.0), "both": (-1.0, 1.0)}


class Config(_config.QConfig):
    """The settings of the bounded Q-learner."""

    gamma: float = 1.0
    side: str = setting(
        "both",
        "The range: negative [−1, 0], positive [0, 1] or both [−1, 1].",
        choices=tuple(_RANGES),
    )
    double: bool = _config.double_setting(True)
    loss: str = _config.loss_setting("huber")

    # No n-step view: in a sum of rewards, a good one would hide a bad one from the clip.
    traits = Traits(actions="discrete", priorities=True)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config)


def _bounded(config: Config, values: jax.Array) -> jax.Array:
    return jnp.clip(values, *_RANGES[config.side])


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config, network = state.config, q_network(state.spec, state.config)
    step = batch.replace(reward=_bounded(config, batch.reward)).one_step(config.gamma)
    next_value = greedy_value(
        network(state.target_params, step.next_observation),
        network(state.params, step.next_observation),
        config.double,
    )
    target = _bounded(config, td_target(step, _bounded(config, next_value)))
    q = select(network(params, batch.observation), batch.action)
    metrics = {"q": q.mean(), PRIORITY: jnp.abs(target - q)}
    return batch.mean(regression(target - q, config.loss)), metrics


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch."""
    state, metrics = minimize(state, _loss, checked_batch(state.spec, batch))
    return finish_update(state), metrics


@jax.jit
def loss(state: State, batch: Transition) -> jax.Array:
    """Return the loss that `update` would report, without updating."""
    return _loss(state.params, state, checked_batch(state.spec, batch))[0]


@jax.jit
def q_values(state: State, observation: PyTree) -> jax.Array:
    """Return the value of every action, clipped to the side's range: [..., actions]."""
    return _bounded(state.config, q_network(state.spec, state.config)(state.params, observation))


@jax.jit
def greedy_actions(state: State, observation: PyTree) -> jax.Array:
    """Return the best actions. Ties that only the clip makes go to the higher output."""
    return jnp.argmax(q_network(state.spec, state.config)(state.params, observation), axis=-1)
