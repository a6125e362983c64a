"""Time each call that users make beside its floor, on a small and a large input.

    python -m benchmarks.speed calls [SECTION...]

Each section says what its floor is. The two sides take turns, and each figure is the best of five,
or of fewer for calls that take seconds.
"""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import purejaxrl as rl
from benchmarks import cli, published
from benchmarks.peers.measure import over_seeds
from purejaxrl.buffers import PrioritizedReplay

rl.use_cpu_cores()
KEY, TURNS, SECONDS_A_TURN, MOST_SECONDS = jax.random.key(0), 5, 0.1, 20
CAPACITIES = 3_000, 700_000
Row = tuple[str, str, Callable, Callable]  # The call, its input, and it and its floor to be timed.


def seconds(call: Callable, floor: Callable) -> list[float]:
    def turn(function: Callable) -> float:
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < SECONDS_A_TURN:
            jax.block_until_ready(function())
            count += 1
        return (time.perf_counter() - began) / count

    turns = [[turn(call), turn(floor)]]
    while len(turns) <= TURNS and np.sum(turns) < MOST_SECONDS:
        turns.append([turn(call), turn(floor)])
    return np.min(turns, axis=0).tolist()


def threaded(step: Callable, state) -> Callable:
    """Return a function that takes `step` from wherever its last call left the state."""
    held = [jax.tree.map(jnp.copy, state)]

    def call():
        held[0] = step(held[0])
        return held[0]

    return call


def in_place(name: str, size: str, step: Callable, state, *arguments) -> Row:
    """Time `step(state, *arguments, donate=True)` from Python against the jitted call."""
    jitted = jax.jit(step, donate_argnums=0)
    call = threaded(lambda state: step(state, *arguments, donate=True), state)
    return name, size, call, threaded(lambda state: jitted(state, *arguments), state)


def pure(name: str, size: str, function: Callable, *arguments) -> Row:
    call, floor = (functools.partial(f, *arguments) for f in (function, jax.jit(function)))
    return name, size, call, floor


def some_steps(env: rl.Env, rows: int) -> rl.Transition:
    keys = jax.random.split(KEY, rows)
    return jax.vmap(lambda key: env.step(key, env.reset(key), jnp.int32(0))[1])(keys)


def buffers() -> Iterator[Row]:
    """The floor is the same call, jitted and donated; so too in the next two sections."""
    steps = some_steps(rl.make_env("Acrobot-v1"), 12)
    for capacity in CAPACITIES:
        example, size = jax.tree.map(lambda x: x[0], steps), f"capacity {capacity:,}"
        buffer = PrioritizedReplay.create(example, capacity=capacity).add(steps)
        batch, slots = buffer.sample(KEY, 96)
        yield in_place("add", size, PrioritizedReplay.add, buffer, steps)
        yield pure("sample", size, lambda buffer, key: buffer.sample(key, 96), buffer, KEY)
        update = PrioritizedReplay.update_priorities
        yield in_place("update_priorities", size, update, buffer, slots, abs(batch.reward))


def environments() -> Iterator[Row]:
    for name in ("Acrobot-v1", "Asterix-MinAtar"):
        env = rl.make_env(name)
        yield pure("env.step", name, env.step, KEY, env.reset(KEY), jnp.int32(1))


def loop() -> Iterator[Row]:
    for capacity in CAPACITIES:
        settings = {"memory.capacity": capacity, "loop.warmup_steps": 500}
        size = f"capacity {capacity:,}"
        experiment = rl.preset("dqn", "Catch-bsuite", steps=10**9, settings=settings)
        state = rl.start(experiment, KEY)

        def advance(state, experiment, **donate):
            return rl.advance(experiment, state, 30, **donate)

        yield in_place("rl.advance by 30", size, advance, state, experiment)
        yield pure("rl.evaluate", size, lambda *x: rl.evaluate(*x)[1], experiment, state)
    policy, seen = rl.Policy.from_result(state), np.zeros((10, 5), np.float32)
    act = jax.jit(lambda policy, seen: policy(seen))
    for size, x in (("one", seen), ("600", np.repeat(seen[None], 600, axis=0))):
        yield "policy", size, functools.partial(policy, x), functools.partial(act, policy, x)


def gymnasium() -> Iterator[Row]:
    """The floor is the bare simulator."""
    import gymnasium as gym

    for name, rows in (("Acrobot-v1", 1), ("Acrobot-v1", 12), ("Hopper-v5", 1), ("Hopper-v5", 12)):
        env, bare = rl.make_env(f"gymnasium/{name}"), [gym.make(name) for _ in range(rows)]
        action, keys = np.zeros_like(bare[0].action_space.sample()), jax.random.split(KEY, rows)

        def ours(states, env=env, action=action, keys=keys):
            step = jax.vmap(lambda key, state: env.step(key, state, action)[0])
            return jax.lax.fori_loop(0, 100, lambda _, states: step(keys, states), states)

        def floor(bare=bare, action=action[()]):
            for one in bare * 100:
                if any(one.step(action)[2:4]):
                    one.reset()

        for one in bare:
            one.reset(seed=0)
        call = threaded(jax.jit(ours), jax.vmap(env.reset)(keys))
        yield f"100 steps of Gymnasium's {name}", f"{rows} at once", call, floor


