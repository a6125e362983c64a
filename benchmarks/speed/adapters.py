"""The time of a step through each JAX suite's adapter, over that of the suite's bare step.

    python -m benchmarks.speed adapters [SUITE...]

Both take the same actions in a scan over a batch of environments, from the same first states, and
keep each step's observation, reward and ending and, as training does, the last state. The bare step
never resets, so the times are compared over a few steps in which no episode ends. The status is 1
if an adapter adds over 10%. A run of all suites writes that section of docs/performance.md.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import purejaxrl as rl
from benchmarks import cli, published

ENVS, STEPS, MOST = 64, 16, 1.1
SECONDS = 3.0  # Of timing, for each task.
Bare = tuple[Callable, Callable]
"""`reset(key) -> state`, and `step(key, state, action) -> state, (observation, reward, done)`."""


def jumanji(name: str) -> Bare:
    import jumanji

    env = jumanji.make(name)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state, timestep = env.step(state, action)
        return state, (timestep.observation, timestep.reward, timestep.last())

    return lambda key: env.reset(key)[0], step


def pgx(name: str) -> Bare:
    import pgx

    game = pgx.make(name)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state = game.step(state, action, key)
        seen = state.observation, state.legal_action_mask
        return state, (seen, state.rewards[0], state.terminated)

    return game.init, step


def navix(name: str) -> Bare:
    import navix

    env = navix.make(name)

    def step(key: jax.Array, timestep: Any, action: jax.Array) -> tuple:
        timestep = env._step(timestep, action)  # Under vmap, `step` would also reset each time.
        return timestep, (timestep.observation, timestep.reward, timestep.is_done())

    return env.reset, step


def xminigrid(name: str) -> Bare:
    import xminigrid

    env, params = xminigrid.make(name)

    def step(key: jax.Array, timestep: Any, action: jax.Array) -> tuple:
        timestep = env.step(params, timestep, action)
        return timestep, (timestep.observation, timestep.reward, timestep.last())

    return lambda key: env.reset(params, key), step


def craftax(name: str) -> Bare:
    from craftax.craftax_env import make_craftax_env_from_name

    env = make_craftax_env_from_name(name, auto_reset=False)

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        observation, state, reward, done, _ = env.step(key, state, action, env.default_params)
        return state, (observation, reward, done)

    return lambda key: env.reset(key, env.default_params)[1], step


def brax(name: str) -> Bare:
    from brax import envs

    env = envs.get_environment(name)
    env.sys = env.sys.replace(mj_model=None)  # Which skips a check that fails on MuJoCo 4.
    return physics(env)


def playground(name: str) -> Bare:
    from mujoco_playground import registry

    return physics(registry.load(name, config_overrides={"impl": "jax"}))


def physics(env: Any) -> Bare:
    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state = env.step(state, action)
        return state, (state.obs, state.reward, state.done)

    return env.reset, step


# Each suite's task, and actions to repeat that end no episode soon.
TASKS = {
    "jumanji": (jumanji, "Game2048-v1", [0, 1, 2, 3]),
    "pgx": (pgx, "minatar-freeway", [0, 1, 2]),
    "navix": (navix, "Navix-DoorKey-8x8-v0", [0, 2, 3]),
    "xminigrid": (xminigrid, "MiniGrid-DoorKey-8x8", [0, 1, 3]),
    "craftax": (craftax, "Craftax-Classic-Symbolic-v1", [1, 5, 3, 5]),
    "brax": (brax, "reacher", [0.5, -0.5]),
    "playground": (playground, "CartpoleBalance", [0.5, -0.5]),
}


def compiled(reset: Callable, step: Callable, actions: np.ndarray) -> Callable[[], Any]:
    """Return a function that takes all the steps, and waits for their results."""
    first = jax.jit(jax.vmap(reset))(jax.random.split(jax.random.key(0), ENVS))
    keys = jax.random.split(jax.random.key(1), (STEPS, ENVS))

    @jax.jit
    def rollout(state: Any, keys: jax.Array, actions: jax.Array) -> Any:
        def one(state: Any, inputs: tuple) -> tuple:
            following, results = jax.vmap(step)(inputs[0], state, inputs[1])
            return jax.tree.map(lambda new, old: new.astype(old.dtype), following, state), results

        return jax.lax.scan(one, state, (keys, actions))

    actions = jnp.asarray(actions)
    return lambda: jax.block_until_ready(rollout(first, keys, actions))


def measure(suite: str) -> tuple[float, float]:
    """Return the median microseconds of one environment's step: bare, and through the adapter."""
    bare, name, pattern = TASKS[suite]
    env = rl.make_env(f"{suite}/{name}")

    def step(key: jax.Array, state: Any, action: jax.Array) -> tuple:
        state, moved = env.step(key, state, action)
        return state, (moved.next_observation, moved.reward, moved.done)

    actions = np.array(pattern)[np.add.outer(range(STEPS), range(ENVS)) % len(pattern)]
    if not env.spec.is_discrete:
        actions = np.repeat(actions[..., None], env.spec.action_size, -1)
    both = [compiled(*pair, actions) for pair in (bare(name), (env.reset, step))]
    (*_, ended), (*_, ours_ended) = (run()[1] for run in both)
    if np.any(ended) or np.any(ours_ended):
        raise SystemExit(f"An episode of {suite}/{name} ended, so the times are not comparable.")
    times, end = ([], []), time.perf_counter() + SECONDS
    while time.perf_counter() < end or len(times[0]) < 5:  # In turns, so that noise falls on both.
        for run, taken in zip(both, times, strict=True):
            began = time.perf_counter()
            run()
            taken.append(1e6 * (time.perf_counter() - began) / (ENVS * STEPS))
    return statistics.median(times[0]), statistics.median(times[1])


def main() -> None:
    chosen = cli.parse_sections(cli.parser(__doc__), TASKS).sections or list(TASKS)
    rl.use_cpu_cores()
    rows, ratios = [], []
    for suite in chosen:
        bare, ours = measure(suite)
        ratios.append(ours / bare)
        task = f"{suite}/{TASKS[suite][1]}"
        rows.append([f"`{task}`", f"{bare:.3g}", f"{ours:.3g}", f"{ratios[-1]:.2f}"])
        print(*rows[-1], flush=True)
    if set(chosen) == set(TASKS):
        table = published.table(("One step", "Bare µs", "Adapter µs", "Ratio"), rows)
        method = f"Measured with {ENVS} environments, on {published.machine()}."
        published.publish("performance.md", "adapters", f"{method}\n\n{table}")
    sys.exit(0 if max(ratios) <= MOST else 1)


if __name__ == "__main__":
    main()
