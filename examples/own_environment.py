"""Your own environment: fetch a parcel on a grid, then bring it home.

It has a dict observation that holds an image, options, and a picture of itself.

    python own_environment.py
    purejaxrl train ppo own_environment:make --set env.size=6 --out runs/courier
    purejaxrl eval runs/courier --gif courier.gif
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

import purejaxrl as rl

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


@struct.dataclass
class State(environment.EnvState):
    position: jax.Array
    target: jax.Array  # The parcel, and once that is picked up, home.
    carrying: jax.Array


@struct.dataclass
class Params(environment.EnvParams):
    """Each field is a setting, `env.NAME`. A sweep over floats compiles once."""

    step_cost: float = 0.02
    max_steps_in_episode: int = 40


class Courier(environment.Environment):
    """gymnax's `step` is inherited: it applies the time limit and starts the next episode."""

    # Every value is 0 or 1, so replay can keep a byte for each in place of four.
    observation_dtype = np.uint8

    def __init__(self, size):
        self.size = size

    def action_space(self, params):
        return spaces.Discrete(len(MOVES))

    def reset_env(self, key, params):
        position, parcel = jax.random.randint(key, (2, 2), 0, self.size)
        state = State(time=0, position=position, target=parcel, carrying=jnp.array(False))
        return self.view(state), state

    def step_env(self, key, state, action, params):
        position = jnp.clip(state.position + jnp.asarray(MOVES)[action], 0, self.size - 1)
        arrived = jnp.all(position == state.target)
        delivered = arrived & state.carrying
        state = State(
            time=state.time + 1,
            position=position,
            target=jnp.where(arrived, 0, state.target),
            carrying=state.carrying | arrived,
        )
        # Report only the true ending. Running out of time is not one.
        return self.view(state), state, 0.5 * arrived - params.step_cost, delivered, {}

    def view(self, state):
        grid = jnp.zeros((self.size, self.size, 2))
        grid = grid.at[*state.position, 0].set(1).at[*state.target, 1].set(1)
        return {"grid": grid, "carrying": state.carrying[None].astype(jnp.float32)}

    def render(self, state, params):
        picture = np.full((self.size, self.size, 3), 240, np.uint8)
        picture[*state.target] = (0, 158, 115) if state.carrying else (230, 159, 0)
        picture[*state.position] = (0, 114, 178)
        return picture


def make(size=5):
    """What sets an array's shape is an argument here, and a setting too: `env.size`."""
    return Courier(size), Params()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a small grid and a short run")
    steps, size = (30_000, 3) if parser.parse_args().quick else (100_000, 5)

    env = rl.make_env(make, size=size)
    experiment = rl.preset("dqn", env, steps=steps, settings={"agent.gamma": 0.9})
    result = rl.train(experiment, jax.random.key(0))
    print(f"Mean return after {steps:,} steps: {result.final_return:.2f}")


if __name__ == "__main__":
    main()
