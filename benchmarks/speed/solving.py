"""Time whole commands until eight seeds have a score, for that table of docs/performance.md.

    python -m benchmarks.speed solving [TASK...] [--sb3-python PATH]

Every agent for which a peer publishes settings is tried, and stopped once it can no longer be that
peer's fastest, or has taken three times as long as ours. Run nothing else meanwhile.
"""

import contextlib
import csv
import io
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import cli, published
from benchmarks.peers import measure
from benchmarks.speed.processes import COLD, Command, script


class Task(NamedTuple):
    score: float
    agent: str  # Ours.
    prefix: str = ""
    options: tuple[str, ...] = ()


TASKS = {
    "CartPole-v1": Task(475, "a2c"),
    "Acrobot-v1": Task(-90, "a2c"),
    "Pendulum-v1": Task(-170, "ppo"),
    "LunarLander-v3": Task(200, "ppo", "gymnasium/"),
    "Breakout-MinAtar": Task(20, "pqn", options=("--set=env.max_steps_in_episode=1000",)),
}
PEERS = {"rejax": "rejax", "sbx": "SBX", "stable_baselines3": "Stable-Baselines3"}
LACKING = {"sbx": ("a2c",), "stable_baselines3": ("tqc", "crossq")}
SEEDS, FIRST_SEEDS, EPISODES, PATIENCE = 8, (100, 200, 300), 8, 3
Attempt = Callable[[int, Path], Command]  # From the first seed and a scratch folder.


def interquartile_mean(evaluations: Iterable[tuple[str, float]], score: float) -> float:
    """A seed counts with its latest evaluation, or its first that reached the score."""
    latest: dict[str, float] = {}
    for seed, value in evaluations:
        if latest.get(seed, -math.inf) < score:
            latest[seed] = value if math.isfinite(value) else -math.inf
    ranked = [-math.inf] * (SEEDS - len(latest)) + sorted(latest.values())
    return statistics.fmean(ranked[SEEDS // 4 : -(SEEDS // 4)])


def evaluations_in(folder: Path) -> list[tuple[str, float]]:
    """Read the whole lines of our `metrics.csv`, or else of what a peer has printed."""
    ours = folder / "run" / "metrics.csv"
    text = ours.read_text() if ours.exists() else "seed,eval_return\n"
    text += "" if ours.exists() else (folder / "printed").read_text()
    rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
    return [(x["seed"], float(x["eval_return"])) for x in rows if x["seed"].isdecimal()]


def seconds_to(score: float, attempt: Attempt, first_seed: int, limit: float) -> float:
    """Return infinity if the command has not reached the score by its end, or within `limit`."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, began = Path(scratch), time.perf_counter()
        process = subprocess.Popen(
            attempt(first_seed, folder),
            stdout=stack.enter_context(open(folder / "printed", "a")),
            stderr=stack.enter_context(open(folder / "errors", "a")),
            env=COLD | {"XDG_CACHE_HOME": scratch},
            process_group=0,
        )
        try:
            while (seconds := time.perf_counter() - began) < limit:
                status = process.poll()
                if interquartile_mean(evaluations_in(folder), score) >= score:
                    return seconds
                if status:
                    raise SystemExit(f"{process.args} failed:\n{(folder / 'errors').read_text()}")
                if status == 0:
                    break
                time.sleep(0.05)
            return math.inf
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def ours(name: str) -> Attempt:
    score, agent, prefix, options = TASKS[name]
    return lambda seed, folder: [
        *(sys.executable, "-m", "purejaxrl", "train", agent, prefix + name, *options),
        *(f"--seeds={SEEDS}", f"--seed={seed}", f"--stop-at={score}", f"--out={folder / 'run'}"),
        f"--set=evaluation.episodes={EPISODES}",
    ]


def theirs(name: str, peer: str, sb3_python: str | None) -> dict[str, Attempt]:
    """Return the agents for which this peer publishes settings."""

    def attempt(agent: str) -> Attempt:
        def arguments(seed: int, _: Path) -> Command:
            given = name, agent, f"--score={TASKS[name].score}", f"--episodes={EPISODES}"
            given += "--seeds", *range(seed, seed + SEEDS)
            if peer == "rejax":
                return script("peers/solve_rejax.py", *given)
            return script("peers/solve_zoo.py", *given, "--library", peer, python=sb3_python)

        return arguments

    agents = measure.published("rejax" if peer == "rejax" else "zoo", name)
    return {agent: attempt(agent) for agent in agents if agent not in LACKING.get(peer, ())}


def race(name: str, sb3_python: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Find each peer's fastest agent on the first seeds. Then all take turns on all seeds."""
    score, best = TASKS[name].score, {"purejaxrl": (TASKS[name].agent, ours(name))}
    limit = PATIENCE * seconds_to(score, ours(name), FIRST_SEEDS[0], math.inf)
    if limit == math.inf:
        raise SystemExit(f"purejaxrl did not reach {score} on {name}.")
    for peer in PEERS if sb3_python else ["rejax"]:
        least, agents = limit, theirs(name, peer, sb3_python)
        for agent, attempt in agents.items():
            seconds = seconds_to(score, attempt, FIRST_SEEDS[0], least)
            print(f"{name}, {peer}, {agent}: {seconds:.1f} s of {least:.1f}", flush=True)
            if seconds < least:
                least, best[peer] = seconds, (agent, attempt)
        if agents and peer not in best:
            yield peer, {"over": limit, "tried": list(agents)}
    turns = [
        [seconds_to(score, attempt, seed, 2 * limit) for _, attempt in best.values()]
        for seed in FIRST_SEEDS
    ]
    for (side, (agent, _)), times in zip(best.items(), zip(*turns, strict=True), strict=True):
        yield side, {"agent": agent, "seconds": times}


def render() -> str:
    def seconds(side: dict[str, Any]) -> float:
        return side.get("over") or statistics.median(side["seconds"])

    def cell(side: dict[str, Any] | None) -> str:
        if side is None or "over" in side:
            return f"over {math.floor(side['over'])}" if side else ""
        return f"{seconds(side):.1f} (`{side['agent']}`)"

    rows, found = [], published.load("solving")
    for name in filter(found.__contains__, TASKS):
        sides = found[name]
        fastest = min((sides[peer] for peer in PEERS if peer in sides), key=seconds)
        lead = seconds(fastest) / seconds(sides["purejaxrl"])
        lead = f"over {math.floor(10 * lead) / 10}×" if "over" in fastest else f"{lead:.1f}×"
        label = f"{name}, {TASKS[name].score}".replace(" -", " −")
        rows.append([label, *(cell(sides.get(side)) for side in ("purejaxrl", *PEERS)), lead])
    table = published.table(("Seconds to a score", "purejaxrl", *PEERS.values(), "Lead"), rows)
    return f"{table}\n\n{published.measured_on(found.values())}"


def main() -> None:
    args = cli.parse_sections(cli.parser(__doc__, peers=True), TASKS)
    for name in args.sections or TASKS:
        figures = dict(race(name, args.sb3_python)) | {"machine": published.machine()}
        published.record("solving", name, figures)
    published.publish("performance.md", "solving", text := render())
    published.publish("../README.md", "solving", text)
    print(text)


if __name__ == "__main__":
    main()
