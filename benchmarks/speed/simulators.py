"""Time training on Gymnasium's simulators, and write that section of docs/performance.md.

    python -m benchmarks.speed simulators [SECTION...] [--sb3-python PATH]

Run nothing else meanwhile. The Atari section needs about 9 GB of memory.
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from benchmarks import cli, published
from benchmarks.peers.measure import usable_cores
from benchmarks.speed.loop import BARELY_EVALUATED
from benchmarks.speed.processes import case, measured, script

Figures = Iterator[tuple[str, Any]]
WORKLOADS = ("lander-ppo", "cheetah-sac")
ATARI = {"dqn": {"steps": 3_000, "loop.warmup_steps": 100}, "ppo": {"steps": 4_096}}


def workload(name: str) -> str:
    return str(published.HERE / "workloads" / "gymnasium" / f"{name}.toml")


def peers(args: argparse.Namespace) -> Figures:
    for name in WORKLOADS:
        file, patience = workload(name), ("--budget", 30)
        flags = "--seeds", len(usable_cores()), "--settings", json.dumps(BARELY_EVALUATED)
        yield f"{name}/ours", measured(case("workers", file, *flags))
        for peer in ("sb3", "sbx") if args.sb3_python else ():
            theirs = script(f"peers/run_{peer}.py", file, *patience, python=args.sb3_python)
            yield f"{name}/{peer}", measured(theirs)
        yield f"{name}/one-process", measured(case("run", file, *flags))


def atari(args: argparse.Namespace) -> Figures:
    for agent, budget in ATARI.items():
        flags = "--seeds", 1, "--repeats", 1, "--settings", json.dumps(BARELY_EVALUATED | budget)
        command = case("run", workload(f"pong-{agent}"), *flags)
        yield f"pong-{agent}", measured(command)


def render() -> str:
    found = published.load("simulators")

    def rate(key: str) -> float:
        return found.get(key, {}).get("steps_per_second", float("nan"))

    rows = []
    for name in WORKLOADS:
        ours, theirs = rate(f"{name}/ours"), [rate(f"{name}/{peer}") for peer in ("sb3", "sbx")]
        cells = [f"{other:,.0f} ({ours / other:.2f}×)" for other in theirs]
        rows.append([f"`{name}`", f"{ours:,.0f}", *cells, f"{rate(f'{name}/one-process'):,.0f}"])
    header = "Steps a second", "One command", "Stable-Baselines3", "SBX", "`rl.run`"
    games = [
        [f"`{key}`", f"{rate(key):,.0f}", f"{found[key]['peak_bytes'] / 1e9:.1f}"]
        for key in (f"pong-{agent}" for agent in ATARI)
        if key in found
    ]
    tables = [
        published.table(header, rows),
        published.table(("One seed", "Steps a second", "Peak memory, GB"), games),
    ]
    return "\n\n".join([f"Measured on {found['machine']}.", *tables]).replace("nan", "–")


def main() -> None:
    sections = {"peers": peers, "atari": atari}
    parser = cli.parser(__doc__, peers=True)
    args = cli.parse_sections(parser, sections)
    host = published.machine()
    if published.load("simulators").get("machine", host) != host:
        published.forget("simulators")  # One table must not mix two machines.
    published.record("simulators", "machine", host)
    for section in args.sections or sections:
        for key, figures in sections[section](args):
            print(key, figures, flush=True)
            published.record("simulators", key, figures)
    published.publish("performance.md", "simulators", render())


if __name__ == "__main__":
    main()
