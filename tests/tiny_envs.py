"""Environments small enough that their values are known. Each factory gives (env, params)."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces


@struct.dataclass
class State(environment.EnvState):
    cue: jax.Array


class Tiny(environment.Environment):
    """Shows the step count and a random cue of ±1; `rule` gives the reward and termination."""

    def __init__(self, rule, actions, observe=None):
        self.rule, self.actions = rule, actions
        self.show = observe or (lambda s: jnp.stack([s.time.astype(jnp.float32), s.cue]))

    def reset_env(self, key, params):
        state = State(time=jnp.int32(0), cue=jax.random.rademacher(key, (), jnp.float32))
        return self.show(state), state

    def step_env(self, key, state, action, params):
        reward, terminated = self.rule(state, action)
        state = state.replace(time=state.time + 1)
        return self.show(state), state, jnp.float32(reward), jnp.asarray(terminated), {}

    def action_space(self, params):
        return self.actions


def _made(limit, *arguments):
    return Tiny(*arguments), environment.EnvParams(max_steps_in_episode=limit)


def _pays_one(state, action):
    return 1.0, False


def _match_cue(state, action):
    return action == (state.cue > 0), True


def _aim(state, action):
    best = jnp.array([2.0, -0.5]) + state.cue * jnp.array([1.0, 0.25])
    return 1 - jnp.sum(((action - best) / jnp.array([2.0, 0.5])) ** 2), True


def _cue_only(state):
    return state.cue[None]


def _as_dict(state):
    return {"cue": state.cue[None], "image": jnp.full((4, 4, 1), state.cue > 0, jnp.uint8)}


def counter():
    """Pays 1 a step and is cut off after 3. The observation starts with the step count."""
    return _made(3, _pays_one, spaces.Discrete(2))


def endless():
    """Pays 1 a step and ends only by a time limit that it does not show: V = 1/(1 − γ)."""
    return _made(4, _pays_one, spaces.Discrete(2), _cue_only)


def endless_continuous():
    """`endless` with continuous actions."""
    return _made(4, _pays_one, spaces.Box(-1.0, 1.0, (1,)), _cue_only)


def match_cue():
    """One step that pays 1 for the action that matches the cue."""
    return _made(1, _match_cue, spaces.Discrete(2))


def match_cue_in_dict():
    """`match_cue` with a dict observation that holds an image."""
    return _made(1, _match_cue, spaces.Discrete(2), _as_dict)


def aim():
    """One step with uneven bounds; the best action, which pays 1, depends on the cue."""
    return _made(1, _aim, spaces.Box(np.array([0.0, -1.0]), np.array([4.0, 0.0]), (2,)))
