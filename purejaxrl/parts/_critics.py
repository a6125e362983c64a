"""What off-policy actor-critics share: the critics' regression and a learned temperature."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch
from purejaxrl.parts import _config
from purejaxrl.parts._learning import State, descend, every, new_optimizer, new_state
from purejaxrl.parts._losses import regression


class SoftConfig(_config.ActorCriticConfig):
    """Actor-critics that maximise entropy too."""

    temperature: float = setting(0.2, "α at the start: the weight of the entropy.", above=0)
    temperature_learning_rate: float | None = setting(
        None, "0 keeps α fixed. auto: the same as learning_rate.", low=0
    )


def critic_regression(
    state: State, batch: Batch, values: jax.Array, target: jax.Array
) -> tuple[jax.Array, Metrics]:
    """Sum the losses of [critics, batch] values. The priority is their mean absolute error."""
    error = target[None] - values
    loss = batch.mean(regression(error, state.config.loss).sum(axis=0))
    return loss, {"q": values.mean(), PRIORITY: jnp.abs(error).mean(axis=0)}


def first_soft_state(
    key: jax.Array, spec: Spec, config: SoftConfig, actor: PyTree, critics: PyTree
) -> State:
    """Return a state with one optimiser each for the actor, the critics and the temperature."""
    params = {
        "actor": actor,
        "critics": critics,
        "log_temperature_gain": jnp.zeros((), jnp.float32),
    }
    opt_state = {name: new_optimizer(config, part) for name, part in params.items()}
    return new_state(key, spec, config, params, target={"critics": critics}, opt_state=opt_state)


def temperature(state: State) -> jax.Array:
    """Return α."""
    return state.config.temperature * jnp.exp(state.params["log_temperature_gain"])


def improve_soft_actor(
    state: State, loss: Callable[..., Any], target_entropy: jax.Array | float, *arguments: Any
) -> State:
    """Descend `loss -> (loss, entropy)`, and move ln α down by the entropy's excess."""
    config = state.config

    def improve(state: State) -> State:
        grads, entropy = jax.grad(loss, has_aux=True)(state.params["actor"], state, *arguments)
        state = descend(state, grads, "actor", config.actor_learning_rate)
        rate = config.temperature_learning_rate
        return descend(state, entropy - target_entropy, "log_temperature_gain", rate)

    return every(config.actor_period, state, improve)
