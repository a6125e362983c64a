"""MuJoCo Playground's control tasks, in the form of a gymnax environment.

Playground's own `step` counts no time and never resets, so both happen here.
"""

import contextlib
import dataclasses
import functools
import io
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxrl.core.errors import UsageError
from purejaxrl.core.trees import strongly_typed

# Named here, so that listing them needs no import. Playground's other suites download their models.
_TASKS = (
    *("AcrobotSwingup", "AcrobotSwingupSparse", "BallInCup", "CartpoleBalance"),
    *("CartpoleBalanceSparse", "CartpoleSwingup", "CartpoleSwingupSparse", "CheetahRun"),
    *("FingerSpin", "FingerTurnEasy", "FingerTurnHard", "FishSwim", "HopperHop", "HopperStand"),
    *("HumanoidRun", "HumanoidStand", "HumanoidWalk", "PendulumSwingup", "PointMass"),
    *("ReacherEasy", "ReacherHard", "SwimmerSwimmer6", "WalkerRun", "WalkerStand", "WalkerWalk"),
)
IDS = {f"{task}-playground": task for task in _TASKS}

# MuJoCo derives the rest of its data, which is far larger, from these at every step.
_INTEGRATION_STATE = (
    *("time", "qpos", "qvel", "act", "qacc_warmstart", "ctrl", "qfrc_applied", "xfrc_applied"),
    *("eq_active", "mocap_pos", "mocap_quat", "userdata"),
)


class Params(struct.PyTreeNode):
    max_steps_in_episode: int


class State(struct.PyTreeNode):
    time: jax.Array
    observation: jax.Array
    physics: dict[str, jax.Array]
    info: dict[str, Any]


def make(id: str) -> tuple["Task", Params]:
    """Return the environment of one of the `IDS`, and its parameters."""
    task = Task(IDS[id])
    _load(task.name)  # Now, because a model that first loads under jit would hold tracers.
    return task, Params(
        int(_package().dm_control_suite.get_default_config(task.name).episode_length)
    )


@dataclasses.dataclass(frozen=True)
class Task:
    """One control task. It holds only its name, so that equal ones share compiled programs."""

    name: str

    def action_space(self, params: Params) -> Any:
        from gymnax.environments.spaces import Box

        return Box(-1.0, 1.0, (_load(self.name).action_size,))

    def reset(self, key: jax.Array, params: Params) -> tuple[jax.Array, State]:
        state = _reset(self.name, key)
        return state.observation, state

    def step(
        self, key: jax.Array, state: State, action: jax.Array, params: Params
    ) -> tuple[jax.Array, State, jax.Array, jax.Array, jax.Array, dict[str, jax.Array]]:
        """Take a step, and start a new episode if this one ends."""
        step_key, reset_key = jax.random.split(key)
        following, reward, terminated = _advance(self.name, step_key, state, action)
        truncated = following.time >= params.max_steps_in_episode
        # A reset costs many steps. Under vmap a cond would run it always, a loop only on demand.
        _, state = jax.lax.while_loop(
            lambda loop: loop[0],
            lambda loop: (jnp.zeros_like(loop[0]), _reset(self.name, reset_key)),
            (terminated | truncated, following),
        )
        info = {"final_observation": following.observation}
        return state.observation, state, reward, terminated, truncated, info

    def render(self, state: State, params: Params) -> np.ndarray:
        """Draw a state with MuJoCo's renderer."""
        import mujoco

        model = _load(self.name).mj_model
        data, renderer = mujoco.MjData(model), _renderer(self.name)
        for name, values in state.physics.items():
            setattr(data, name, np.asarray(values))
        mujoco.mj_forward(model, data)
        renderer.update_scene(data, camera=0 if model.ncam else -1)
        return renderer.render()


@jax.jit(static_argnames="name")
def _reset(name: str, key: jax.Array) -> State:
    return _reduced(_load(name).reset(key), jnp.zeros((), jnp.int32))


@jax.jit(static_argnames="name")
def _advance(
    name: str, key: jax.Array, state: State, action: jax.Array
) -> tuple[State, jax.Array, jax.Array]:
    from mujoco import mjx

    env, zero = _load(name), jnp.zeros(())
    data = mjx.make_data(env.mj_model, impl="jax").replace(**state.physics)
    full = _package().State(data, state.observation, zero, zero, {}, {**state.info, "rng": key})
    full = env.step(full, action)
    following = _reduced(full, state.time + 1)
    # These tasks end early only if the simulation blows up, and its NaNs must not reach the agent.
    finite = (full.done == 0) & jnp.isfinite(full.obs).all() & jnp.isfinite(full.reward)
    following = following.replace(observation=jnp.where(finite, full.obs, state.observation))
    return following, jnp.where(finite, full.reward, 0.0), ~finite


def _reduced(full: Any, time: jax.Array) -> State:
    physics = {name: getattr(full.data, name) for name in _INTEGRATION_STATE}
    physics = {name: values for name, values in physics.items() if values.size}
    info = {name: value for name, value in full.info.items() if name != "rng"}
    return strongly_typed(State(time, full.obs, physics, info))


@functools.cache
def _load(name: str) -> Any:
    return _package().dm_control_suite.load(name, config_overrides={"impl": "jax"})


@functools.cache
def _renderer(name: str) -> Any:
    import mujoco

    try:
        return mujoco.Renderer(_load(name).mj_model, height=240, width=320)
    except (AttributeError, RuntimeError, mujoco.FatalError) as error:
        raise UsageError(
            f"MuJoCo cannot draw here: {error}. Without a display, set MUJOCO_GL=egl."
        ) from error


def _package() -> Any:
    try:
        # It prints notes on simulators that are not used here.
        with contextlib.redirect_stdout(io.StringIO()):
            import mujoco_playground
    except ModuleNotFoundError as error:
        raise UsageError(
            f"This environment needs MuJoCo Playground ({error}). "
            "Install it with: pip install 'purejaxrl[playground]'"
        ) from error
    return mujoco_playground
