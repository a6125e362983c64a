"""purejaxrl's side of loop.py. Each case runs in a process of its own and prints one JSON line."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import purejaxrl as rl
from benchmarks.peers import measure
from purejaxrl.buffers import PrioritizedReplay
from purejaxrl.networks import torso
from purejaxrl.runs import config_file
from purejaxrl.runs.cohorts import Programs
from purejaxrl.runs.job import make_job
from purejaxrl.runs.process import split_cpu
from purejaxrl.runs.program import Program
from purejaxrl.training.plan import make_plan


def seconds(function: Callable[[], Any]) -> float:
    return measure.timed(lambda: jax.block_until_ready(function()))[1]


def load(args: argparse.Namespace) -> rl.Experiment:
    job = config_file.build_job(config_file.read(args.workload))
    return job.points[0].with_settings(args.settings)


def run(args: argparse.Namespace) -> dict[str, Any]:
    """`rl.run`. The first repeat compiles, and the others find that in an empty cache of ours."""
    experiment, summaries, walls = load(args), [], []
    with tempfile.TemporaryDirectory() as scratch:
        jax.config.update("jax_compilation_cache_dir", scratch)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        for repeat in measure.turns(args):
            logged = args.checkpoint_seconds is not None
            options = {"out": f"{scratch}/{repeat}", "checkpoint_seconds": args.checkpoint_seconds}
            began = time.perf_counter()
            result = rl.run(
                experiment, seeds=args.seeds, progress=logged, **(options if logged else {})
            )
            walls.append(time.perf_counter() - began - result.summary["compile_seconds"])
            summaries.append(result.summary)
    rates = [args.seeds * summary["env_steps"] / summary["train_seconds"] for summary in summaries]
    return measure.rate_figures(rates) | {
        "compile_seconds": summaries[0]["compile_seconds"],
        "wall_seconds": statistics.median(walls),
    }


def workers(args: argparse.Namespace) -> dict[str, Any]:
    """The command, with a worker for each core, which it starts unasked only for longer jobs."""
    given = ["train", "--config", args.workload, "--seeds", args.seeds, "--quiet"]
    given += [f"--set={key}={json.dumps(value)}" for key, value in args.settings.items()]
    rates = []
    with tempfile.TemporaryDirectory() as scratch:
        for repeat in measure.turns(args):
            out = Path(scratch, str(repeat))
            line = [*given, "--workers", len(measure.usable_cores()), "--out", out]
            variables = os.environ | {"XDG_CACHE_HOME": scratch}
            subprocess.run(
                [sys.executable, "-m", "purejaxrl", *map(str, line)], env=variables, check=True
            )
            summary = json.loads((out / "summary.json").read_text())
            rates.append(args.seeds * summary["env_steps"] / summary["train_seconds"])
    return measure.rate_figures(rates)


def run_with_flax_conv(args: argparse.Namespace) -> dict[str, Any]:
    """The same with `flax.linen.Conv` in the place of ours, and nothing else changed."""
    import flax.linen as nn

    torso.Conv = lambda filters, size, stride: nn.Conv(filters, (size, size), stride, "VALID")
    return run(args)


def train(args: argparse.Namespace, kept: str = "returns") -> dict[str, Any]:
    """Bare `rl.train` under `vmap`, with the seeds spread over the devices as `run` has them."""
    experiment = load(args)
    keys = jax.random.split(jax.random.key(0), args.seeds)
    experiment = jax.device_put(experiment) if jax.device_count() == 1 else experiment
    spread = measure.over_seeds(
        lambda one, key: attrgetter(kept)(rl.train(one, key)), args.seeds, split=True, shared=1
    )
    compiled, compiling = measure.timed(lambda: jax.jit(spread).lower(experiment, keys).compile())
    walls = [seconds(lambda: compiled(experiment, keys)) for _ in measure.turns(args)]
    return measure.rate_figures([args.seeds * experiment.steps / wall for wall in walls]) | {
        "compile_seconds": compiling,
        "wall_seconds": statistics.median(walls),
    }


def train_only(args: argparse.Namespace) -> dict[str, Any]:
    """The same, keeping only the agent's weights, so that XLA drops the evaluations."""
    return train(args, kept="state.params")


