"""Parallelised Q-network (Gallici 2024): Q(λ) on fresh rollouts, with no replay and no target.

    Gₜ = rₜ + gₜ·((1 − λ)·max Q(s′ₜ, ·) + λ·Gₜ₊₁)

Layer normalisation keeps it stable. It uses Adam where the paper has RAdam, and leaves the
inputs to `loop.normalize_observations` where the paper has BatchNorm.
"""

import flax.linen as nn
import jax
import optax

from purejaxrl.core.agent import Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition
from purejaxrl.networks.torso import Torso
from purejaxrl.parts import _config
from purejaxrl.parts._acting import first_carry
from purejaxrl.parts._learning import State, checked_config, epsilon, finish_update
from purejaxrl.parts._losses import select
from purejaxrl.parts._q_learning import act, first_state, q_network
from purejaxrl.parts._returns import lambda_returns
from purejaxrl.parts._rollouts import check_minibatches, checked_rollout, run_epochs

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.GreedyConfig):
    """The settings of PQN."""

    network: nn.Module = Torso(layer_norm=True)
    trace_lambda: float = _config.lambda_setting(0.65)
    n_step: int | None = _config.n_step_setting()
    epochs: int = setting(2, "Passes over each rollout.", low=1)
    minibatches: int = setting(4, "Gradient steps in each pass.", low=1)
    recurrent: bool = _config.recurrent_setting()
    carry_size: int = _config.carry_size_setting()

    traits = Traits(actions="discrete", on_policy=True)

    def check_batch(self, shape: tuple[int, ...]) -> None:
        check_minibatches(self, *shape)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config, target=False)


def _unroll(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, PyTree]:
    carry = first_carry(state.config, batch)
    return q_network(state.spec, state.config).unroll(params, batch.observation, carry, batch.done)


def _targets(state: State, batch: Batch) -> jax.Array:
    config, network = state.config, q_network(state.spec, state.config)
    _, carries = _unroll(state.params, state, batch)
    next_values, _ = network.step(state.params, batch.next_observation, carries)
    return lambda_returns(
        batch.one_step(config.gamma),
        next_values.max(axis=-1),
        batch.done,
        trace_lambda=config.trace_lambda,
        n_step=config.n_step,
    )


def _loss(params: PyTree, state: State, data: tuple[Batch, jax.Array]) -> tuple[jax.Array, Metrics]:
    batch, target = data
    q = select(_unroll(params, state, batch)[0], batch.action)
    return optax.l2_loss(target - q).mean(), {"q": q.mean()}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Fix the targets of a rollout, shaped [time, environments], and fit them over epochs."""
    batch = checked_rollout(state.spec, batch)
    state, metrics = run_epochs(state, _loss, (batch, _targets(state, batch)))
    return finish_update(state), metrics | {"epsilon": epsilon(state)}
