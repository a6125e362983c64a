"""gymnax's environments, corrected where they depart from their originals or descriptions.

Each keeps gymnax's class name and its state, since checkpoints name arrays by their path.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.bsuite import bandit, discounting_chain
from gymnax.environments.classic_control import cartpole, continuous_mountain_car
from gymnax.environments.minatar import asterix
from gymnax.environments.misc import meta_maze, pong, reacher

_GOAL_REWARD = 100.0
_CHANCE_OF_GOLD = 1 / 3


class CartPole(cartpole.CartPole):
    """The total mass and the pole's moment follow the masses and the length."""

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        derived = params.replace(
            total_mass=params.masscart + params.masspole,
            polemass_length=params.masspole * params.length,
        )
        return super().step_env(key, state, action, derived)


class ContinuousMountainCar(continuous_mountain_car.ContinuousMountainCar):
    """The left wall stops the car. gymnax stops it at the goal instead."""

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        without_goal = params.replace(goal_position=jnp.inf)
        _, state, effort, *_ = super().step_env(key, state, action, without_goal)
        stopped = (state.position <= params.min_position) & (state.velocity < 0)
        state = state.replace(velocity=jnp.where(stopped, 0.0, state.velocity))
        arrived = self.is_terminated(state, params)
        return self.get_obs(state), state, effort + _GOAL_REWARD * arrived, arrived, {}


class MinAsterix(asterix.MinAsterix):
    """A spawn takes a free lane or does not happen, and the ramp never freezes the entities."""

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        state = asterix.step_agent(_spawn(key, state), self.action_set[action])
        state, reward, caught = asterix.step_entities(state)
        state = asterix.step_timers(state, params)
        state = state.replace(
            move_speed=jnp.maximum(state.move_speed, 1), time=state.time + 1, terminal=caught
        )
        return self.get_obs(state), state, reward.astype(jnp.float32), caught, {}


def _spawn(key: jax.Array, state: Any) -> Any:
    """An entity is the row [x, y, moves right, is gold, is present]."""
    due, free = state.spawn_timer == 0, state.entities[:, 4] == 0
    draws = jax.random.uniform(key, (2 + len(free),))
    rightwards, gold = draws[0] < 0.5, draws[1] < _CHANCE_OF_GOLD
    lane = jnp.argmax(jnp.where(free, draws[2:], -1.0))
    entity = jnp.array([9 * ~rightwards, lane + 1, rightwards, gold, 1], state.entities.dtype)
    filled = due & free & (jnp.arange(len(free)) == lane)
    return state.replace(
        entities=jnp.where(filled[:, None], entity[None], state.entities),
        spawn_timer=jnp.where(due, state.spawn_speed, state.spawn_timer),
    )


class DiscountingChain(discounting_chain.DiscountingChain):
    """The last step is a true ending, and any `mapping_seed` picks a chain for the bonus."""

    def __init__(self, n_actions: int = 5, mapping_seed: int = 0) -> None:
        super().__init__(n_actions, mapping_seed % n_actions)

    def is_terminated(self, state: Any, params: Any) -> jax.Array:
        return self.is_truncated(state, params)


class SimpleBandit(bandit.SimpleBandit):
    """The arms keep their rewards. gymnax shuffles them after each pull, so none can be learned."""

    def __init__(self, num_actions: int = 11, mapping_seed: int = 0) -> None:
        super().__init__(num_actions)
        order = np.random.RandomState(mapping_seed).permutation(num_actions)  # As bsuite draws it.
        self.rewards = np.linspace(0, 1, num_actions)[order]

    def reset_env(self, key: Any, params: Any) -> Any:
        observation, state = super().reset_env(key, params)
        return observation, state.replace(rewards=jnp.asarray(self.rewards, state.rewards.dtype))


class MetaMaze(meta_maze.MetaMaze):
    """The agent starts at the centre whatever `rf_size` is, or just above it if that is a wall."""

    def __init__(self, maze_size: int = 9, rf_size: int = 3) -> None:
        super().__init__(maze_size, rf_size)
        centre = len(self.env_map) // 2
        row = centre if self.env_map[centre, centre] else centre - 1
        self.center_position = jnp.array([row, centre], jnp.int32)


class Pong(pong.Pong):
    """The ball bounces off the top wall as it does off the bottom one."""

    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        before, reach = state.ball_position, self.paddle_half_height
        state = pong.move_paddles(
            action, params.paddle_y_speed, state, reach, self.height, params.use_ai_policy
        )
        state = pong.reflect_on_borders(pong.move_ball(state), self.height)
        mirror = jnp.array([jnp.where(state.ball_position[0] < 0, -1, 1), 1])
        state = state.replace(
            ball_position=mirror * state.ball_position, ball_velocity=mirror * state.ball_velocity
        )
        state = pong.reflect_on_paddle(state, self.width, reach, params)
        state = state.replace(last_ball_position=before, time=state.time + 1)
        missed = self.is_terminated(state, params)
        return self.get_obs(state), state, 1 - missed.astype(jnp.float32), missed, {}


class Reacher(reacher.Reacher):
    """Any number of joints can be observed, not only two."""

    def get_obs(self, state: Any, params: Any = None, key: Any = None) -> jax.Array:
        angles = state.angles
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles), state.angle_vels, state.goal_xy])
