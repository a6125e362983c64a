"""Scoring the policies of a run folder on fresh episodes."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import is_placeholder
from purejaxrl.core.settings import AUTO
from purejaxrl.envs.adapter import Env
from purejaxrl.envs.make import make_env
from purejaxrl.policies.collect import fresh_key
from purejaxrl.policies.policy import Policy
from purejaxrl.reports import records
from purejaxrl.reports.statistics import interquartile_mean
from purejaxrl.runs import config_file
from purejaxrl.training.evaluation import episode_returns

_MOST_ENVS = 1024


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """One run of a folder, and the environment that it was trained on."""

    folder: Path
    number: int
    seed: int
    swept: dict[str, Any]
    env_id: str
    env_options: dict[str, Any]
    diverged: bool

    def open(self, options: Mapping[str, Any]) -> tuple[Policy, Env]:
        """Return its policy, and its environment with some `options` changed."""
        options = {**self.env_options, **options}
        for key, value in options.items():
            if is_placeholder(value):
                raise UsageError(
                    f"env.{key} was an object, {value}, that a file cannot hold. Give it with "
                    "--set, or load the policy from Python."
                )
        env = make_env(self.env_id, **{k: None if x == AUTO else x for k, x in options.items()})
        return Policy.load(self.folder, run=self.number, spec=env.spec), env

    def score(self, options: Mapping[str, Any], episodes: int, seed: int) -> dict[str, Any]:
        """Return its row of `eval --json`. None stands where there is no number."""
        numbers = dict.fromkeys(("mean", "standard_error", "min", "max"), math.nan)
        if not self.diverged:  # Such a policy still picks actions, but its score means nothing.
            returns = play(*self.open(options), episodes, seed)
            error = returns.std(ddof=1) / math.sqrt(episodes) if episodes > 1 else math.nan
            numbers = dict(
                zip(numbers, (returns.mean(), error, returns.min(), returns.max()), strict=True)
            )
        row = {"run": self.number, "seed": self.seed, "settings": records.for_json(self.swept)}
        row |= {"diverged": self.diverged}
        return row | {name: float(x) if math.isfinite(x) else None for name, x in numbers.items()}


def saved_runs(folder: Path, only: int | None = None) -> list[SavedRun]:
    """Return the runs of a folder that has policies: all of them, or `only` one."""
    if folder.is_file():
        raise UsageError(f"{folder} is a file. Give the run folder, which names the environment.")
    runs: list[SavedRun] = []
    points, fixed = records.read(folder).points, config_file.read(folder / "config.toml").values
    for point in points:
        options = {k[4:]: x for k, x in (fixed | point.swept).items() if k.startswith("env.")}
        name, first = options.pop("id"), point.settings["seed"]
        for seed in range(first, first + point.settings["seeds"]):
            diverged = seed in point.diverged
            runs.append(SavedRun(folder, len(runs), seed, point.swept, name, options, diverged))
    if only is not None and only >= len(runs):
        raise UsageError(f"{folder} has no run {only}. Choose from 0 to {len(runs) - 1}.")
    runs = runs if only is None else [runs[only]]
    if all(run.diverged for run in runs):
        which = "Every run" if only is None else f"Run {only}"
        raise UsageError(f"{which} of {folder} diverged, so it has no policy to play.")
    return runs


def play(policy: Policy, env: Env, episodes: int, seed: int) -> np.ndarray:
    """Return the return of each episode. A seed gives every policy the same first states."""
    calls = math.ceil(episodes / _MOST_ENVS)
    width = math.ceil(episodes / calls)
    keys = jax.random.split(fresh_key(seed), calls)
    parts = [np.asarray(_returns(policy, env, key, width), np.float64) for key in keys]
    return np.concatenate(parts)[:episodes]


@jax.jit(static_argnames="episodes")
def _returns(policy: Policy, env: Env, key: jax.Array, episodes: int) -> jax.Array:
    return episode_returns(policy._actor(), env, key, episodes)


def summaries(rows: list[dict[str, Any]]) -> Iterator[str]:
    """Yield a line for each grid point that has several seeds."""
    for swept, group in itertools.groupby(rows, lambda row: row["settings"]):
        means = [row["mean"] for row in group]
        scored = [mean for mean in means if mean is not None]
        if len(scored) > 1:
            label = f"{records.describe(swept)}: " if swept else ""
            left_out = len(means) - len(scored)
            yield (
                f"{label}mean {np.mean(scored):.5g}, interquartile mean "
                f"{interquartile_mean(scored):.5g}, over {len(scored)} seeds"
                + f", without the {left_out} that gave no score"
                * bool(left_out)
            )


def warn_of_differences(source: Path, number: int, env_id: str, options: Mapping[str, Any]) -> None:
    """Say so if a folder's run was trained in an environment other than the one it will play."""
    if not (source / "config.toml").is_file():
        return
    (run,) = saved_runs(source, number)
    left_out = [f"env.{key}={x}" for key, x in run.env_options.items() if key not in options]
    if run.env_id != env_id and not is_placeholder(run.env_id):
        warnings.warn(f"The policy was trained on {run.env_id}, not {env_id}.", stacklevel=2)
    elif left_out:
        warnings.warn(
            f"The policy was trained with {', '.join(left_out)}. To record with the same, "
            "give each with --set.",
            stacklevel=2,
        )
