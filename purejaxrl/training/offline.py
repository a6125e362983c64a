"""Training from fixed data: the loop's `learn` alone, for many seeds on all devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Protocol, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from purejaxrl.core.agent import Metrics
from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree
from purejaxrl.core.trees import take
from purejaxrl.training.loop import learn
from purejaxrl.training.memory import Memory
from purejaxrl.training.philox import cheap_key

S = TypeVar("S")
_EVALUATIONS = 40
_RUNS = "runs"


class OfflineLearner(Protocol[S]):
    """The pure functions of one run. It is a static argument of `jit`, so it must be hashable."""

    def init(self, key: jax.Array, config: PyTree) -> tuple[S, jax.Array]:
        """Return the first state, and the key from which all its batches are drawn."""

    def update(self, state: S, batch: PyTree) -> tuple[S, Metrics]:
        """Take one gradient step."""

    def evaluate(self, state: S, data: PyTree) -> PyTree:
        """Return a tree of scalars, such as losses on held-out data."""


class FixedMemory(struct.PyTreeNode):
    """Base of a `Memory` that training never changes. A subclass adds its data and `draw`."""

    def feed_back(self, slots: jax.Array | None, metrics: Metrics) -> Self:
        return self


def evaluation_updates(updates: int) -> np.ndarray:
    """Return the counts of updates at which `train_offline` evaluates. The last is `updates`."""
    return np.unique(-(-np.arange(1, _EVALUATIONS + 1) * updates // _EVALUATIONS)).astype(np.int32)


def train_offline(
    learner: OfflineLearner[S],
    config: PyTree,
    memory: Memory,
    evaluation_data: PyTree,
    *,
    seeds: Sequence[Sequence[int]],
    updates: int,
    on_progress: Callable[[int], None],
    vectorize: bool = True,
) -> tuple[S, PyTree]:
    """Train one run for each seed. The data is held once on each device, for all its runs.

    Args:
        learner: What is trained.
        config: Passed to `learner.init`.
        memory: Draws the batches.
        evaluation_data: Passed to `learner.evaluate`.
        seeds: For each run, the integers that fix its randomness.
        updates: Gradient steps of each run.
        on_progress: Called after each evaluation with the updates made so far.
        vectorize: Train the runs of a device together, under `vmap`, and not one after another.
            Only rounding differs.

    Returns:
        The final states, with a leading axis of runs, and the results of `learner.evaluate` as
        NumPy arrays [evaluations, runs].
    """
    per_device = -(-len(seeds) // jax.local_device_count())
    mesh = Mesh(np.array(jax.local_devices()[: -(-len(seeds) // per_device)]), (_RUNS,))
    # Every device gets the same number of runs; the spare ones repeat others and are dropped.
    words = [np.random.SeedSequence(seed).generate_state(2) for seed in seeds]
    runs = _init(learner, vectorize, np.resize(words, (per_device * mesh.size, 2)), config)
    states, keys = jax.device_put(runs, NamedSharding(mesh, P(_RUNS)))
    data = jax.device_put((memory, evaluation_data), NamedSharding(mesh, P()))
    history, start = [], np.int32(0)
    for stop in evaluation_updates(updates):
        states, results = _advance(learner, vectorize, mesh, states, keys, (*data, start, stop))
        history.append(take(jax.device_get(results), slice(len(seeds))))
        if not np.isfinite(jax.tree.leaves(history[-1])).all():
            raise UsageError(f"Training diverged by update {stop:,}. Lower learning_rate.")
        on_progress(int(stop))
        start = stop
    states = take(jax.device_get(states), slice(len(seeds)))
    return states, jax.tree.map(lambda *results: np.stack(results), *history)


def _map(function: Callable[[PyTree], PyTree], runs: PyTree, vectorize: bool) -> PyTree:
    return jax.vmap(function)(runs) if vectorize else jax.lax.map(function, runs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _init(learner: OfflineLearner[S], vectorize: bool, words: jax.Array, config: PyTree) -> PyTree:
    keys = jax.random.wrap_key_data(words, impl="threefry2x32")
    return _map(lambda key: learner.init(cheap_key(key), config), keys, vectorize)


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=3)
def _advance(
    learner: OfflineLearner[S],
    vectorize: bool,
    mesh: Mesh,
    states: S,
    keys: jax.Array,
    shared: PyTree,
) -> tuple[S, PyTree]:
    def one_run(state: S, key: jax.Array, shared: PyTree) -> tuple[S, PyTree]:
        memory, evaluation_data, start, stop = shared
        one = jnp.ones((), jnp.float32)

        def step(update: jax.Array, state: S) -> S:
            # A batch depends only on its number, so the places of evaluations change nothing.
            batch_key = jax.random.fold_in(key, update)
            return learn(learner.update, state, memory, batch_key, 1, gamma=one, progress=one)[0]

        state = jax.lax.fori_loop(start, stop, step, state)
        return state, learner.evaluate(state, evaluation_data)

    @jax.shard_map(mesh=mesh, in_specs=(P(_RUNS), P()), out_specs=P(_RUNS), check_vma=False)
    def on_device(runs: tuple[S, jax.Array], shared: PyTree) -> tuple[S, PyTree]:
        return _map(lambda run: one_run(run[0], run[1], shared), runs, vectorize)

    return on_device((states, keys), shared)
