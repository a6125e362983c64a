"""What `summary.json` holds, and how it is printed."""

import math
from collections.abc import Mapping
from typing import TypedDict

import numpy as np

from purejaxrl.core.run_folder import Settings
from purejaxrl.reports import records, statistics

_MOST_NAMED = 20


class RunSummary(TypedDict):
    """One run. `settings` are its swept values."""

    seed: int
    settings: Settings
    env_steps: int
    diverged_at_step: int | None


class RankedPoint(TypedDict):
    """One grid point. An IQM has the keys `value`, `low` and `high`, or is None without runs."""

    settings: Settings
    iqm: dict[str, float] | None
    iqm_without_diverged: dict[str, float] | None
    diverged: int


class Summary(TypedDict):
    """A finished job. `final_returns` and `runs` go by run number, and `ranking` best first."""

    format: int
    agent: str
    env: str
    env_steps: int
    final_returns: list[float | None]
    compile_seconds: float
    train_seconds: float
    evaluation_seconds: float
    ranking: list[RankedPoint]
    runs: list[RunSummary]
    devices: dict[str, str | int]
    versions: dict[str, str]


def rank(grid: list[Settings], final_returns: np.ndarray, curves: np.ndarray) -> list[RankedPoint]:
    """Order grid points by IQM. A diverged run counts as the lowest return seen on its task.

    Args:
        grid: The swept values of each point.
        final_returns: [runs], by grid point and then by seed. NaN for a run that diverged.
        curves: [runs, evaluations]: the evaluation returns.
    """
    tasks = np.array([repr([x for k, x in p.items() if k.startswith("env.")]) for p in grid])
    seen = np.column_stack([final_returns, curves]).reshape(len(grid), -1)
    lowest = np.fmin.reduce(np.where(np.isfinite(seen), seen, np.nan), axis=1)
    ranking = [
        RankedPoint(
            settings=records.for_json(swept),
            iqm=_iqm(np.nan_to_num(returns, nan=np.fmin.reduce(lowest[tasks == task]))),
            iqm_without_diverged=_iqm(returns[~np.isnan(returns)]),
            diverged=int(np.isnan(returns).sum()),
        )
        for swept, task, returns in zip(
            grid, tasks, np.split(final_returns, len(grid)), strict=True
        )
    ]
    return sorted(
        ranking, key=lambda p: (-p["iqm"]["value"] if p["iqm"] else math.inf, p["diverged"])
    )


def divergence(summary: Summary) -> list[str]:
    """Name the runs that diverged, a line each, under a heading. Without any, there are none."""
    diverged = [run for run in summary["runs"] if run["diverged_at_step"] is not None]
    if not diverged:
        return []
    lines = [
        f"{len(diverged)} of {len(summary['runs'])} runs diverged. "
        "In an IQM, each counts as the lowest return seen:"
    ]
    for run in diverged[:_MOST_NAMED]:
        point = f" of {records.describe(run['settings'])}" if run["settings"] else ""
        lines.append(f"  seed {run['seed']}{point} at step {run['diverged_at_step']:,}")
    if len(diverged) > _MOST_NAMED:
        lines.append(f"  and {len(diverged) - _MOST_NAMED} more, which the summary lists")
    return lines


def describe(summary: Summary) -> str:
    """Put a summary into a few lines."""
    ranking, runs = summary["ranking"], summary["runs"]
    seeds = len(runs) // len(ranking)
    measure = f"IQM over {seeds} seeds with its 95% interval" if seeds > 1 else "one seed"
    title = f"{summary['agent']} on {summary['env']}: final return"
    diverged = sum(entry["diverged"] for entry in ranking)
    if ranking[0]["settings"]:
        lines = [f"{title} ({measure})", *_table(ranking, seeds, bool(diverged))]
    else:
        lines = [f"{title} {_estimate(ranking[0]['iqm'], seeds)} ({measure})"]
        if 0 < diverged < seeds:
            others = _estimate(ranking[0]["iqm_without_diverged"], seeds - diverged)
            lines.append(f"Without the diverged seeds: {others}")
    lines += divergence(summary)
    steps, seconds = sum(run["env_steps"] for run in runs), summary["train_seconds"]
    lines.append(
        f"{steps:,} steps in {seconds:.1f} s: {steps / seconds:,.0f} steps/s. Compiling took "
        f"{summary['compile_seconds']:.1f} s and evaluating {summary['evaluation_seconds']:.1f} s."
    )
    return "\n".join(lines)


def _iqm(returns: np.ndarray) -> dict[str, float] | None:
    estimate = statistics.estimate(returns)
    return None if math.isnan(estimate.value) else estimate._asdict()


def _estimate(iqm: Mapping[str, float] | None, seeds: int) -> str:
    return "none" if iqm is None else statistics.Estimate(**iqm).text(interval=seeds > 1)


def _table(ranking: list[RankedPoint], seeds: int, any_diverged: bool) -> list[str]:
    header = ["rank", *ranking[0]["settings"], "return"]
    rows = [header + ["diverged", "without them"] * any_diverged]
    for rank, entry in enumerate(ranking, 1):
        values = [records.value_text(value) for value in entry["settings"].values()]
        row = [str(rank), *values, _estimate(entry["iqm"], seeds)]
        others = _estimate(entry["iqm_without_diverged"], seeds - entry["diverged"])
        rows.append(row + [str(entry["diverged"]), others] * any_diverged)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
