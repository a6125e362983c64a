"""Deep successor features (Kulkarni 2016): Q(s, a) = ψ(s, a)·w.

    loss = mean_f (sg φ(s′) + g·sg ψ(s′, a′) − ψ(s, a))²
         + c_r·(φ(s′)·w − r)² + c_s·mean (decode(φ(s′)) − s′)²

Under replay a′ is greedy and ψ has a target network; `on_policy` takes a′ as `sarsa` does.
Unlike the paper's, ψ has a torso of its own and does not read φ, which keeps moving.
"""

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import PRIORITY, Metrics, Traits
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec, blank_observation
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.core.trees import merge_leading
from purejaxrl.networks.torso import as_vector
from purejaxrl.parts import _config, heads
from purejaxrl.parts._acting import Decision, batch_rows, choose, jit_act
from purejaxrl.parts._learning import (
    State,
    checked_config,
    epsilon,
    finish_update,
    minimize,
    new_state,
    next_key,
)
from purejaxrl.parts._losses import select
from purejaxrl.parts._networks import Network, vector_network
from purejaxrl.parts._returns import bootstrap
from purejaxrl.parts._rollouts import checked_rollout, next_actions, split_off_next_actions

__all__ = ["Config", "State", "act", "init", "refit_reward_weights", "update"]


class Config(_config.GreedyConfig):
    """The settings of the successor-feature agent."""

    learn_features: bool = setting(True, "Learn φ. Otherwise φ is the flattened observation.")
    features: int = setting(16, "The length of φ.", low=1, needs=("learn_features", True))
    reconstruction_weight: float = setting(1.0, "c_s.", low=0, needs=("learn_features", True))
    reward_weight: float = setting(1.0, "c_r.", low=0)
    contextual: bool = setting(False, "Make w a function of the observation, not one vector.")
    on_policy: bool = setting(False, "Learn from fresh rollouts and the actions taken.")
    target_period: int = setting(
        50, "Updates between moves of ψ's target.", low=1, needs=("on_policy", False)
    )
    target_rate: float = setting(
        1.0, "How far it moves.", above=0, high=1, needs=("on_policy", False)
    )

    @property
    def traits(self) -> Traits:
        on_policy = self.on_policy
        return Traits(
            actions="discrete",
            on_policy=on_policy,
            overlap=int(on_policy),
            priorities=not on_policy,
        )


def _sizes(spec: Spec, config: Config) -> tuple[int, int]:
    """The lengths of a flattened observation and of φ."""
    cells = jax.eval_shape(lambda: as_vector(spec, blank_observation(spec, 1))).shape[-1]
    return cells, config.features if config.learn_features else cells


def _networks(spec: Spec, config: Config) -> dict[str, Network]:
    assert spec.num_actions
    cells, size = _sizes(spec, config)
    networks = {
        "successors": Network(spec, config.network, heads.ActionValues(spec.num_actions, size))
    }
    if config.learn_features:
        networks["encoder"] = Network(spec, config.network, heads.Linear(size))
        networks["decoder"] = vector_network(size, cells)
    if config.contextual:
        networks["context"] = Network(spec, config.network, heads.Linear(size))
    return networks


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    config = checked_config(spec, config, Config)
    networks, size = _networks(spec, config), _sizes(spec, config)[1]
    key, *keys = jax.random.split(key, 1 + len(networks))
    params = {name: networks[name].init(one) for name, one in zip(networks, keys, strict=True)}
    params["reward_weights"] = jnp.zeros((1 + config.contextual * size, size), jnp.float32)
    target = None if config.on_policy else {"successors": params["successors"]}
    return new_state(key, spec, config, params, target=target)


def _apply(name: str, params: PyTree, state: State, inputs: PyTree) -> jax.Array:
    return _networks(state.spec, state.config)[name](params[name], inputs)


def _features(params: PyTree, state: State, observation: PyTree) -> jax.Array:
    if state.config.learn_features:
        return _apply("encoder", params, state, observation)
    return as_vector(state.spec, observation)


def _context(params: PyTree, state: State, observation: PyTree) -> jax.Array:
    """w(s) is this times `reward_weights`: linear in them, so that a refit has a closed form."""
    ones = jnp.ones((batch_rows(state.spec, observation), 1), jnp.float32)
    if not state.config.contextual:
        return ones
    return jnp.concatenate([ones, _apply("context", params, state, observation)], axis=-1)


