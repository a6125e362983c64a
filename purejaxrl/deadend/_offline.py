"""Offline training: the library's one loop, over a memory that never changes."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxrl.core.agent import Metrics
from purejaxrl.core.transition import Batch, Transition, as_batch
from purejaxrl.core.trees import take
from purejaxrl.training.loop import learn
from purejaxrl.training.memory import Memory
from purejaxrl.training.philox import cheap_key

S = TypeVar("S")
_CHECKPOINTS = 40
_STREAMS = ("ensemble", "encoder")


class FixedRows(struct.PyTreeNode):
    """Uniform batches, except that `extra` rows of each come from the bad endings alone.

    With `reweight`, a row's weight is its chance under uniform draws over its chance here.
    """

    rows: Transition
    bad: jax.Array
    batch_size: int = struct.field(pytree_node=False)
    extra: int = struct.field(pytree_node=False)
    reweight: bool = struct.field(pytree_node=False)

    def draw(self, key: jax.Array, gamma: jax.Array, progress: jax.Array) -> tuple[Batch, None]:
        count, uniform = len(self.rows.reward), self.batch_size - self.extra
        limits = np.repeat(np.array([count, len(self.bad)], np.int32), [uniform, self.extra])
        index = jax.random.randint(key, limits.shape, 0, limits)
        index = jnp.concatenate([index[:uniform], self.bad[index[uniform:]]])
        batch = as_batch(take(self.rows, index))
        if not (self.extra and self.reweight):
            return batch, None
        drawn = uniform + is_bad_ending(batch) * (self.extra * count / len(self.bad))
        return batch.replace(weight=self.batch_size / drawn), None

    def feed_back(self, drawn: None, metrics: Metrics) -> "FixedRows":
        return self


def is_bad_ending(rows: Transition) -> jax.Array:
    """Tell which rows end a trajectory with a negative reward."""
    return rows.terminated & (rows.reward < 0)


def advance(
    update: Callable[[S, Any], tuple[S, Metrics]],
    state: S,
    memory: Memory,
    key: jax.Array,
    start: jax.Array,
    stop: jax.Array,
) -> S:
    """Make the updates from `start` to `stop`. How they are cut into calls changes nothing."""
    one = jnp.ones((), jnp.float32)

    def step(number: jax.Array, state: S) -> S:
        drawing = jax.random.fold_in(key, number)
        return learn(update, state, memory, drawing, 1, gamma=one, progress=one)[0]

    return jax.lax.fori_loop(start, stop, step, state)


def checkpoints(updates: int) -> np.ndarray:
    """Return the counts of updates after which the losses are measured."""
    return np.unique(-(-np.arange(1, _CHECKPOINTS + 1) * updates // _CHECKPOINTS)).astype(np.int32)


def random_key(seed: int, stream: str, member: int = 0) -> jax.Array:
    """Return a key that is independent of those of other seeds, streams and members."""
    words = np.random.SeedSequence([seed, _STREAMS.index(stream), member]).generate_state(2)
    return cheap_key(jax.random.wrap_key_data(jnp.asarray(words), impl="threefry2x32"))
