"""Kill runs with SIGKILL at random moments, resume them, and compare with unbroken runs.

    python benchmarks/kill_and_resume.py [CASE...] [--kills 5] [--seed 0]

Each case is one run that is killed again and again, every other time while it writes a
checkpoint. After each kill its rows must be the first rows of the unbroken run. At the end its
metrics, final returns and policies must be the same, bit for bit. The status is 1 if any differ.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COMMAND = (sys.executable, "-m", "purejaxrl")
SEEDS, EVALUATIONS = 2, 100
COMMON = (
    f"--seeds {SEEDS} --set evaluation.count={EVALUATIONS} --set evaluation.episodes=2 "
    "--set agent.network.hidden_sizes=16 --set env.max_steps_in_episode=50"
)
CASES = {
    "prioritized-dqn": "dqn CartPole-v1 --steps 20000 --set memory.prioritized=true "
    "--set memory.n_step=3 --set memory.capacity=4000",
    "recurrent-ppo": "ppo CartPole-v1 --recurrent --steps 25600 --set loop.num_envs=8 "
    "--set loop.rollout_steps=16 --set loop.normalize_observations=true",
    "sac": "sac Pendulum-v1 --steps 4000 --set loop.normalize_rewards=true",
    "dqfd": "dqfd CartPole-v1 --steps 20000 --set loop.pretrain_updates=50 --demos demos.npz",
}


def kill_during(process: subprocess.Popen[bytes], folder: Path, rows: int, in_write: bool) -> bool:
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
                time.sleep(0.003)
        time.sleep(random.uniform(0, 0.05 if in_write else 0.01))
    finally:
        process.kill()
    if process.wait() != -signal.SIGKILL:
        raise RuntimeError(f"The run ended with status {process.returncode} before it was killed.")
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
    train = [*COMMAND, "train", *CASES[name].split(), *COMMON.split(), "--quiet", "--out"]
    unbroken, folder = work / f"{name}-unbroken", work / name
    if "--demos" in train:
        collect = "collect CartPole-v1 --episodes 10 --out demos.npz"
        subprocess.run([*COMMAND, *collect.split()], cwd=work, check=True, capture_output=True)
    subprocess.run([*train, unbroken], cwd=work, check=True)
    expected = (unbroken / "metrics.csv").read_bytes()
    resume, faults = [*COMMAND, "resume", str(folder), "--quiet", "--checkpoint-seconds"], []
    moments = sorted(random.sample(range(int(0.7 * SEEDS * EVALUATIONS)), kills))
    for index, rows in enumerate(moments):
        command = resume if index else [*train, str(folder), "--checkpoint-seconds"]
        process = subprocess.Popen([*command, "0.05"], cwd=work)
        in_write = kill_during(process, folder, rows, in_write=index % 2 == 0)
        logged = (folder / "metrics.csv").read_bytes()
        if not expected.startswith(logged):
            faults.append(f"the rows at kill {index + 1}")
        where = "while writing a checkpoint" if in_write else "while training"
        print(f"{name}: killed after {len(logged.splitlines()) - 1} rows, {where}", flush=True)
    subprocess.run([*resume, "60"], cwd=work, check=True)
    faults += differences(folder, unbroken)
    print(f"{name}: {'DIFFERS in ' + ', '.join(faults) if faults else 'identical'}", flush=True)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--kills", type=int, default=5, help="for each case")
    parser.add_argument("--seed", type=int, default=0, help="of the moments")
    options = parser.parse_args()
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"unknown case {unknown.pop()}; choose from {', '.join(CASES)}")
    results = []
    with tempfile.TemporaryDirectory() as work:
        for name in options.cases or CASES:
            random.seed(f"{name} {options.seed}")
            results.append(try_case(name, options.kills, Path(work)))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
