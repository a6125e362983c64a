"""The mechanics of learning: the state, schedules, gradient steps and target networks."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from purejaxrl.core.agent import check_actions
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import as_arrays, validate
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.trees import counter_field
from purejaxrl.parts._config import LearningConfig

_SCHEDULE_UPDATES_ALONE = 10_000
T = TypeVar("T")
S = TypeVar("S", bound="State")


class State(struct.PyTreeNode):
    """Everything that `update` needs. `target_params` is None where there is no target network."""

    params: PyTree
    target_params: PyTree
    opt_state: PyTree
    key: jax.Array
    updates: jax.Array = counter_field()
    config: Any
    spec: Spec = struct.field(pytree_node=False)


def checked_config(spec: Spec, config: T | None, kind: type[T]) -> T:
    """Return `config`, or the default one, validated and with arrays for leaves."""
    checked: Any = kind() if config is None else config
    if not isinstance(checked, kind):
        given = type(checked)
        raise UsageError(
            f"config must be {kind.__module__}.Config, not {given.__module__}.{given.__name__}."
        )
    if not isinstance(spec, Spec):
        raise UsageError(f"spec must be a Spec, such as env.spec, not {type(spec).__name__}.")
    validate(checked)
    if traits := getattr(checked, "traits", None):
        check_actions(type(checked).__module__.rpartition(".")[2], traits, spec)
    return as_arrays(checked)


def new_state(
    key: jax.Array,
    spec: Spec,
    config: LearningConfig,
    params: PyTree,
    *,
    target: PyTree = None,
    opt_state: PyTree = None,
) -> State:
    """Return a state before its first update. One optimiser covers `params` by default."""
    return State(
        params=params,
        # A copy, because one buffer cannot be donated twice.
        target_params=jax.tree.map(jnp.copy, target),
        opt_state=new_optimizer(config, params) if opt_state is None else opt_state,
        key=key,
        updates=jnp.zeros((), jnp.int32),
        config=config,
        spec=spec,
    )


def progress(state: State) -> jax.Array:
    """Return how much of the schedule has passed, from 0 to 1."""
    span = state.config.schedule_updates
    return jnp.minimum(state.updates / (_SCHEDULE_UPDATES_ALONE if span is None else span), 1.0)


def epsilon(state: State) -> jax.Array:
    """Return the present chance of a random action."""
    config = state.config
    fallen = jnp.minimum(progress(state) / config.epsilon_fraction, 1.0)
    return config.epsilon_start + fallen * (config.epsilon_end - config.epsilon_start)


def _direction(config: LearningConfig) -> optax.GradientTransformation:
    """Built on each use from the config's leaves, so that they can be traced and swept."""
    scale: Any = {"amsgrad": optax.scale_by_amsgrad, "rmsprop": optax.scale_by_rms}
    steps = [
        optax.clip_by_global_norm(config.max_grad_norm),
        scale.get(config.optimizer, optax.scale_by_adam)(eps=config.optimizer_epsilon),
    ]
    if config.optimizer == "adamw":
        steps.append(optax.add_decayed_weights(config.weight_decay))
    return optax.chain(*steps)


def new_optimizer(config: LearningConfig, params: PyTree) -> PyTree:
    """Return the optimiser's state for `params`."""
    return _direction(config).init(ravel_pytree(params)[0])


def _of(tree: PyTree, part: str | None) -> PyTree:
    return tree if part is None else tree[part]


def descend(state: S, grads: PyTree, part: str | None = None, rate: jax.Array | None = None) -> S:
    """Take one gradient step on all parameters, or on a `part` with an optimiser of its own."""
    config, params, opt_state = state.config, _of(state.params, part), _of(state.opt_state, part)
    rate = config.learning_rate if rate is None else rate
    rate = rate * (1 - config.learning_rate_decay * progress(state))
    # One vector for all leaves takes a third of the kernels, to compile and to launch.
    slopes, unravel = ravel_pytree(jax.lax.optimization_barrier(grads))
    direction, opt_state = _direction(config).update(slopes, opt_state, ravel_pytree(params)[0])
    change = unravel(jax.lax.optimization_barrier(rate * direction))
    params = jax.tree.map(jnp.subtract, params, change)
    if part is not None:
        params, opt_state = state.params | {part: params}, state.opt_state | {part: opt_state}
    return state.replace(params=params, opt_state=opt_state)


def minimize(
    state: S, loss: Callable[..., Any], *arguments: Any, part: str | None = None
) -> tuple[S, Any]:
    """Take one step down `loss(params, state, *arguments) -> (loss, metrics)`.

    With a `part`, the loss gets `params[part]`, and nothing else moves.
    """
    params = _of(state.params, part)
    (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(params, state, *arguments)
    return descend(state, grads, part), {"loss": value, **metrics}


def every(period: int, state: State, step: Callable[[State], State]) -> State:
    """Apply `step` on every `period`-th update."""
    if period == 1:
        return step(state)
    return jax.lax.cond((state.updates + 1) % period == 0, step, lambda same: same, state)


def finish_update(state: S) -> S:
    """Count the update, and move the target network if it is due."""
    state = state.replace(updates=state.updates + 1)
    if state.target_params is None:
        return state
    config = state.config
    rate = jnp.where(state.updates % config.target_period == 0, config.target_rate, 0.0)
    online = {part: state.params[part] for part in state.target_params}
    return state.replace(target_params=optax.incremental_update(online, state.target_params, rate))


def next_key(state: State) -> tuple[State, jax.Array]:
    """Take a key from the state's stream."""
    kept, key = jax.random.split(state.key)
    return state.replace(key=kept), key