def _weights(params: PyTree, state: State, observation: PyTree) -> jax.Array:
    return _context(params, state, observation) @ params["reward_weights"]


def _q_values(state: State, observation: PyTree) -> jax.Array:
    successors = _apply("successors", state.params, state, observation)
    return jnp.sum(successors * _weights(state.params, state, observation)[:, None], axis=-1)


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Pick actions ε-greedily by ψ·w."""
    batch_rows(state.spec, observation)
    return choose(state, _q_values(state, observation), key, explore), (), {}


def _loss(
    params: PyTree, state: State, batch: Batch, next_action: jax.Array
) -> tuple[jax.Array, Metrics]:
    config = state.config
    features = _features(params, state, batch.next_observation)
    source = state.params if config.on_policy else state.target_params
    later = select(_apply("successors", source, state, batch.next_observation), next_action)
    discount = jnp.broadcast_to(batch.one_step(config.gamma).discount[:, None], features.shape)
    target = bootstrap(jax.lax.stop_gradient(features), discount, later)
    successors = select(_apply("successors", params, state, batch.observation), batch.action)
    weights = _weights(params, state, batch.observation)
    errors = jnp.mean((target - successors) ** 2, axis=-1)
    metrics = {
        "successor_loss": batch.mean(errors),
        "reward_loss": batch.mean((jnp.sum(features * weights, axis=-1) - batch.reward) ** 2),
        "q": jnp.sum(successors * weights, axis=-1).mean(),
    }
    loss = metrics["successor_loss"] + config.reward_weight * metrics["reward_loss"]
    if config.learn_features:
        missed = _apply("decoder", params, state, features) - as_vector(
            state.spec, batch.next_observation
        )
        metrics["reconstruction_loss"] = batch.mean(jnp.mean(missed**2, axis=-1))
        loss += config.reconstruction_weight * metrics["reconstruction_loss"]
    return loss, metrics if config.on_policy else metrics | {PRIORITY: jnp.sqrt(errors)}


@jax.jit
def update(state: State, batch: Transition) -> tuple[State, Metrics]:
    """Take one gradient step on a batch, or if `on_policy` on a rollout as `sarsa` takes it."""
    if state.config.on_policy:
        batch, taken = merge_leading(split_off_next_actions(checked_rollout(state.spec, batch)))
        state, key = next_key(state)
        next_action = next_actions(
            state, key, batch, taken, _q_values(state, batch.next_observation)
        )
    else:
        batch = checked_batch(state.spec, batch)
        if batch.n_step is not None:
            raise UsageError("Successor features are learned one step at a time: set n_step to 1.")
        next_action = jnp.argmax(_q_values(state, batch.next_observation), axis=-1)
    state, metrics = minimize(state, _loss, batch, next_action)
    return finish_update(state), metrics | {"epsilon": epsilon(state)}


@jax.jit
def refit_reward_weights(state: State, batch: Transition, *, ridge: float = 1e-6) -> State:
    """Fit w alone to the rewards of a new task, by least squares, and keep all else.

    `act` is then greedy for the new rewards over the old policy's ψ. `ridge` penalises ‖w‖².
    """
    batch = checked_batch(state.spec, batch)
    context = _context(state.params, state, batch.observation)
    features = _features(state.params, state, batch.next_observation)
    design = (context[:, :, None] * features[:, None, :]).reshape(len(features), -1)
    root_weight = jnp.sqrt(
        jnp.broadcast_to(1.0 if batch.weight is None else batch.weight, batch.reward.shape)
        / len(design)
    )
    # The penalty as extra rows: normal equations would square the condition number.
    size = design.shape[-1]
    rows = jnp.concatenate([root_weight[:, None] * design, jnp.sqrt(ridge) * jnp.eye(size)])
    solution = jnp.linalg.lstsq(rows, jnp.pad(root_weight * batch.reward, (0, size)), rcond=1e-7)[0]
    weights = solution.reshape(context.shape[-1], -1).astype(jnp.float32)
    return state.replace(params=state.params | {"reward_weights": weights})
