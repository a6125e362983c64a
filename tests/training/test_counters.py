"""`run` shares a counter between seeds only if it is marked so, whatever its name."""

import dataclasses
import types

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

import purejaxrl as rl
from purejaxrl.agents import dqn
from tests import tiny_envs
from tests.training.untuned import untuned

SHORT = {"steps": 48, "loop.warmup_steps": 8, "evaluation.count": 5}
SHORT |= {"evaluation.episodes": 1, "evaluation.final_episodes": 1}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, slots=True)  # With slots, it has no `__dict__`.
class Config:
    gamma: float = 0.5

    traits = rl.Traits(actions="discrete")


@struct.dataclass
class State:
    updates: jax.Array


def test_a_users_own_updates_field_stays_with_its_seed():
    agent = types.SimpleNamespace(
        Config=Config,
        init=lambda key, spec, config: State(jax.random.randint(key, (), 0, 10**6)),
        act=lambda state, seen, key, carry, explore: (jnp.zeros(len(seen), jnp.int32), (), {}),
        update=lambda state, batch: (State(state.updates + 1), {"count": 1.0 * state.updates}),
    )
    rows = []
    experiment = untuned(agent, tiny_envs.match_cue, SHORT)
    rl.run(experiment, seeds=4, progress=False, callback=rows.append)
    counts = [[row["count"] for row in rows if row["seed"] == seed] for seed in range(4)]
    assert len({first for first, *_ in counts}) == 4
    assert all([count - own[0] for count in own] == [0, 1, 2, 3, 4] for own in counts)


def test_an_agent_that_skips_updates_keeps_a_count_for_each_seed():
    def update(state, batch):
        step = (batch.reward[0] > 0).astype(jnp.int32)
        after = state.replace(updates=state.updates + step)
        return after, {"made": 1.0 * step, "count": 1.0 * after.updates}

    agent = types.SimpleNamespace(Config=dqn.Config, init=dqn.init, act=dqn.act, update=update)
    rows, experiment = [], untuned(agent, tiny_envs.match_cue, SHORT)
    rl.run(experiment, seeds=4, progress=False, callback=rows.append)
    steps, counts = (
        np.array([[row[name] for row in rows if row["seed"] == seed] for seed in range(4)])
        for name in ("made", "count")
    )
    assert len(np.unique(steps, axis=0)) > 2
    np.testing.assert_array_equal(counts, steps.cumsum(axis=1))
