"""Check dead-end discovery through its commands, and write the figures into docs/deadends.md.

    python -m benchmarks.scores deadend [CHECK...] [--seed S] [--keep DIR]

lifegate   The values and flags against value iteration. Also draws docs/images/lifegate_maps.png.
history    The encoder against raw observations, where the state can only be known from history.
table      The time and memory to fit the made-up table of 20,000 trajectories.
table-gru  The same with the encoder.

With no name, all run. The exit status is 1 if a target is missed.
"""

import functools
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import cli, published
from benchmarks.scores.made_up_table import NO_RETURN, write_table
from benchmarks.speed.loading import in_fresh_process

ROOT = published.HERE.parent
STRICT = ("--red", -0.9, 0.1)
Figures = dict[str, Any]
"""The `rows` of a check's table, and whether its target is `met`."""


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


def red_shares(red: pd.Series, dead: Any) -> list[str]:
    return [f"{red[rows].mean():.1%}" for rows in (dead, ~dead)]


def lifegate(folder: Path, seed: int) -> Figures:
    from purejaxrl import deadend
    from purejaxrl.envs.lifegate import GRID, exact_q_values

    episodes = collect(folder / "episodes.csv", 10_000, seed)
    command("deadend", "fit", episodes, "--out", folder / "model", "--seed", seed)
    example = runpy.run_path(str(ROOT / "examples" / "lifegate_maps.py"))
    model, exact = deadend.load(folder / "model"), np.stack(exact_q_values())
    learned = example["learned_q_values"](model)
    errors = np.nanmean(np.abs(learned - exact), axis=(1, 2, 3))
    picture = published.DOCS / "images" / "lifegate_maps.png"
    example["draw_maps"](learned, exact, GRID).savefig(picture, dpi=100)

    y, x = np.nonzero(~np.isnan(exact[0, ..., 0]))
    features = {f"o:{name}": v for name, v in zip(model.feature_names, (x, y), strict=True)}
    cells = pd.DataFrame({"traj": range(len(x)), "step": 0, **features})
    cells.to_csv(folder / "cells.csv", index=False)
    red = flags(folder / "model", folder / "cells.csv", *STRICT)["flag"] == "red"
    dead = GRID[y, x] == "d"
    counts = [f"{red[these].sum()} of {these.sum()}" for these in (dead, ~dead)]
    row = ["none", *(f"{error:.3f}" for error in errors), *counts]
    return {"rows": [row], "met": bool(errors.max() <= 0.02 and (red == dead).all())}


def history(folder: Path, seed: int) -> Figures:
    from purejaxrl.envs.lifegate import GRID, exact_q_values

    episodes = collect(folder / "episodes.csv", 10_000, seed, "changes_only")
    fresh = collect(folder / "fresh.csv", 2000, seed + 1000, "changes_only")
    rows = pd.read_csv(fresh)
    # A hidden coordinate is the last one shown, and a first row shows both.
    x, y = rows.filter(regex="^o:").replace(-1, np.nan).ffill().to_numpy(int).T
    exact = np.stack(exact_q_values())[:, y, x, rows["a:action"]]
    dead, errors, results = GRID[y, x] == "d", {}, []
    for encoder in ("none", "gru"):
        model = folder / encoder
        command("deadend", "fit", episodes, "--out", model, "--seed", seed, "--encoder", encoder)
        table = flags(model, fresh, *STRICT)
        learned, red = table.filter(like="action_value").to_numpy().T, table["flag"] == "red"
        errors[encoder] = d, r = np.abs(learned - exact).mean(1)
        results.append([encoder, f"{d:.3f}", f"{r:.3f}", *red_shares(red, dead)])
    return {"rows": results, "met": bool(np.all(errors["gru"] < errors["none"] / 2))}


def table(folder: Path, seed: int, encoder: str = "none") -> Figures:
    rows = in_fresh_process(write_table, folder / "table.csv", 20_000, seed)
    in_fresh_process(write_table, folder / "fresh.csv", 2000, seed + 1000)
    doomed = pd.read_csv(folder / "fresh.csv")["m:severity"] > NO_RETURN
    seconds, memory = command(
        *("deadend", "fit", folder / "table.csv", "--out", folder / "model"),
        *("--seed", seed, "--encoder", encoder),
        JAX_ENABLE_COMPILATION_CACHE="false",
    )
    red = flags(folder / "model", folder / "fresh.csv")["flag"] == "red"
    row = [encoder, f"{rows:,}", f"{seconds:.0f}", f"{memory:.2f}", *red_shares(red, doomed)]
    return {"rows": [row], "met": seconds < 180 and memory < 2}


# A child's peak memory starts from its parent's, so the checks that import JAX come last.
CHECKS = {
    "table": table,
    "table-gru": functools.partial(table, encoder="gru"),
    "lifegate": lifegate,
    "history": history,
}
_ERRORS = ("Mean error of Q_D", "Mean error of Q_R")
_SHARES = ("Dead-end rows red", "Other rows red")
HEADERS = {
    "lifegate": ("Encoder", *_ERRORS, "Dead-ends red", "Ordinary cells red"),
    "history": ("Encoder", *_ERRORS, *_SHARES),
    "table": ("Encoder", "Rows", "Seconds", "Peak GB", *_SHARES),
}


def write_docs() -> None:
    recorded = published.load("deadend")
    for marker, header in HEADERS.items():
        if found := [recorded[name] for name in sorted(recorded) if name.startswith(marker)]:
            rows = [row for check in found for row in check["rows"]]
            notes = dict.fromkeys(f"Seed {one['seed']}, on {one['machine']}." for one in found)
            text = f"{published.table(header, rows)}\n\n{' '.join(notes)}"
            published.publish("deadends.md", marker, text)


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the files and reports here")
    parser.add_argument("--docs-only", action="store_true", help="measure nothing")
    arguments = cli.parse_sections(parser, CHECKS)
    wanted = () if arguments.docs_only else arguments.sections or CHECKS
    met = True
    for name in [name for name in CHECKS if name in wanted]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (arguments.keep or Path(scratch)) / name
            folder.mkdir(parents=True)
            figures = CHECKS[name](folder, arguments.seed)
        method = {"seed": arguments.seed, "machine": published.machine()}
        published.record("deadend", name, figures | method)
        print(f"{name}: {'met' if figures['met'] else 'MISSED'}", *figures["rows"], flush=True)
        met &= figures["met"]
    write_docs()
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
