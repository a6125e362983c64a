"""What on-policy agents share: minibatches, and the actions that really followed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from purejaxrl.core.agent import Metrics
from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition, checked_batch
from purejaxrl.core.trees import merge_leading, take
from purejaxrl.parts._acting import choose
from purejaxrl.parts._learning import State, minimize, next_key

_MOST_INDEX_BITS = 14


def checked_rollout(spec: Spec, transitions: Transition) -> Batch:
    """Return a batch shaped [time, environments], refusing what only replay provides."""
    batch = checked_batch(spec, transitions, over_time=True)
    if batch.n_step is not None or batch.weight is not None:
        raise UsageError("An on-policy agent takes plain rollouts, without n_step or weight.")
    return batch


def check_minibatches(config: Any, time: int, envs: int) -> None:
    """Refuse minibatches that would leave some of a rollout out."""
    if config.recurrent and envs % config.minibatches:
        raise UsageError(
            f"agent.minibatches ({config.minibatches}) must divide loop.num_envs ({envs}): "
            "a recurrent agent trains on whole sequences."
        )
    if time * envs % config.minibatches:
        raise UsageError(
            f"agent.minibatches ({config.minibatches}) must divide the rollout, "
            f"loop.rollout_steps × loop.num_envs = {time} × {envs} = {time * envs}."
        )


def run_epochs(state: State, loss: Callable[..., Any], data: PyTree) -> tuple[State, Metrics]:
    """Descend `loss(params, state, minibatch)` over shuffled minibatches of [time, envs] data.

    A recurrent agent gets whole sequences, and any other one step of many environments.
    """
    config = state.config
    time, envs = jax.tree.leaves(data)[0].shape[:2]
    check_minibatches(config, time, envs)
    if not config.recurrent:
        data, envs = take(merge_leading(data), None), time * envs
    state, key = next_key(state)
    order = permutations(key, config.epochs, envs).reshape(config.epochs * config.minibatches, -1)

    def step(state: State, columns: jax.Array) -> tuple[State, Metrics]:
        minibatch = jax.tree.map(lambda x: x.at[:, columns].get(mode="promise_in_bounds"), data)
        return minimize(state, loss, minibatch)

    state, metrics = jax.lax.scan(step, state, order)
    return state, jax.tree.map(jnp.mean, metrics)


def permutations(key: jax.Array, count: int, size: int) -> jax.Array:
    """Return `count` shuffles of 0 to `size` − 1."""
    bits = size.bit_length()
    if bits > _MOST_INDEX_BITS:
        return jax.vmap(lambda one: jax.random.permutation(one, size))(jax.random.split(key, count))
    # One sort of plain integers, random above and the index below, beats a keyed sort.
    noise = jax.random.bits(key, (count, size), jnp.uint32) << bits
    shuffled = jnp.sort(noise | jnp.arange(size, dtype=jnp.uint32)[None], stable=False)
    return (shuffled & (2**bits - 1)).astype(jnp.int32)


def split_off_next_actions(batch: Batch) -> tuple[Batch, jax.Array]:
    """Return all steps but the last, and the action that followed each."""
    if len(batch.action) < 2:
        raise UsageError("This agent needs at least two steps: the last only supplies an action.")
    return take(batch, slice(-1)), batch.action[1:]


def next_actions(
    state: State, key: jax.Array, batch: Batch, taken: jax.Array, next_values: jax.Array
) -> jax.Array:
    """Return a′. After a time limit the action taken is another episode's, so one is drawn."""
    return jnp.where(batch.done, choose(state, next_values, key, explore=True), taken)
