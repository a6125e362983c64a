"""`run` shares a counter between seeds only if it is marked so, whatever its name."""

import types

import jax
import jax.numpy as jnp
import pytest
from flax import struct

import purejaxrl as rl
from purejaxrl.agents import dqn
from tests import tiny_envs
from tests.training.untuned import untuned

SHORT = {"steps": 48, "loop.warmup_steps": 8, "evaluation.count": 5}
SHORT |= {"evaluation.episodes": 1, "evaluation.final_episodes": 1}


@struct.dataclass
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


def test_a_shared_counter_that_follows_the_data_is_refused():
    def update(state, batch):
        return state.replace(updates=state.updates + (batch.reward.sum() > 0)), {}

    agent = types.SimpleNamespace(Config=dqn.Config, init=dqn.init, act=dqn.act, update=update)
    with pytest.raises(rl.UsageError, match="field of your own"):
        rl.run(untuned(agent, tiny_envs.match_cue, SHORT), seeds=4, progress=False)
