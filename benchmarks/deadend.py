"""Check dead-end discovery, through the commands and with their default settings.

    python benchmarks/deadend.py [lifegate] [history] [table] [loading] [--seed S] [--keep DIR]

lifegate  The values and flags against value iteration. Also draws docs/images/lifegate_maps.png.
history   The encoder against raw observations, where the state can only be known from history.
table     The time and memory to fit the made-up table of 20,000 trajectories.
loading   How the time and memory to load that table grow with ten times the rows.

With no name, all run. The exit status is 1 if a target is missed.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from loading import in_fresh_process, load
from made_up_table import NO_RETURN, write_table

ROOT = Path(__file__).parent.parent
STRICT = ("--red", -0.9, 0.1)


def command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Run `purejaxrl`, and return its wall seconds and its peak memory in GB."""
    began = time.perf_counter()
    words = [sys.executable, "-m", "purejaxrl", *map(str, arguments)]
    with subprocess.Popen(words, stdout=sys.stderr, env=os.environ | environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(words)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, peak / 1e9


def collect(path: Path, episodes: int, seed: int, *options: str) -> Path:
    sets = [f"--set=env.{option}=true" for option in ("spread_starts", *options)]
    command("collect", "LifeGate", "--episodes", episodes, "--seed", seed, "--out", path, *sets)
    return path


def flags(model: Path, file: Path, *options: object) -> pd.DataFrame:
    command("deadend", "flag", model, file, "--out", model / "flags.csv", *options)
    return pd.read_csv(model / "flags.csv")


def lifegate(folder: Path, seed: int) -> bool:
    from purejaxrl import deadend
    from purejaxrl.envs.lifegate import GRID, exact_q_values

    episodes = collect(folder / "episodes.csv", 10_000, seed)
    command("deadend", "fit", episodes, "--out", folder / "model", "--seed", seed)
    example = runpy.run_path(str(ROOT / "examples" / "lifegate_maps.py"))
    model, exact = deadend.load(folder / "model"), np.stack(exact_q_values())
    learned = example["learned_q_values"](model)
    errors = np.nanmean(np.abs(learned - exact), axis=(1, 2, 3))
    picture = ROOT / "docs" / "images" / "lifegate_maps.png"
    picture.parent.mkdir(exist_ok=True)
    example["draw_maps"](learned, exact, GRID).savefig(picture, dpi=100)

    y, x = np.nonzero(~np.isnan(exact[0, ..., 0]))
    features = {f"o:{name}": v for name, v in zip(model.feature_names, (x, y), strict=True)}
    cells = pd.DataFrame({"traj": range(len(x)), "step": 0, **features, "a:a": 0, "r:r": 0})
    cells.to_csv(folder / "cells.csv", index=False)
    red = flags(folder / "model", folder / "cells.csv", *STRICT)["flag"] == "red"
    dead = GRID[y, x] == "d"
    print(f"Mean error of Q_D {errors[0]:.3f} and of Q_R {errors[1]:.3f}; the target is 0.03.")
    print(f"Flagged {red[dead].sum()} of {dead.sum()} dead-ends, ", end="")
    print(f"and {red[~dead].sum()} of {(~dead).sum()} ordinary cells.")
    return errors.max() <= 0.03 and (red == dead).all()


def history(folder: Path, seed: int) -> bool:
    from purejaxrl.envs.lifegate import GRID, exact_q_values

    episodes = collect(folder / "episodes.csv", 10_000, seed, "changes_only")
    fresh = collect(folder / "fresh.csv", 2000, seed + 1000, "changes_only")
    rows = pd.read_csv(fresh)
    # A hidden coordinate is the last one shown, and a first row shows both.
    x, y = rows.filter(regex="^o:").replace(-1, np.nan).ffill().to_numpy(int).T
    exact = np.stack(exact_q_values())[:, y, x, rows["a:action"]]
    dead, errors = GRID[y, x] == "d", {}
    print("| Encoder | Error of Q_D | Error of Q_R | Dead-end rows red | Other rows red |")
    print("|---|--:|--:|--:|--:|")
    for encoder in ("none", "gru"):
        model = folder / encoder
        command("deadend", "fit", episodes, "--out", model, "--seed", seed, "--encoder", encoder)
        table = flags(model, fresh, *STRICT)
        learned, red = table.filter(like="action_value").to_numpy().T, table["flag"] == "red"
        errors[encoder] = d, r = np.abs(learned - exact).mean(1)
        shares = f"{red[dead].mean():.1%} | {red[~dead].mean():.1%}"
        print(f"| {encoder} | {d:.3f} | {r:.3f} | {shares} |")
    return bool(np.all(errors["gru"] < errors["none"] / 2))


def table(folder: Path, seed: int) -> bool:
    rows = in_fresh_process(write_table, folder / "table.csv", 20_000, seed)
    in_fresh_process(write_table, folder / "fresh.csv", 2000, seed + 1000)
    doomed = pd.read_csv(folder / "fresh.csv")["m:severity"] > NO_RETURN
    met = True
    print(f"{rows:,} rows, with nothing compiled beforehand.")
    print("| Encoder | Seconds | Peak GB | Dead-end rows red | Other rows red |")
    print("|---|--:|--:|--:|--:|")
    for encoder in ("none", "gru"):
        model = folder / encoder
        seconds, memory = command(
            *("deadend", "fit", folder / "table.csv", "--out", model),
            *("--seed", seed, "--encoder", encoder),
            JAX_ENABLE_COMPILATION_CACHE="false",
        )
        red = flags(model, folder / "fresh.csv")["flag"] == "red"
        shares = f"{red[doomed].mean():.1%} | {red[~doomed].mean():.1%}"
        print(f"| {encoder} | {seconds:.0f} | {memory:.2f} | {shares} |")
        met &= seconds < 180 and memory < 2
    return met


def loading(folder: Path, seed: int) -> bool:
    costs = []
    for trajectories in (20_000, 200_000):
        rows = in_fresh_process(write_table, folder / "table.csv", trajectories, seed)
        costs.append(in_fresh_process(load, folder / "table.csv"))
        print("{:,} rows: {:.1f} s, {:.1f} CPU s, {:,.0f} MB".format(rows, *costs[-1]))
    _, cpu, memory = np.divide(costs[1], costs[0])
    print(
        f"Ten times the rows cost {cpu:.1f} times the CPU time and {memory:.1f} times the memory."
    )
    return max(cpu, memory) <= 11


def main() -> None:
    # A child's peak memory starts from its parent's, so the checks that import JAX come last.
    checks = {check.__name__: check for check in (table, loading, lifegate, history)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="CHECK")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files and reports here")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - checks.keys():
        parser.error(f"There is no check {unknown.pop()!r}. Choose from: {', '.join(checks)}.")
    met = []
    for name in [name for name in checks if name in (arguments.names or checks)]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)) / name
            folder.mkdir(parents=True)
            met.append(checks[name](folder, arguments.seed))
        print(f"{name}: {'met' if met[-1] else 'MISSED'}\n", flush=True)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
