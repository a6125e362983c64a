"""SARSA (Rummery and Niranjan 1994), with optional λ-returns and no target network.

    y = r + g·Q(s′, a′)

a′ is the action that was really taken next. So a rollout's last step only supplies a′, and the
next rollout starts with it again. At a time limit, a′ is drawn at the final observation.
"""

import jax
import numpy as np

from purejaxrl.core.agent import Metrics, Traits
from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition
from purejaxrl.parts import _config
from purejaxrl.parts._acting import first_carry
from purejaxrl.parts._learning import (
    State,
    checked_config,
    epsilon,
    finish_update,
    minimize,
    next_key,
)
from purejaxrl.parts._losses import regression, select
from purejaxrl.parts._q_learning import act, first_state, q_network
from purejaxrl.parts._returns import lambda_returns
from purejaxrl.parts._rollouts import checked_rollout, next_actions, split_off_next_actions

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.GreedyConfig):
    """The settings of SARSA."""

    trace_lambda: float = _config.lambda_setting(0.0)
    n_step: int | None = _config.n_step_setting()
    loss: str = _config.loss_setting()
    recurrent: bool = _config.recurrent_setting()
    carry_size: int = _config.carry_size_setting()

    traits = Traits(actions="discrete", on_policy=True, overlap=1)

    def check(self, prefix: str) -> None:
        super().check(prefix)
        # λ is 0 by default here, so whoever asks for n-step SARSA would get one step.
        known = not isinstance(self.trace_lambda, jax.core.Tracer)
        if (self.n_step or 1) > 1 and known and not np.any(self.trace_lambda):
            raise UsageError(
                f"{prefix}n_step has no effect while {prefix}trace_lambda is 0. "
                "Set that to 1 for n-step returns."
            )


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config, target=False)


def _loss(
    params: PyTree, state: State, rollout: Batch, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    config, network = state.config, q_network(state.spec, state.config)
    batch, taken = split_off_next_actions(rollout)
    carry = first_carry(config, batch)
    values, carries = network.unroll(params, batch.observation, carry, batch.done)
    next_values, _ = network.step(params, batch.next_observation, carries)
    target = lambda_returns(
        batch.one_step(config.gamma),
        select(next_values, next_actions(state, key, batch, taken, next_values)),
        batch.done,
        trace_lambda=config.trace_lambda,
        n_step=config.n_step,
    )
    q = select(values, batch.action)
    return regression(target - q, config.loss).mean(), {"q": q.mean()}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on all but the last step of a [time, environments] rollout."""
    state, key = next_key(state)
    state, metrics = minimize(state, _loss, checked_rollout(state.spec, batch), key)
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
