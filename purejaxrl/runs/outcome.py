"""What a finished job comes to: its summary, its ranking, and the object that `run` returns."""

import dataclasses
import importlib.metadata
import math
import platform
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from purejaxrl.core.errors import UsageError
from purejaxrl.reports import records, statistics
from purejaxrl.runs.checkpoints import Position
from purejaxrl.runs.job import Job

if TYPE_CHECKING:
    from purejaxrl.policies.policy import Policy

_LIBRARIES = ("purejaxrl", "jax", "jaxlib", "flax", "optax", "gymnax", "numpy")
_MOST_NAMED = 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RunResult:
    """What `run` and `resume` return. Printing it gives the result, or a sweep's ranked table.

    Runs are numbered by grid point and then by seed; the last swept key varies fastest.

    Attributes:
        final_returns: [runs]: the final policy's mean return. NaN for a run that diverged.
        returns: [runs, evaluations]: the mean return without exploration, or NaN.
        steps: [evaluations]: the environment steps per seed at each evaluation.
        summary: The content of `summary.json`.
        folder: The run folder, if there is one.
    """

    final_returns: np.ndarray
    returns: np.ndarray
    steps: np.ndarray
    summary: dict[str, Any]
    folder: Path | None
    _policy: Callable[[int], "Policy"]

    def policy(self, run: int = 0) -> "Policy":
        """Return the final policy of one run."""
        count = len(self.final_returns)
        if not isinstance(run, int | np.integer) or not 0 <= run < count:
            raise UsageError(f"There is no run {run!r}: the runs are numbered 0 to {count - 1}.")
        return self._policy(int(run))

    def __repr__(self) -> str:
        return describe(self.summary)


def make_result(
    summary: dict[str, Any],
    curves: Mapping[int, Mapping[int, float]],
    folder: Path | None,
    policy: Callable[[int], "Policy"],
) -> RunResult:
    """Lay each run's returns, given by step, out on the steps of all runs."""
    steps = sorted(set().union(*curves.values()))
    rows = [[curves[run].get(step, math.nan) for step in steps] for run in sorted(curves)]
    finals = np.array(summary["final_returns"], np.float32)
    return RunResult(finals, np.array(rows, np.float32), np.array(steps), summary, folder, policy)


def read_curves(folder: Path) -> dict[int, dict[int, float]]:
    """Return each run's evaluation returns by step."""
    curves = [
        dict(zip(point.steps.tolist(), returns.astype(np.float32).tolist(), strict=True))
        for point in records.read(folder).points
        for returns in point.eval_returns.T
    ]
    return dict(enumerate(curves))


def summarise(
    job: Job, position: Position, curves: Mapping[int, Mapping[int, float]]
) -> dict[str, Any]:
    """Return the content of `summary.json`."""
    outcomes = sorted(position.outcomes, key=lambda outcome: outcome["run"])
    settings, grid = job.points[0].settings(), list(map(records.for_json, job.grid))
    finals = [outcome["final_return"] for outcome in outcomes]
    runs = [
        {
            "seed": job.seed(run),
            "settings": grid[run // job.seeds],
            "env_steps": outcome["env_steps"],
            "diverged_at_step": outcome["diverged_at_step"],
        }
        for run, outcome in enumerate(outcomes)
    ]
    versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
    return {
        "format": records.FORMAT,
        "agent": settings["agent.name"],
        "env": settings["env.id"],
        "env_steps": max(run["env_steps"] for run in runs),
        "final_returns": finals,
        **{f"{name}_seconds": seconds for name, seconds in position.seconds.items()},
        "ranking": _ranking(job, np.array(finals, float), curves),
        "runs": runs,
        "devices": {"kind": jax.devices()[0].device_kind, "count": position.devices},
        "versions": {"python": platform.python_version(), **versions},
    }


def warn_of_trouble(job: Job, position: Position) -> None:
    """Pass on what the agent makes of its last metrics, averaged over a point's sound runs."""
    outcomes = {outcome["run"]: outcome for outcome in position.outcomes}
    for point, (experiment, swept) in enumerate(zip(job.points, job.grid, strict=True)):
        members = [outcomes[run] for run in job.runs_of(point)]
        sound = [member["metrics"] for member in members if member["diverged_at_step"] is None]
        if sound and hasattr(experiment.agent, "warnings"):
            means = {name: float(np.mean([row[name] for row in sound])) for name in sound[0]}
            for message in experiment.agent.warnings(means):
                label = f"With {records.describe(swept)}: " if swept else ""
                warnings.warn(label + message, stacklevel=2)


def divergence(summary: Mapping[str, Any]) -> list[str]:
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


def describe(summary: Mapping[str, Any]) -> str:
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
            sound = _estimate(ranking[0]["iqm_without_diverged"], seeds - diverged)
            lines.append(f"Without the diverged seeds: {sound}")
    lines += divergence(summary)
    steps, seconds = sum(run["env_steps"] for run in runs), summary["train_seconds"]
    lines.append(
        f"{steps:,} steps in {seconds:.1f} s: {steps / seconds:,.0f} steps/s. Compiling took "
        f"{summary['compile_seconds']:.1f} s and evaluating {summary['evaluation_seconds']:.1f} s."
    )
    return "\n".join(lines)


def _ranking(
    job: Job, finals: np.ndarray, curves: Mapping[int, Mapping[int, float]]
) -> list[dict[str, Any]]:
    """A diverged run counts as the lowest return on its task, as it does in a report."""
    tasks = [repr([x for key, x in swept.items() if key.startswith("env.")]) for swept in job.grid]
    lowest = dict.fromkeys(tasks, math.nan)
    for run in job.runs:
        task, seen = tasks[run // job.seeds], np.array([finals[run], *curves[run].values()])
        lowest[task] = np.fmin.reduce(seen[np.isfinite(seen)], initial=lowest[task])
    entries = []
    for point, swept in enumerate(map(records.for_json, job.grid)):
        returns = finals[job.runs_of(point)]
        lost = np.isnan(returns)
        entries.append(
            {
                "settings": swept,
                "iqm": _iqm(np.where(lost, lowest[tasks[point]], returns)),
                "iqm_without_diverged": _iqm(returns[~lost]),
                "diverged": int(lost.sum()),
            }
        )

    def order(entry: dict[str, Any]) -> tuple[float, int]:
        return -entry["iqm"]["value"] if entry["iqm"] else math.inf, entry["diverged"]

    return sorted(entries, key=order)


def _iqm(returns: np.ndarray) -> dict[str, float] | None:
    estimate = statistics.estimate(returns)
    return None if math.isnan(estimate.value) else estimate._asdict()


def _estimate(iqm: Mapping[str, float] | None, seeds: int) -> str:
    return "none" if iqm is None else statistics.Estimate(**iqm).text(interval=seeds > 1)


def _table(ranking: list[dict[str, Any]], seeds: int, any_diverged: bool) -> list[str]:
    header = ["rank", *ranking[0]["settings"], "return"]
    rows = [header + ["diverged", "without them"] * any_diverged]
    for rank, entry in enumerate(ranking, 1):
        values = [records.value_text(value) for value in entry["settings"].values()]
        row = [str(rank), *values, _estimate(entry["iqm"], seeds)]
        sound = _estimate(entry["iqm_without_diverged"], seeds - entry["diverged"])
        rows.append(row + [str(entry["diverged"]), sound] * any_diverged)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
