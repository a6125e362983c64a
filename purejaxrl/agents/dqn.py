"""Deep Q-learning (Mnih 2015), with double Q (van Hasselt 2016) and dueling (Wang 2016).

    y = r + g·max Q̄(s′, ·)        double: y = r + g·Q̄(s′, argmax Q(s′, ·))

With `recurrent` it replays sequences from their stored carries (Kapturowski 2019).
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.core.trees import reset_where, take
from purejaxrl.parts import _config
from purejaxrl.parts._acting import first_carry
from purejaxrl.parts._learning import State, checked_config, epsilon, finish_update, minimize
from purejaxrl.parts._losses import regression, select
from purejaxrl.parts._q_learning import act, first_state, greedy_target, greedy_value, q_network
from purejaxrl.parts._returns import td_target

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.QConfig):
    """The settings of DQN."""

    double: bool = _config.double_setting(True)
    loss: str = _config.loss_setting()
    recurrent: bool = _config.recurrent_setting()
    carry_size: int = _config.carry_size_setting()
    burn_in: int = setting(
        0,
        "First steps of a sequence that only refresh the carry.",
        low=0,
        needs=("recurrent", True),
    )

    @property
    def traits(self) -> Traits:
        return Traits(actions="discrete", sequences=self.recurrent, n_step=True, priorities=True)

    def check_batch(self, shape: tuple[int, ...]) -> None:
        if self.recurrent and self.burn_in >= shape[0]:
            raise UsageError(
                f"agent.burn_in ({self.burn_in}) must be below memory.sequence_length ({shape[0]})."
            )


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config)


def _td_loss(
    state: State, batch: Batch, values: jax.Array, target: jax.Array
) -> tuple[jax.Array, Metrics]:
    q = select(values, batch.action)
    loss = batch.mean(regression(target - q, state.config.loss))
    return loss, {"q": q.mean(), PRIORITY: jnp.abs(target - q)}


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config = state.config
    target = greedy_target(state, batch.lookahead(config.gamma), config.double)
    return _td_loss(state, batch, q_network(state.spec, config)(params, batch.observation), target)


def _sequence_loss(params: PyTree, state: State, sequences: Batch) -> tuple[jax.Array, Metrics]:
    config, network = state.config, q_network(state.spec, state.config)
    burn_in, batch = (
        take(sequences, part) for part in (slice(config.burn_in), slice(config.burn_in, None))
    )

    def unroll(params: PyTree) -> tuple[jax.Array, jax.Array]:
        carry = first_carry(config, sequences)
        if config.burn_in:
            _, carries = network.unroll(params, burn_in.observation, carry, burn_in.done)
            carry = jax.lax.stop_gradient(reset_where(burn_in.done[-1], carries[-1]))
        values, carries = network.unroll(params, batch.observation, carry, batch.done)
        return values, network.step(params, batch.next_observation, carries)[0]

    values, next_values = unroll(params)
    next_value = greedy_value(unroll(state.target_params)[1], next_values, config.double)
    ahead = batch.lookahead(config.gamma)
    # A window of k steps from t bootstraps from the next observation of step t + k − 1.
    last = jnp.arange(len(next_value))[:, None] + ahead.steps - 1
    target = td_target(ahead, jnp.take_along_axis(next_value, last, axis=0))
    return _td_loss(state, batch, values, target)


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch, shaped [time, batch] if recurrent."""
    config = state.config
    batch = checked_batch(state.spec, batch, over_time=config.recurrent)
    config.check_batch(batch.reward.shape)
    state, metrics = minimize(state, _sequence_loss if config.recurrent else _loss, batch)
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
