"""Kill runs with SIGKILL at random moments, resume them, and compare with unbroken runs.

    python -m benchmarks.speed kill_and_resume [CASE...] [--kills 5] [--seed 0]

Each case is one run that is killed again and again, every other time while it writes a
checkpoint. After each kill its rows must be the first rows of the unbroken run. At the end its
metrics, final returns and policies must be the same, bit for bit. The status is 1 if any differ.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import cli

# Each command is a fork of a process that has these imported but has not started JAX.
FORKS = multiprocessing.get_context("forkserver" if os.name == "posix" else "spawn")
SLOW_IMPORTS = ["purejaxrl.runs.resuming", "matplotlib.pyplot", "pandas", "seaborn"]
SEEDS, EVALUATIONS = 2, 40
COMMON = (
    f"--seeds {SEEDS} --set evaluation.count={EVALUATIONS} --set evaluation.episodes=2 "
    "--set agent.network.hidden_sizes=16 --set env.max_steps_in_episode=50"
)
CASES = {
    "prioritized-dqn": "dqn CartPole-v1 --steps 4000 --set memory.prioritized=true "
    "--set memory.n_step=3 --set memory.capacity=1000",
    "recurrent-ppo": "ppo CartPole-v1 --recurrent --steps 5120 --set loop.num_envs=8 "
    "--set loop.rollout_steps=16 --set loop.normalize_observations=true",
    "sac": "sac Pendulum-v1 --steps 600 --set loop.normalize_rewards=true",
    "dqfd": "dqfd CartPole-v1 --steps 4000 --set loop.pretrain_updates=50 --demos demos.npz",
}


class Command(FORKS.Process):
    """`purejaxrl` in a process of its own, which starts at once and is handled like a `Popen`."""

    def __init__(self, arguments: list[Any], folder: Path):
        super().__init__()
        self.arguments, self.folder = arguments, folder
        self.start()

    def run(self) -> None:
        from purejaxrl.cli.main import main

        os.chdir(self.folder)
        sys.argv[1:] = map(str, self.arguments)
        main()

    def poll(self) -> int | None:
        return self.exitcode

    def wait(self) -> int | None:
        self.join()
        return self.exitcode

    def finish(self) -> None:
        if self.wait():
            raise RuntimeError(f"{self.arguments} ended with status {self.exitcode}.")


def kill_during(process: Any, folder: Path, rows: int, in_write: bool) -> bool:
    """Kill once a new row past `rows` is logged. Tell whether a checkpoint was being written."""
    metrics, partial = folder / "metrics.csv", folder / "checkpoints" / "partial"
    before = metrics.stat().st_mtime_ns if metrics.exists() else 0

    def far_enough() -> bool:
        is_new = metrics.exists() and metrics.stat().st_mtime_ns != before
        return is_new and metrics.read_bytes().count(b"\n") > rows

    def writing() -> bool:
        return any(partial.glob("state*")) if in_write else not partial.exists()

    try:
        for ready in (far_enough, writing):
            while not ready() and process.poll() is None:
                time.sleep(0.005)
        time.sleep(random.uniform(0, 0.05 if in_write else 0.01))
    finally:
        process.kill()
    if process.wait() != -signal.SIGKILL:
        raise RuntimeError(f"The run ended with status {process.poll()} before it was killed.")
    return partial.exists()


def differences(folder: Path, unbroken: Path) -> list[str]:
    """Name whatever two finished runs do not have in common."""

    def contents(run: Path) -> dict[str, object]:
        summary = json.loads((run / "summary.json").read_text())
        found = {name: summary[name] for name in ("final_returns", "runs", "ranking")}
        found["metrics.csv"] = (run / "metrics.csv").read_bytes()
        for path in (run / "policies").iterdir():
            with np.load(path) as arrays:
                found[path.name] = {name: arrays[name].tobytes() for name in arrays}
        return found

    ours, theirs = contents(folder), contents(unbroken)
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def try_case(name: str, kills: int, work: Path) -> bool:
    """Run one case and print what happened."""
    train = ["train", *CASES[name].split(), *COMMON.split(), "--quiet", "--out"]
    unbroken, folder = work / f"{name}-unbroken", work / name
    if "--demos" in train:
        collect = "collect CartPole-v1 --episodes 10 --out demos.npz"
        Command(collect.split(), work).finish()
    Command([*train, unbroken], work).finish()
    expected = (unbroken / "metrics.csv").read_bytes()
    resume, faults = ["resume", str(folder), "--quiet", "--checkpoint-seconds"], []
    moments = sorted(random.sample(range(int(0.7 * SEEDS * EVALUATIONS)), kills))
    for index, rows in enumerate(moments):
        command = resume if index else [*train, str(folder), "--checkpoint-seconds"]
        process = Command([*command, 0.05 if index % 2 else 0], work)
        in_write = kill_during(process, folder, rows, in_write=index % 2 == 0)
        logged = (folder / "metrics.csv").read_bytes()
        if not expected.startswith(logged):
            faults.append(f"the rows at kill {index + 1}")
        where = "while writing a checkpoint" if in_write else "while training"
        print(f"{name}: killed after {len(logged.splitlines()) - 1} rows, {where}", flush=True)
    Command([*resume, 60], work).finish()
    faults += differences(folder, unbroken)
    print(f"{name}: {'DIFFERS in ' + ', '.join(faults) if faults else 'identical'}", flush=True)
    return not faults


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("--kills", type=int, default=5, help="for each case")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = cli.parse_sections(parser, CASES)
    FORKS.set_forkserver_preload(SLOW_IMPORTS)
    results = []
    with tempfile.TemporaryDirectory() as work:
        for name in options.sections or CASES:
            random.seed(f"{name} {options.seed}")
            results.append(try_case(name, options.kills, Path(work)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
