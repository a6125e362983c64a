"""Seeded runs of adds, draws and priority updates, each checked against `model.Model`."""

import jax
import numpy as np
import pytest
from scipy import stats

from purejaxrl.buffers import PrioritizedReplay, Replay
from purejaxrl.core.trees import take
from tests.buffers.model import EXAMPLE, Model, assert_same

DRAWS, GAMMA = 400, 0.9
add = jax.jit(lambda buffer, transitions: buffer.add(transitions))
sample = jax.jit(lambda buffer, seed: buffer.sample(jax.random.key(seed), DRAWS, gamma=GAMMA))
update_priorities = jax.jit(lambda buffer, *arguments: buffer.update_priorities(*arguments))

LAYOUTS = {
    "plain": {"capacity": 12, "num_envs": 3},
    "one environment": {"capacity": 7, "num_envs": 1, "n_step": 4, "combined": 2},
    "uneven capacity": {"capacity": 14, "num_envs": 3, "n_step": 3, "combined": 4},
    "sequences": {"capacity": 17, "num_envs": 2, "n_step": 3, "sequence_length": 4, "combined": 1},
    "demonstrations": {"capacity": 10, "num_envs": 2, "n_step": 4, "combined": 1, "demos": 6},
}


def history(kind, layout, seed):
    """Yield the model and the buffer after each of many adds, once something can be drawn."""
    options = dict(LAYOUTS[layout])
    demos = options.pop("demos", 0)
    model = Model(np.random.default_rng(seed), **options)
    demos = model.demonstrate(demos) if demos else None
    buffer = jax.jit(lambda demos: kind.create(EXAMPLE, demos=demos, **options))(demos)
    for _ in range(14):
        assert int(buffer.size) == min(model.written, model.capacity)
        assert bool(buffer.can_sample) == bool(model.drawable())
        if model.drawable():
            buffer = (yield model, buffer) or buffer
        buffer = add(buffer, model.add(2) if model.random.random() < 0.4 else model.add())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_uniform(layout):
    for seed, (model, buffer) in enumerate(history(Replay, layout, 0)):
        batch = jax.device_get(sample(buffer, seed))
        ids, counts = np.unique(model.check(batch, GAMMA), return_counts=True)
        assert ids.tolist() == model.drawable() and batch.weight is None
        assert len(ids) == 1 or stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("layout", list(LAYOUTS)[2:])
def test_prioritized(layout):
    run, buffer, masses, highest = history(PrioritizedReplay, layout, 1), None, {}, 1.0
    for seed in range(10):
        model, buffer = run.send(buffer)
        masses = {id: masses.get(id, highest) for id in model.drawable()}
        batch, slots = jax.device_get(sample(buffer, seed))
        drawn = model.check(batch, GAMMA)
        # One draw from each slice of the mass leaves almost nothing to chance.
        for id, mass in masses.items():
            assert abs(np.sum(drawn == id) - len(drawn) * mass / sum(masses.values())) < 2
        weight = np.array([masses[id] for id in drawn]) ** -0.4
        weight = np.concatenate([np.ones(model.combined), weight / weight.max()])
        np.testing.assert_allclose(batch.weight, np.broadcast_to(weight, batch.reward.shape), 1e-5)

        rows = model.random.integers(DRAWS, size=6)
        errors = np.float32(model.random.normal(0, 3, batch.reward[..., rows].shape))
        buffer = update_priorities(buffer, slots[rows], errors)
        sizes = np.abs(np.atleast_2d(errors))
        ids, given = np.atleast_2d(batch.observation["id"])[0, rows], {}
        for id, size in zip(ids, 0.9 * sizes.max(axis=0) + 0.1 * sizes.mean(axis=0), strict=True):
            given[id] = max(given.get(id, 0), (size + (1.0 if id < 0 else 1e-3)) ** 0.6)
        masses, highest = masses | given, max(highest, *given.values())


def test_scan_under_vmap_equals_single_steps():
    options = LAYOUTS["uneven capacity"]

    def step(buffer, inputs):
        buffer = buffer.add(inputs[0])
        batch, slots = buffer.sample(jax.random.key(inputs[1]), 8, gamma=GAMMA)
        return buffer.update_priorities(slots, batch.reward), (batch.observation, slots)

    def empty(exponent):
        return PrioritizedReplay.create(EXAMPLE, priority_exponent=exponent, **options)

    streams = [
        (Model(np.random.default_rng(i), **options).add(9), np.arange(9) + i) for i in (0, 1)
    ]
    exponents = np.float32([0.3, 1.0])
    whole = jax.jit(jax.vmap(lambda a, stream: jax.lax.scan(step, empty(a), stream)[1]))
    together = jax.device_get(whole(exponents, jax.tree.map(lambda *x: np.stack(x), *streams)))
    step, empty = jax.jit(step), jax.jit(empty)
    for i, stream in enumerate(streams):
        buffer = empty(exponents[i])
        for t in range(9):
            buffer, alone = step(buffer, take(stream, t))
            assert_same(jax.device_get(alone), take(together, (i, t)))
