"""Time purejaxrl and its peers in turn, and write the tables of docs/performance.md.

    pip install -r benchmarks/peers/requirements-jax.txt
    python -m benchmarks.speed loop [SECTION...] [--sb3-python PATH]

Run nothing else meanwhile. Figures are kept for each device and version of jax, so a section can
be measured again alone. On a GPU or TPU only the `seeds` section runs by default.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

from benchmarks import cli, published
from benchmarks.speed import tables
from benchmarks.speed.processes import (
    COLD,
    Command,
    case,
    compiled_together,
    device,
    in_turns,
    measured,
    script,
)
from benchmarks.speed.tables import CAPACITIES, CONV_WORKLOADS, MEMORIES, WORKLOADS

Figures = Iterator[tuple[str, Any]]
BARELY_EVALUATED = {"evaluation.count": 1, "evaluation.episodes": 1, "evaluation.final_episodes": 1}
FIVE_TIMES = ("--repeats", 5)


def workload(name: str) -> str:
    return str(published.HERE / "workloads" / f"{name}.toml")


def ours(kind: str, name: str, *flags: Any, settings: dict[str, Any] | None = None) -> Command:
    changes = json.dumps(BARELY_EVALUATED if settings is None else settings)
    return case(kind, workload(name), "--settings", changes, *flags)


def rejax(name: str, *flags: Any) -> Command:
    return script("peers/run_rejax.py", workload(name), *flags)


def workloads(args: argparse.Namespace) -> Figures:
    """rejax is given a device or a process for each core, which it does not arrange by itself."""
    for name, count in WORKLOADS.items():
        seeds = "--seeds", count
        yield from in_turns(
            {
                f"{name}/ours": ours("run", name, *seeds),
                f"{name}/workers": ours("workers", name, *seeds),
                f"{name}/rejax-split": rejax(name, "--split", *seeds),
                f"{name}/rejax-processes": rejax(name, "--processes", *seeds),
            }
        )


def compilation(args: argparse.Namespace) -> Figures:
    yield "compilation", measured(ours("compilation", "dqn-10k"))


def baselines(args: argparse.Namespace) -> Figures:
    if not args.sb3_python:
        print("Skipping Stable-Baselines3 and SBX: pass --sb3-python.")
        return
    for name in WORKLOADS:
        for peer in ("sb3", "sbx"):
            command = script(f"peers/run_{peer}.py", workload(name), python=args.sb3_python)
            yield f"{name}/{peer}", measured(command)


def one_seed(args: argparse.Namespace) -> Figures:
    flags = ("--seeds", 1, *FIVE_TIMES)
    for name in WORKLOADS:
        yield from in_turns(
            {f"{name}/ours-1": ours("run", name, *flags), f"{name}/rejax-1": rejax(name, *flags)}
        )


def convolution(args: argparse.Namespace) -> Figures:
    for name in CONV_WORKLOADS:
        slow = ours("run_with_flax_conv", name, "--repeats", 1)
        yield from in_turns({f"{name}/ours": ours("run", name), f"{name}/flax": slow})


def prioritized(args: argparse.Namespace) -> Figures:
    return in_turns(
        {
            "prioritized/ours": case("prioritized", *FIVE_TIMES),
            "prioritized/flashbax": script("peers/run_flashbax.py", "--split", *FIVE_TIMES),
        }
    )


def capacity(args: argparse.Namespace) -> Figures:
    """Both buffers are full before learning starts, so that reads really miss the caches."""
    work = {"loop.warmup_steps": max(CAPACITIES), "steps": max(CAPACITIES) + 200_000}
    seeds = 2 * device()["count"]  # Only under vmap could a write turn into a copy.
    for (kind, options), driver in itertools.product(MEMORIES.items(), ("train", "run")):
        commands, flags = {}, ("--seeds", seeds, "--repeats", 2 if kind == "sequences" else 3)
        for size in CAPACITIES:
            settings = BARELY_EVALUATED | work | options | {"memory.capacity": size}
            command = ours(driver, "dqn-10k", *flags, settings=settings)
            commands[f"capacity/{kind}/{driver}/{size}"] = command
        yield from in_turns(commands)


def memory(args: argparse.Namespace) -> Figures:
    for size in tables.MEMORY_CAPACITIES:
        settings = {
            "memory.capacity": size,
            "steps": 200,
            "loop.warmup_steps": 100,
            "evaluation.count": 1,
        }
        flags = ("--seeds", tables.MEMORY_SEEDS, "--repeats", 1, "--checkpoint-seconds", 0)
        yield f"memory/{size}", measured(ours("run", "dqn-10k", *flags, settings=settings))


def startup(args: argparse.Namespace) -> Figures:
    """The second command has another learning rate, and one iteration to do after its warm-up."""
    with tempfile.TemporaryDirectory() as scratch:
        cache = f"{scratch}/cache"

        def timed(*arguments: str, until: str) -> float:
            began, env = time.time(), COLD | {"JAX_COMPILATION_CACHE_DIR": cache}
            command = [sys.executable, "-m", "purejaxrl", *arguments]
            subprocess.run(command, env=env, check=True, capture_output=True)
            return os.path.getmtime(until) - began

        def first_step(rate: str) -> float:
            out = f"{scratch}/{rate}"
            short = ("--config", workload("dqn-10k"), "--steps", "1010", "--out", out)
            return timed(
                "train", *short, "--set", f"agent.learning_rate={rate}", until=f"{out}/metrics.csv"
            )

        cold, programs = first_step("0.001"), len(os.listdir(cache))
        warm = first_step("0.002")
        compiled = len(os.listdir(cache)) - programs
        yield (
            "startup",
            {"cold": cold, "warm": warm, "compiled_again": compiled},
        )


def seeds(args: argparse.Namespace) -> Figures:
    """For an accelerator: `jit(vmap(train))` on both sides, from one seed to thousands.

    Neither side evaluates, and both use every device. What may take longest comes last.
    """

    def pairs(counts: Sequence[int]) -> Iterator[tuple[str, Command]]:
        for count, name in itertools.product(counts, tables.SEED_WORKLOADS[::-1]):
            yield f"{name}/train-{count}", ours("train_only", name, "--seeds", count)
            # At this capacity, rejax's draws without replacement make one repeat long enough.
            repeats = 1 if name == "dqn-100k" and count > 16 else 3
            flags = ("--seeds", count, "--repeats", repeats, "--split")
            yield f"{name}/rejax-{count}", rejax(name, *flags)

    commands = dict(pairs(tables.SEED_COUNTS[:-1]))
    for name in tables.SEED_WORKLOADS:
        commands[f"{name}/program-256"] = ours("program", name, "--seeds", 256)
    for name, settings in tables.BREAKOUT.items():
        flags = ("--seeds", tables.BREAKOUT_SEEDS, "--repeats", 1)
        commands[f"{name}/million"] = ours("train_only", name, *flags, settings=settings)
    commands |= pairs(tables.SEED_COUNTS[-1:])
    return compiled_together(commands, 60 * args.minutes)


SECTIONS = {
    section.__name__: section
    for section in (
        *(workloads, compilation, baselines, one_seed, convolution, prioritized),
        *(capacity, memory, startup, seeds),
    )
}


def main() -> None:
    parser = cli.parser(__doc__, peers=True)
    parser.add_argument("--minutes", type=float, default=9, help="the most that `seeds` may take")
    parser.add_argument("--tables-only", action="store_true", help="measure nothing")
    args = cli.parse_sections(parser, SECTIONS)
    if not args.tables_only:
        ceiling = device()
        on_cpu = ceiling["backend"] == "cpu"
        name = f"speed-{ceiling['backend']}-jax-{version('jax').rpartition('.')[0]}"
        cards = "" if on_cpu else f"{ceiling['count']} × {ceiling['device']}; "
        host = cards + published.machine()
        if published.load(name).get("machine", {}).get("description", host) != host:
            published.forget(name)  # One table must not mix two machines.
        published.record(name, "machine", {"description": host, "flops": ceiling["flops"]})
        for section in args.sections or [s for s in SECTIONS if (s == "seeds") != on_cpu]:
            for key, figures in SECTIONS[section](args):
                print(key, figures, flush=True)
                published.record(name, key, figures)
    text = tables.render()
    published.publish("performance.md", "speed", text)
    print(text)


if __name__ == "__main__":
    main()