def program(args: argparse.Namespace) -> dict[str, Any]:
    """The programs of `run`, with all iterations in one call: the length is not known to XLA."""
    experiment = load(args)
    plan, made = make_plan(experiment), Program([experiment], args.seeds, jax.devices())
    compiling, inputs = made.compile(), made.inputs([experiment] * args.seeds, range(args.seeds))
    iterations = plan.iterations - plan.warmup_iterations
    walls = [
        seconds(lambda: made.advance(inputs, made.start(inputs), iterations))
        for _ in measure.turns(args)
    ]
    rates = [args.seeds * plan.env_steps / wall for wall in walls]
    return measure.rate_figures(rates) | {"compile_seconds": compiling}


def compilation(args: argparse.Namespace) -> dict[str, Any]:
    """Where `run`'s compile time goes: each part alone, where `run` overlaps them."""
    programs = Programs(make_job(load(args), seeds=args.seeds, seed=0, sweep=None))
    lowered, tracing = measure.timed(
        lambda: {name: part.lower() for name, part in programs.get(programs.plan()[0])._traced()}
    )
    parts = {}
    for name, part in lowered.items():
        compiled, compiling = measure.timed(part.compile)
        parts[name] = {"seconds": compiling, "kernels": measure.kernels(compiled)}
    return {"tracing_seconds": tracing, "parts": parts}


def prioritized(args: argparse.Namespace) -> dict[str, Any]:
    """The cycle of peers/run_flashbax.py, on the same data."""
    from benchmarks.peers.cycle import (
        ADDED,
        CAPACITY,
        CYCLES,
        SAMPLED,
        priorities_from,
        transitions,
    )

    def fill(_: jax.Array) -> PrioritizedReplay:
        rows = rl.Transition(**transitions(jax.random.key(1), CAPACITY))
        return PrioritizedReplay.create(jax.tree.map(lambda x: x[0], rows), capacity=CAPACITY).add(
            rows
        )

    def run_cycles(buffer: PrioritizedReplay, key: jax.Array) -> PrioritizedReplay:
        add_key, sample_key = jax.random.split(key)
        fields = transitions(add_key, ADDED)

        def cycle(buffer: PrioritizedReplay, key: jax.Array) -> tuple[PrioritizedReplay, None]:
            buffer = buffer.add(rl.Transition(**fields))
            batch, slots = buffer.sample(key, SAMPLED)
            priorities = priorities_from({name: getattr(batch, name) for name in fields})
            return buffer.update_priorities(slots, priorities), None

        return jax.lax.scan(cycle, buffer, jax.random.split(sample_key, CYCLES))[0]

    keys = jax.random.split(jax.random.key(0), (args.repeats + 1, args.seeds))
    state = jax.jit(measure.over_seeds(fill, args.seeds, split=True))(keys[0])
    cycles = jax.jit(measure.over_seeds(run_cycles, args.seeds, split=True), donate_argnums=0)
    compiled, compiling = measure.timed(lambda: cycles.lower(state, keys[0]).compile())
    rates = []
    for repeat in measure.turns(args):
        jax.block_until_ready(state)
        began = time.perf_counter()
        state = jax.block_until_ready(compiled(state, keys[1 + repeat]))
        rates.append(CYCLES * args.seeds / (time.perf_counter() - began))
    return measure.rate_figures(rates) | {"compile_seconds": compiling}


def matrix_rate(args: argparse.Namespace) -> dict[str, Any]:
    """The rate of a large float32 product, one on each device."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrices = [jax.device_put(jnp.ones((size, size)), device) for device in jax.devices()]
    product = jax.jit(lambda x: x @ x)
    best = min(seconds(lambda: [product(x) for x in matrices]) for _ in range(8))
    device = jax.devices()[0]
    return {
        "flops": 2 * size**3 * len(matrices) / best,
        "backend": device.platform,
        "device": device.device_kind,
        "count": len(matrices),
    }


_OF_A_WORKLOAD = run, workers, run_with_flax_conv, train, train_only, program, compilation
CASES = {case.__name__: case for case in (*_OF_A_WORKLOAD, prioritized, matrix_rate)}


def main() -> None:
    parser = measure.make_parser(__doc__, workload=False)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("workload", type=Path, nargs="?")
    parser.add_argument("--settings", type=json.loads, default={}, help="changes, as JSON")
    parser.add_argument("--checkpoint-seconds", type=float, help="also log, and write a folder")
    args = parser.parse_args()
    split_cpu(None, runs=args.seeds)
    print(json.dumps(CASES[args.case](args) | {"peak_bytes": measure.peak_bytes()}))


if __name__ == "__main__":
    main()
