"""Whole runs under JAX's other modes: differentiation, x64 and debug_nans."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import environment, spaces
from jax.flatten_util import ravel_pytree

import purejaxrl as rl
from tests import tiny_envs
from tests.training.untuned import KEY, traced, untuned

pytestmark = pytest.mark.slow

# Seven iterations of learning between three evaluations, so the stretches are of unequal length.
SHORT = {"steps": 36, "loop.num_envs": 4, "evaluation.count": 3, "evaluation.final_episodes": 2}
SHORT |= {"agent.network.hidden_sizes": [4], "agent.network.activation": "tanh"}
REPLAY = {"loop.warmup_steps": 8, "memory.batch_size": 32, "memory.n_step": 2}
NORMALISED = {"loop.normalize_observations": True, "loop.normalize_rewards": True}


@struct.dataclass
class Params(environment.EnvParams):
    bonus: float = 0.0


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array


class Slider(environment.Environment):
    """The action moves a point. The reward is `bonus` alone on every other step."""

    def __init__(self, discrete):
        self.discrete = discrete

    def action_space(self, params):
        return spaces.Discrete(2) if self.discrete else spaces.Box(-1.0, 1.0, (1,))

    def reset_env(self, key, params):
        position = jax.random.normal(key, (1,))
        return position, State(jnp.int32(0), position)

    def step_env(self, key, state, action, params):
        position = 0.5 * state.position + action
        reward = params.bonus - state.time % 2 * position[0] ** 2
        return position, State(state.time + 1, position), reward, jnp.bool_(False), {}


@pytest.mark.parametrize(
    ("agent", "settings", "derivative"),
    [
        (
            "dqn",
            REPLAY | NORMALISED | {"loop.symlog_rewards": True, "agent.epsilon_end": 1.0},
            jax.jacrev,
        ),
        ("td3", REPLAY, jax.jacfwd),
    ],
)
def test_the_way_from_a_reward_to_the_parameters(agent, settings, derivative):
    env = rl.make_env((Slider(agent == "dqn"), Params(max_steps_in_episode=5)))
    steady = {"agent.optimizer_epsilon": 1.0}
    experiment = untuned(agent, env, SHORT | settings | steady)

    def outcome(values):
        changes = dict(
            zip(["env.bonus", "agent.gamma", "agent.learning_rate"], values, strict=True)
        )
        params = ravel_pytree(rl.train(experiment.with_settings(changes), KEY).state.params)[0]
        return (params @ jnp.cos(jnp.arange(len(params))),) * 2

    both, at, step = jax.jit(derivative(outcome, has_aux=True)), np.float32([0, 0.8, 0.3]), 2e-3
    wanted = [(both(at + h)[1] - both(at - h)[1]) / (2 * step) for h in step * np.eye(3, dtype="f")]
    assert np.abs(wanted).min() > 0.01
    np.testing.assert_allclose(both(at)[0], wanted, rtol=0.02)


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("dqn", "follow_cue_in_dict", NORMALISED | REPLAY | {"memory.prioritized": True}),
        ("rainbow", "follow_cue", {}),
        ("ppo", "follow_aim", {"agent.recurrent": True, "loop.rollout_steps": 2}),
        ("sac_discrete", "follow_cue", {}),
        ("sac_categorical", "follow_aim", {}),
    ],
)
def test_x64_traces(agent, env, settings):
    with jax.enable_x64():
        curious = agent == "dqn"
        result = traced(
            untuned(agent, getattr(tiny_envs, env), SHORT | settings, curiosity=curious)
        )
    assert result.returns.shape == (3,)
    assert "float64" in {str(leaf.dtype) for leaf in jax.tree.leaves(result.state.params)}


def test_a_prioritized_draw_passes_on_the_derivatives_of_rewards_and_priorities():
    def drawn(x):
        zeros, no = jnp.zeros(2), jnp.zeros(2, bool)
        rows = rl.Transition(
            zeros, jnp.array([-1, 2**31 - 1]), x * jnp.array([3, 5]), zeros, no, no
        )
        example = jax.tree.map(lambda leaf: leaf[0], rows)
        buffer = rl.buffers.PrioritizedReplay.create(
            example, capacity=2, priority_exponent=1.0, priority_epsilon=1e-9
        )
        buffer = buffer.add(rows).update_priorities(jnp.arange(2), jnp.stack([x, 4.0]))
        batch, _ = buffer.sample(jax.random.key(0), 6, importance_exponent=1.0)
        return jnp.stack([batch.reward, batch.weight]), batch.action

    # At x = 2 the first row has a third of the mass, and the second weighs x/4.
    derivative, action = jax.jit(jax.jacrev(drawn, has_aux=True))(2.0)
    np.testing.assert_allclose(derivative, [[3] * 2 + [5] * 4, [0] * 2 + [0.25] * 4], atol=1e-6)
    assert action.tolist() == [-1] * 2 + [2**31 - 1] * 4


def test_a_derivative_that_gymnax_would_cut_is_refused():
    def position(gravity, name, key):
        env = rl.make_env(name)
        env = env.replace(params=env.params.replace(**{key: gravity}))
        action = jnp.zeros(
            env.spec.action_shape, jnp.int32 if env.spec.is_discrete else jnp.float32
        )
        first = env.reset(KEY)
        return env.step(KEY, first, action)[0].observation[-1], first.observation[1]

    with pytest.raises(rl.UsageError, match=r"env\.gravity"):
        jax.eval_shape(jax.grad(lambda g: position(g, "CartPole-v1", "gravity")[0]), 9.8)
    # A step adds 3·g·sin θ/(2·l)·dt to the pendulum's velocity.
    derivative, sine = jax.jit(jax.grad(lambda g: position(g, "Pendulum-v1", "g"), has_aux=True))(
        9.8
    )
    assert float(derivative) == pytest.approx(1.5 * 0.05 * float(sine), rel=1e-4)


def test_a_healthy_run_passes_debug_nans():
    env = rl.make_env((Slider(True), Params(max_steps_in_episode=8)))
    experiment, rows = untuned("dqn", env, SHORT | REPLAY), []
    with jax.debug_nans(True):
        result = jax.jit(rl.train)(experiment, KEY)
        rl.run(experiment, progress=False, callback=rows.append)
    # Episodes end in the eighth iteration, after the second evaluation.
    assert np.isneginf(result.metrics["train_return"]).tolist() == [True, True, False]
    assert [np.isnan(row["train_return"]) for row in rows] == [True, True, False]
    assert result.diverged_at_step == np.inf
