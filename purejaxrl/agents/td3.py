"""Twin delayed DDPG (Fujimoto 2018).

    y = r + g·minᵢ Q̄ᵢ(s′, clip(μ̄(s′) + clip(noise))),   the actor ascends Q₁(s, μ(s))

All noise is in units of half of each dimension's own range.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec, action_from_unit, action_to_unit
from purejaxrl.core.transition import Batch, Lookahead, Transition, checked_batch
from purejaxrl.core.trees import take
from purejaxrl.parts import _config, heads
from purejaxrl.parts._acting import Decision, forward, jit_act
from purejaxrl.parts._critics import critic_regression
from purejaxrl.parts._learning import (
    State,
    checked_config,
    descend,
    every,
    finish_update,
    minimize,
    new_optimizer,
    new_state,
    next_key,
)
from purejaxrl.parts._networks import Critics, Network
from purejaxrl.parts._returns import td_target

__all__ = ["Config", "State", "act", "init", "update"]


class Config(_config.ActorCriticConfig):
    """The settings of TD3."""

    actor_period: int = 2
    target_period: int = 2
    critics: int = setting(2, "Critics, of which the target takes the lowest.", low=1)
    noise: str = setting(
        "gaussian", "Exploration noise; ou is Ornstein-Uhlenbeck.", choices=("gaussian", "ou")
    )
    noise_scale: float = setting(0.2, "σ of the exploration noise.", low=0)
    ou_theta: float = setting(0.15, "θ, the pull to zero.", low=0, high=1, needs=("noise", "ou"))
    target_noise: float = setting(0.2, "σ of the noise on the target's action.", low=0)
    target_noise_clip: float = setting(0.5, "The most that it may be.", low=0)
    loss: str = _config.loss_setting()

    traits = Traits(actions="continuous", n_step=True, priorities=True)


def _actor(spec: Spec, config: Config) -> Network:
    return Network(spec, config.network, heads.DeterministicPolicy(*spec.action_shape))


def _critics(spec: Spec, config: Config) -> Critics:
    return Critics(spec, config.network, heads.Linear(), config.critics)


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    key, actor_key, critic_key = jax.random.split(key, 3)
    params = {
        "actor": _actor(spec, config).init(actor_key),
        "critics": _critics(spec, config).init(critic_key),
    }
    opt_state = {name: new_optimizer(config, part) for name, part in params.items()}
    return new_state(key, spec, config, params, target=params, opt_state=opt_state)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Take the actor's action, plus noise when exploring. The carry is the correlated noise."""
    config = state.config
    unit, _, _ = forward(_actor(state.spec, config), state.params["actor"], observation, None)
    noise = config.noise_scale * jax.random.normal(key, unit.shape, unit.dtype)
    if config.noise == "ou" and carry is not None:
        noise += (1 - config.ou_theta) * carry
    action = action_from_unit(state.spec, unit + noise if explore else unit)
    return action, noise if config.noise == "ou" else (), {}


def _target(state: State, ahead: Lookahead, key: jax.Array) -> jax.Array:
    spec, config, params = state.spec, state.config, state.target_params
    unit = _actor(spec, config)(params["actor"], ahead.next_observation)
    noise = config.target_noise * jax.random.normal(key, unit.shape, unit.dtype)
    unit += jnp.clip(noise, -config.target_noise_clip, config.target_noise_clip)
    values = _critics(spec, config)(
        params["critics"], ahead.next_observation, jnp.clip(unit, -1, 1)
    )
    return td_target(ahead, values.min(axis=0))


def _critic_loss(
    params: PyTree, state: State, batch: Batch, key: jax.Array
) -> tuple[jax.Array, Metrics]:
    target = _target(state, batch.lookahead(state.config.gamma), key)
    unit = action_to_unit(state.spec, batch.action)
    return critic_regression(
        state, batch, _critics(state.spec, state.config)(params, batch.observation, unit), target
    )


def _actor_loss(params: PyTree, state: State, batch: Batch) -> jax.Array:
    unit = _actor(state.spec, state.config)(params, batch.observation)
    first = take(state.params["critics"], slice(1))
    return -batch.mean(_critics(state.spec, state.config)(first, batch.observation, unit)[0])


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take a gradient step on the critics and, when it is due, one on the actor."""
    config, batch = state.config, checked_batch(state.spec, batch)
    state, key = next_key(state)
    state, metrics = minimize(state, _critic_loss, batch, key, part="critics")

    def improve_actor(state: State) -> State:
        grads = jax.grad(_actor_loss)(state.params["actor"], state, batch)
        return descend(state, grads, "actor", config.actor_learning_rate)

    return finish_update(every(config.actor_period, state, improve_actor)), metrics
