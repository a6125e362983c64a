"""Train pairs of D- and R-networks on the same batches, a pair a seed, over all devices."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from purejaxrl.agents import bounded_q
from purejaxrl.core.agent import Metrics
from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.core.transition import Batch, Transition
from purejaxrl.core.trees import take
from purejaxrl.deadend._config import SIDES, Config
from purejaxrl.deadend._offline import FixedRows, advance, checkpoints, is_bad_ending, random_key

Pair = dict[str, bounded_q.State]
_SEEDS = "seeds"
_ROWS_PER_CHECK = 8192


def state_spec(width: int, actions: int) -> Spec:
    """Return the spec of networks that read states of `width` numbers."""
    return Spec.discrete(jax.ShapeDtypeStruct((width,), jnp.float32), actions)


@functools.partial(jax.jit, static_argnums=0)
def _first_pairs(spec: Spec, keys: jax.Array, agents: dict[str, bounded_q.Config]) -> Pair:
    def first_pair(key: jax.Array) -> Pair:
        pairs = zip(agents, jax.random.split(key), strict=True)
        return {side: bounded_q.init(key, spec, agents[side]) for side, key in pairs}

    return jax.vmap(first_pair)(keys)


def _update(pair: Pair, batch: Batch) -> tuple[Pair, Metrics]:
    return {side: bounded_q.update(state, batch)[0] for side, state in pair.items()}, {}


@functools.partial(jax.jit, static_argnums=0, donate_argnums=1)
def _train_until(mesh: Mesh, pairs: Pair, *shared: Any) -> tuple[Pair, PyTree]:
    def one_seed(
        pair: Pair, memory: FixedRows, samples: dict[str, Transition], start: Any, stop: Any
    ) -> tuple[Pair, PyTree]:
        pair = advance(_update, pair, memory, pair["d"].key, start, stop)
        return pair, {
            side: {part: bounded_q.loss(state, rows) for part, rows in samples.items()}
            | {"value": _mean_value(state, samples["training"])}
            for side, state in pair.items()
        }

    def on_device(pairs: Pair, shared: tuple[Any, ...]) -> tuple[Pair, PyTree]:
        return jax.vmap(lambda pair: one_seed(pair, *shared))(pairs)

    specs: dict[str, Any] = {"in_specs": (P(_SEEDS), P()), "out_specs": P(_SEEDS)}
    return jax.shard_map(on_device, mesh=mesh, check_vma=False, **specs)(pairs, shared)


def _mean_value(state: bounded_q.State, rows: Transition) -> jax.Array:
    return bounded_q.q_values(state, rows.observation).mean()


def train_ensemble(
    parts: dict[str, Transition], actions: int, config: Config, tell: Callable[[int], None]
) -> tuple[PyTree, PyTree]:
    """Return each side's final parameters, with a leading axis of seeds, and its history.

    The history has each part's loss and the mean `value`, as [checkpoints, seeds].
    """
    per_device = -(-config.seeds // jax.local_device_count())
    devices = jax.local_devices()[: -(-config.seeds // per_device)]
    mesh = Mesh(np.array(devices), (_SEEDS,))
    keys = [random_key(config.seed, "ensemble", i) for i in range(per_device * len(devices))]
    training = parts["training"]
    spec = state_spec(training.observation.shape[1], actions)
    pairs = _first_pairs(spec, jnp.stack(keys), {side: config.agent(side) for side in SIDES})
    pairs = jax.device_put(pairs, NamedSharding(mesh, P(_SEEDS)))

    bad = np.flatnonzero(is_bad_ending(training)).astype(np.int32)
    memory = FixedRows(training, bad, config.batch_size, config.bad_rows, config.reweight)  # type: ignore[arg-type]
    rng = np.random.default_rng(config.seed)
    samples = {
        part: take(rows, rng.permutation(len(rows.reward))[:_ROWS_PER_CHECK])
        for part, rows in parts.items()
    }
    shared = jax.device_put((memory, samples), NamedSharding(mesh, P()))
    history, start = [], np.int32(0)
    for stop in checkpoints(config.updates):
        pairs, measured = _train_until(mesh, pairs, *shared, start, stop)
        history.append(take(jax.device_get(measured), slice(config.seeds)))
        if not np.isfinite(jax.tree.leaves(history[-1])).all():
            raise UsageError(f"Training diverged by update {stop:,}. Lower learning_rate.")
        tell(int(stop))
        start = stop
    params = jax.device_get({side: state.params for side, state in pairs.items()})
    return take(params, slice(config.seeds)), jax.tree.map(lambda *xs: np.stack(xs), *history)