def hindsight() -> Iterator[Row]:
    """The floor is the same training without it."""
    from benchmarks.effects.sparse_rewards import HINDSIGHT, bits, reach

    for agent, task, count in (("dqn", bits, 2_000), ("sac", reach, 50)):

        def training(settings, agent=agent, task=task, count=count):
            settings = {"loop.warmup_steps": 2_000} | settings
            experiment = rl.preset(agent, rl.make_env(task), steps=10**8, settings=settings)
            step = functools.partial(rl.advance, experiment, iterations=count, donate=True)
            return threaded(step, rl.start(experiment, KEY))

        yield (
            "Training with hindsight",
            f"{count:,} iterations of {agent}",
            training(HINDSIGHT),
            training({}),
        )


def jobs() -> Iterator[Row]:
    """Eight seeds of `pqn`, already compiled. The floor is `jit(vmap(rl.train))` on all cores."""
    for steps in (30_000, 700_000):
        experiment, size = rl.preset("pqn", "Catch-bsuite", steps=steps), f"{steps:,} steps"
        train = over_seeds(lambda *x: rl.train(*x).final_return, 8, split=True, shared=1)
        floor = functools.partial(jax.jit(train), experiment, jax.random.split(KEY, 8))
        with tempfile.TemporaryDirectory() as scratch:
            folders = (f"{scratch}/{number}" for number in itertools.count())

            def run(experiment=experiment, folders=folders):
                rl.run(experiment, seeds=8, out=next(folders), progress=False)

            def whole_command(steps=steps, folders=folders):
                given = f"train pqn Catch-bsuite --seeds 8 --steps {steps} --quiet --out".split()
                line = [sys.executable, "-m", "purejaxrl", *given, next(folders)]
                subprocess.run(line, check=True)

            jax.block_until_ready([floor(), run(), whole_command()])  # Compile them all.
            yield "rl.run, with a folder", size, run, floor
            yield "purejaxrl train", size, whole_command, floor


def writing() -> Iterator[Row]:
    """The floor is Arrow's bare writer, or NumPy's and a sync."""
    import pyarrow.csv

    from benchmarks.scores.made_up_table import made_up_table
    from purejaxrl.deadend.flags import write_table
    from purejaxrl.runs.outputs import save_checkpoint
    from purejaxrl.storage.position import Position

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for trajectories in (300, 30_000):
            table = made_up_table(trajectories).select(range(12))
            table = table.append_column("flag", [np.resize(["none", "red"], len(table))])
            call = functools.partial(write_table, table.to_pandas(), folder / "flags.csv")
            floor = functools.partial(pyarrow.csv.write_csv, table, folder / "bare.csv")
            yield "Writing flags", f"{len(table):,} rows", call, floor
        for megabytes in (12, 700):
            values = np.random.default_rng(0).random((2, megabytes * 10**6 // 8), np.float32)
            state, position = {"rows": jnp.asarray(values)}, Position(0, 0, [], 0, [])

            def bare(values=values):
                with open(folder / "bare.npy", "wb") as file:
                    np.save(file, values)
                    os.fsync(file.fileno())

            call = functools.partial(save_checkpoint, folder, position, state=state)
            yield "A checkpoint", f"{megabytes} MB", call, bare


def fits() -> Iterator[Row]:
    """The floor is the same call again, with its programs compiled."""
    from benchmarks.scores.made_up_table import made_up_table
    from purejaxrl import deadend

    def first_and_again(function: Callable, *arguments) -> tuple[Callable, Callable]:
        def again():
            with warnings.catch_warnings(action="ignore"):
                function(*arguments)

        return lambda: (jax.clear_caches(), again()), again

    for trajectories in (700, 7_000):
        seen, fresh = (made_up_table(trajectories, seed).to_pandas() for seed in (1, 2))
        experiment = rl.preset("bcq", data=rl.data.read(seen), steps=500)
        policy, size = rl.run(experiment, progress=False).policy(), f"{len(fresh):,} rows"
        yield "estimate", size, *first_and_again(rl.estimate, policy, fresh)
        yield "deadend.fit", size, *first_and_again(deadend.fit, seen)


SECTIONS = {
    section.__name__: section
    for section in (buffers, environments, loop, gymnasium, hindsight, jobs, writing, fits)
}


def milliseconds(seconds: float) -> str:
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.2g}"


def main() -> None:
    for name in cli.parse_sections(cli.parser(__doc__), SECTIONS).sections or SECTIONS:
        rows = [[call, size, *seconds(*both)] for call, size, *both in SECTIONS[name]()]
        published.record("calls", name, {"rows": rows, "machine": published.machine()})
    found = [figures for name in SECTIONS if (figures := published.load("calls").get(name))]
    by_call: dict[str, list] = {}
    for call, size, own, floor in (row for section in found for row in section["rows"]):
        by_call.setdefault(call, []).append((size, f"{milliseconds(own)} ({own / floor:.2f}×)"))
    cells = [
        [call, "; ".join(size for size, _ in pair), *(time for _, time in pair)]
        for call, pair in by_call.items()
    ]
    header = "Call", "Inputs", "First, ms (over its floor)", "Second"
    text = f"{published.table(header, cells, text_columns=2)}\n\n{published.measured_on(found)}"
    published.publish("performance.md", "calls", text)
    print(text)


if __name__ == "__main__":
    main()
