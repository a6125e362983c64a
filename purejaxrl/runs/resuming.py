"""Going on with a job from its run folder, or opening one that has finished."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from flax import linen as nn

from purejaxrl.core.errors import UsageError
from purejaxrl.core.imports import trusting
from purejaxrl.reports import records
from purejaxrl.reports.summary import read_summary
from purejaxrl.runs import config_file, hosts, inputs, recovery, sources, trackers
from purejaxrl.runs.driver import Driver
from purejaxrl.runs.finals import Finals
from purejaxrl.runs.job import Job
from purejaxrl.runs.outputs import Outputs, wrap_up
from purejaxrl.runs.result import RunResult, make_result, read_curves
from purejaxrl.runs.run import check_options
from purejaxrl.storage import checkpoints, config
from purejaxrl.storage.folder import CHECKPOINTS, SUMMARY
from purejaxrl.storage.position import Position


def resume(
    folder: str | os.PathLike[str],
    *,
    env: Any = None,
    network: nn.Module | None = None,
    agent: Any = None,
    objects: Mapping[str, Any] | None = None,
    checkpoint_seconds: float | None = None,
    progress: bool = True,
    callback: Callable[[dict[str, Any]], object] | None = None,
    trust: bool = False,
    same_code: bool = False,
) -> RunResult:
    """Finish a run from its last intact checkpoint. A finished run is only read.

    A damaged `summary.json` is rebuilt from the policies. If the code or the data have changed
    since the run began, it is refused.

    Args:
        folder: The `out` of a run.
        env: The same environment again, if it had no import path.
        network: Likewise the agent's network.
        agent: Likewise the agent.
        objects: Any other such objects, by dotted key, such as `curiosity.network`.
        checkpoint_seconds: By default, what the run was started with.
        progress: Show progress, and print the result.
        callback: Called with each row of `metrics.csv` after the checkpoint, as a dict.
        trust: Let a folder that you did not make here run the code that it names.
        same_code: Go on although your code has changed, as the change alters no result.

    Returns:
        What `run` would have returned, had it not stopped.
    """
    check_options(checkpoint_seconds, callback)
    folder = Path(folder).expanduser()
    request = config_file.request_of(stored := config.read_in(folder))
    given = dict(objects or {}) | ({} if network is None else {"agent.network": network})

    def read_job(finished: bool) -> Job:
        spaces = inputs.stored_spaces(folder, request.values) if finished else None
        with trusting(trust):
            return config_file.build_job(
                request, agent=agent, env=env, objects=given, resuming=True, spaces=spaces
            )

    def train_on(checkpoint: Path | None) -> RunResult:
        position, job = _position(stored, checkpoint), read_job(finished=False)
        if checkpoint is None:
            position.modules = sources.checksums(job)
        elif not same_code:
            passed = [key for key, x in (("agent.name", agent), ("env.id", env)) if x is not None]
            replaced = config_file.replaced_settings(request, job, [*passed, *given])
            hosts.on_all(lambda: sources.refuse_edits(job, position.modules, replaced))
        trackers.checked(position.track, folder)
        if hosts.on_first((folder / SUMMARY).exists):
            hosts.write(folder, lambda _: recovery.set_aside(folder, checkpoint))
        if checkpoint_seconds is not None:
            position.checkpoint_seconds = float(checkpoint_seconds)
        driver = Driver(job, position, Outputs(job, folder, callback))
        return driver.train(checkpoint, "Resuming", progress=progress)

    def is_finished() -> bool:
        return hosts.on_first(lambda: recovery.is_finished(folder))

    # A finished folder is not locked, because it may be read-only.
    if hosts.on_first((folder / CHECKPOINTS).exists) or not is_finished():
        with hosts.holding(folder):
            if not is_finished():
                if name := hosts.on_first(lambda: checkpoints.newest_intact(folder)):
                    return train_on(folder / CHECKPOINTS / name)
                if not hosts.on_first(lambda: recovery.has_results(folder)):
                    return train_on(None)
                job = read_job(finished=True)
                hosts.write(folder, lambda _: recovery.rebuild(folder, job))
            hosts.write(folder, wrap_up)
    finals = functools.cache(lambda: Finals(read_job(finished=True), folder))
    records.read(folder)  # It refuses rows that have been lost.
    summary = read_summary(folder)
    result = make_result(summary, read_curves(folder, len(summary["runs"])), folder, finals)
    if progress and hosts.is_first():
        print(f"{folder} has already finished.", file=sys.stderr)
        print(result, flush=True)
    return result


def _position(stored: config.StoredConfig, checkpoint: Path | None) -> Position:
    """Return a checkpoint's position, or without one the beginning."""
    if checkpoint is None:
        track = [name for name in trackers.TRACKERS if stored.path.with_name(name).exists()]
        return Position(stored.checksum, 0, [], None, track)
    position = checkpoints.read_position(checkpoint)
    if position.job != stored.checksum:
        raise UsageError(
            f"{stored.path} has changed since the run began. Put it back as it was, or start a "
            "new run from it with `purejaxrl train --config`."
        )
    return position
