"""The half of continuous SAC that does not depend on the form of its critics."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics, Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec, action_from_unit, action_to_unit
from purejaxrl.core.transition import Batch, Lookahead
from purejaxrl.parts import heads
from purejaxrl.parts._acting import Decision, forward, jit_act
from purejaxrl.parts._critics import SoftConfig, first_soft_state, improve_soft_actor, temperature
from purejaxrl.parts._learning import State, next_key
from purejaxrl.parts._networks import Critics, Network


class SoftPolicyConfig(SoftConfig):
    target_entropy: float | None = setting(None, "In nats, on [−1, 1]. auto: −dim(A).")
    munchausen: bool = setting(False, "Add the scaled log-policy to the reward.")
    munchausen_scale: float = setting(0.9, "Its weight.", low=0, high=1, needs=("munchausen", True))
    munchausen_floor: float = setting(
        -1.0, "The clip on α ln π.", high=0, infinite=True, needs=("munchausen", True)
    )

    traits = Traits(actions="continuous", n_step=True, priorities=True)


def actor(spec: Spec, config: SoftPolicyConfig) -> Network:
    return Network(spec, config.network, heads.SquashedPolicy(*spec.action_shape))


def first_state(key: jax.Array, critics: Critics, config: SoftPolicyConfig) -> State:
    key, actor_key, critic_key = jax.random.split(key, 3)
    params = actor(critics.spec, config).init(actor_key)
    return first_soft_state(key, critics.spec, config, params, critics.init(critic_key))


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Sample the policy, or take its mode, and scale it to the action bounds."""
    policy, _, _ = forward(
        actor(state.spec, state.config), state.params["actor"], observation, None
    )
    return action_from_unit(state.spec, policy.sample(key) if explore else policy.mode()), (), {}


def draw_noise(state: State, batch: Batch) -> tuple[State, jax.Array]:
    """Draw the standard normal noise behind a′, and that behind the actor's own action."""
    state, key = next_key(state)
    return state, jax.random.normal(key, (2, *batch.action.shape), jnp.float32)


def soft_lookahead(
    state: State, batch: Batch, noise: jax.Array
) -> tuple[Lookahead, jax.Array, jax.Array]:
    """Return the lookahead, with any Munchausen term in its reward, then a′ and ln π(a′|s′)."""
    config, policy = state.config, actor(state.spec, state.config)
    ahead = batch.lookahead(config.gamma)
    if config.munchausen:
        taken = action_to_unit(state.spec, batch.action)
        log_p = policy(state.params["actor"], batch.observation).log_prob(taken)
        bonus = jnp.clip(temperature(state) * log_p, config.munchausen_floor, 0.0)
        ahead = ahead.replace(reward=ahead.reward + config.munchausen_scale * bonus)
    unit, next_log_p = policy(state.params["actor"], ahead.next_observation).transform(noise)
    return ahead, unit, next_log_p


def improve_actor(
    state: State,
    batch: Batch,
    noise: jax.Array,
    q_values: Callable[[State, PyTree, jax.Array], jax.Array],
) -> State:
    """Descend α·ln π(a|s) − minᵢ Qᵢ(s, a), with a from the actor, and tune α."""

    def loss(params: PyTree, state: State) -> tuple[jax.Array, jax.Array]:
        unit, log_p = actor(state.spec, state.config)(params, batch.observation).transform(noise)
        value = q_values(state, batch.observation, unit).min(axis=0)
        return batch.mean(temperature(state) * log_p - value), -log_p.mean()

    wanted = state.config.target_entropy
    return improve_soft_actor(state, loss, -noise.shape[-1] if wanted is None else wanted)


def soft_metrics(state: State, ahead: Lookahead, next_log_p: jax.Array) -> Metrics:
    """Return α, and the entropy at the next observations that are read."""
    goes_on = ahead.discount > 0
    entropy = jnp.where(goes_on, -next_log_p, 0.0).sum() / jnp.maximum(goes_on.sum(), 1)
    return {"temperature": temperature(state), "entropy": entropy}
