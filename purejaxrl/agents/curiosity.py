"""The intrinsic curiosity module (Pathak 2017). It supplies a reward for any agent.

    loss = (1 − β)·L_inverse + β·L_forward,   L_forward = ½‖f(φ(s), a) − φ(s′)‖²
    intrinsic reward = η·L_forward

The inverse model recovers a from φ(s) and φ(s′): cross-entropy, or squared error for continuous
actions. Only its loss reaches the encoder φ.
"""

import jax
import jax.numpy as jnp
import optax

from purejaxrl.core.agent import Metrics
from purejaxrl.core.moments import Moments
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec, action_to_unit
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.parts import _config, _learning, heads
from purejaxrl.parts._learning import checked_config, finish_update, minimize, new_state
from purejaxrl.parts._networks import Network, vector_network

__all__ = ["Config", "State", "init", "intrinsic_reward", "update"]


class Config(_config.LearningConfig):
    """The settings of the curiosity module."""

    scale: float = setting(0.01, "η, the weight of the intrinsic reward.", low=0)
    forward_weight: float = setting(0.2, "β, the forward model's share of the loss.", low=0, high=1)
    features: int = setting(32, "The length of φ.", low=1)
    normalize: bool = setting(True, "Divide L_forward by its running deviation before η.")


class State(_learning.State):
    """An agent's state, and the running moments of the forward model's error."""

    surprise: Moments


def _networks(spec: Spec, config: Config) -> dict[str, Network]:
    size, actions = config.features, spec.num_actions or spec.action_shape[0]
    return {
        "encoder": Network(spec, config.network, heads.Linear(size)),
        "forward": vector_network(size + actions, size),
        "inverse": vector_network(2 * size, actions),
    }


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    networks = _networks(spec, config)
    key, *keys = jax.random.split(key, 1 + len(networks))
    params = {name: networks[name].init(one) for name, one in zip(networks, keys, strict=True)}
    return State(**vars(new_state(key, spec, config, params)), surprise=Moments.create())


def _errors(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Return L_inverse and L_forward for each transition."""
    spec, networks = state.spec, _networks(state.spec, state.config)
    now = networks["encoder"](params["encoder"], batch.observation)
    later = networks["encoder"](params["encoder"], batch.next_observation)
    guess = networks["inverse"](params["inverse"], jnp.concatenate([now, later], axis=-1))
    if spec.num_actions:
        action = jax.nn.one_hot(batch.action, spec.num_actions, dtype=jnp.float32)
        inverse = optax.softmax_cross_entropy(guess, action)
    else:
        action = action_to_unit(spec, batch.action)
        inverse = jnp.sum((guess - action) ** 2, axis=-1)
    now, later = jax.lax.stop_gradient((now, later))
    predicted = networks["forward"](params["forward"], jnp.concatenate([now, action], axis=-1))
    return inverse, 0.5 * jnp.sum((predicted - later) ** 2, axis=-1)


def _checked(state: State, batch: Transition) -> Batch:
    return checked_batch(state.spec, batch, over_time=jnp.ndim(getattr(batch, "reward", 0)) == 2)


@jax.jit
def intrinsic_reward(state: State, transitions: Transition) -> tuple[State, jax.Array]:
    """Return the reward of fresh transitions, and the state with its running deviation updated.

    Add it to their reward once, before they are stored, so that n-step sums include it.
    """
    _, surprise = _errors(state.params, state, _checked(state, transitions))
    if state.config.normalize:
        state = state.replace(surprise=state.surprise.update(surprise))
        surprise /= state.surprise.scale
    return state, state.config.scale * surprise


def _loss(params: PyTree, state: State, batch: Batch) -> tuple[jax.Array, Metrics]:
    inverse, forward = map(batch.mean, _errors(params, state, batch))
    beta = state.config.forward_weight
    return (1 - beta) * inverse + beta * forward, {"inverse_loss": inverse, "forward_loss": forward}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch or a rollout, always from its one-step view."""
    state, metrics = minimize(state, _loss, _checked(state, batch))
    return finish_update(state), metrics
