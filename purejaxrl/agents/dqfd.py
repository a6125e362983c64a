"""Deep Q-learning from demonstrations (Hester 2018), double and dueling.

loss = Huber(δ₁) + λ₁·Huber(δₙ) + λ₂·is_demo·J_E + λ₃·Σθ²
J_E = max_b [Q(s, b) + m·1(b ≠ a)] − Q(s, a)
"""

import jax
import jax.numpy as jnp
import optax

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config
from purejaxrl.parts._learning import State, checked_config, finish_update, minimize
from purejaxrl.parts._losses import select
from purejaxrl.parts._q_learning import act, first_state, greedy_target, q_network

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.QConfig):
    """The settings of DQfD."""

    dueling: bool = True
    epsilon_start: float = 0.01
    epsilon_end: float = 0.01
    double: bool = _config.double_setting(True)
    margin: float = setting(0.8, "m, by which the expert's action must lead.", low=0)
    n_step_weight: float = setting(1.0, "λ₁, on the n-step loss.", low=0)
    margin_weight: float = setting(1.0, "λ₂, on the margin loss.", low=0)
    l2_weight: float = setting(1e-5, "λ₃, on the sum of squared parameters.", low=0)

    traits = Traits(actions="discrete", n_step=True, priorities=True, demonstrations=True)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    return first_state(key, q_network(spec, config), config)


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    config = state.config
    if batch.is_demo is None:
        raise UsageError("dqfd needs batch.is_demo: create the buffer with demos=, or set it.")
    values = q_network(state.spec, config)(params, batch.observation)
    q = select(values, batch.action)
    one_step_error = greedy_target(state, batch.one_step(config.gamma), config.double) - q
    n_step_error = greedy_target(state, batch.lookahead(config.gamma), config.double) - q
    margins = config.margin * (1 - jax.nn.one_hot(batch.action, values.shape[-1]))
    shortfall = jnp.max(values + margins, axis=-1) - q
    terms = {
        "one_step_loss": batch.mean(optax.huber_loss(one_step_error)),
        "n_step_loss": batch.mean(optax.huber_loss(n_step_error)),
        "margin_loss": batch.mean(jnp.where(batch.is_demo, shortfall, 0.0)),
    }
    loss = (
        terms["one_step_loss"]
        + config.n_step_weight * terms["n_step_loss"]
        + config.margin_weight * terms["margin_loss"]
        + config.l2_weight * sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(params))
    )
    shares = {"q": q.mean(), "demo_share": jnp.mean(batch.is_demo, dtype=jnp.float32)}
    return loss, terms | shares | {PRIORITY: jnp.abs(one_step_error)}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch that says which rows are demonstrations."""
    state, metrics = minimize(state, _loss, checked_batch(state.spec, batch))
    return finish_update(state), metrics
