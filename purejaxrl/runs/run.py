"""Training driven from the host: starting a job, and resuming one."""

import contextlib
import json
import os
import shutil
import sys
import time
import tomllib
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import jax
from flax import linen as nn

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import PARTIAL_PREFIX, sync, write_whole
from purejaxrl.core.run_folder import (
    CHECKPOINTS,
    CONFIG,
    DEMOS,
    POLICIES,
    SUMMARY,
    TENSORBOARD,
    read_config,
)
from purejaxrl.experiments.checks import check_experiment
from purejaxrl.experiments.experiment import Experiment
from purejaxrl.policies.policy import Policy
from purejaxrl.reports import records
from purejaxrl.reports.summary import Summary, divergence
from purejaxrl.runs import checkpoints, config_file, hosts, outcome
from purejaxrl.runs.checkpoints import Position
from purejaxrl.runs.cohorts import Programs, refitted
from purejaxrl.runs.driver import Driver
from purejaxrl.runs.folder import check_unused, locked, write, writing
from purejaxrl.runs.job import Job, make_job
from purejaxrl.runs.logs import require_tensorboard
from purejaxrl.runs.outcome import RunResult
from purejaxrl.runs.outputs import Callback, Outputs
from purejaxrl.training.plan import make_plan

_CHECKPOINT_SECONDS = 60.0


def run(
    experiment: Experiment,
    *,
    seeds: int = 1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    sweep: Mapping[str, Iterable[Any]] | None = None,
    checkpoint_seconds: float = _CHECKPOINT_SECONDS,
    progress: bool = True,
    tensorboard: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
) -> RunResult:
    """Train many seeds on all devices, with progress, logs and checkpoints.

    Args:
        experiment: From `preset`.
        seeds: How many to train. The run with seed `s` starts from `jax.random.key(s)`.
        seed: The first of them.
        out: A folder for the run. Without one, nothing is written.
        sweep: Values by dotted key. Every combination is trained on every seed.
        checkpoint_seconds: The time between checkpoints in `out`.
        progress: Show progress, and print the result.
        tensorboard: Also write TensorBoard events in `out`.
        callback: Called with each row of `metrics.csv`, as a dict, when it is known.

    Returns:
        The final returns, shaped [runs], the learning curves, shaped [runs, evaluations], and the
        policies. There is a run for each grid point and seed.
    """
    check_experiment(experiment)
    return run_job(
        make_job(experiment, seeds=seeds, seed=seed, sweep=sweep),
        out=None if out is None else Path(out).expanduser(),
        checkpoint_seconds=checkpoint_seconds,
        progress=progress,
        tensorboard=tensorboard,
        callback=callback,
    )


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
) -> RunResult:
    """Finish a run from its last intact checkpoint. A finished run is only read.

    Args:
        folder: The `out` of a run.
        env: The same environment again, if it had no import path.
        network: Likewise the agent's network.
        agent: Likewise the agent.
        objects: Any other such objects, by dotted key, such as `curiosity.network`.
        checkpoint_seconds: By default, what the run was started with.
        progress: Show progress, and print the result.
        callback: Called with each row of `metrics.csv` after the checkpoint, as a dict.

    Returns:
        What `run` would have returned, had it not stopped.
    """
    folder = Path(folder).expanduser()
    given = dict(objects or {}) | ({} if network is None else {"agent.network": network})

    def read_job() -> Job:
        request = config_file.read(folder / CONFIG)
        return config_file.build_job(request, agent=agent, env=env, objects=given)

    _check_options(checkpoint_seconds or 0, callback)
    if not (folder / CONFIG).is_file():
        records.read(folder)  # It says what the folder is instead.
    if hosts.on_first(lambda: (folder / SUMMARY).exists() and not (folder / CHECKPOINTS).exists()):
        return _read_finished(folder, read_job, progress)  # Without a lock: it may be read-only.
    with _locked_by_first(folder):
        if hosts.on_first((folder / SUMMARY).exists):  # Killed after it wrote its summary.
            hosts.on_first(lambda: _finish_folder(folder))
            return _read_finished(folder, read_job, progress)
        job = read_job()
        programs = Programs(job)
        name = hosts.on_first(lambda: checkpoints.newest_intact(folder))
        checkpoint = None if name is None else folder / CHECKPOINTS / name
        began = time.perf_counter()
        position = _resumed_position(job, programs, folder, checkpoint)
        if checkpoint_seconds is not None:
            position.checkpoint_seconds = float(checkpoint_seconds)
        if position.tensorboard:
            require_tensorboard()
        position.seconds["compile"] += time.perf_counter() - began
        outputs = Outputs(job, folder, callback)
        return _train_to_end(job, programs, position, outputs, checkpoint, progress, "Resuming")


def run_job(
    job: Job,
    *,
    out: Path | None,
    checkpoint_seconds: float,
    progress: bool,
    tensorboard: bool,
    callback: Callback | None = None,
) -> RunResult:
    """Train a job from its beginning. Every mistake is found before the folder is made."""
    _check_options(checkpoint_seconds, callback)
    if checkpoint_seconds != _CHECKPOINT_SECONDS and out is None:
        raise UsageError("checkpoint_seconds needs a folder to write in: pass out=...")
    if tensorboard and out is None:
        raise UsageError("tensorboard=True needs a folder to write in: pass out=...")
    if tensorboard:
        require_tensorboard()
    config = config_file.as_text(job)
    if len(set(hosts.gather(checkpoints.checksum([config, str(out)])))) > 1:
        raise UsageError("The processes were given different runs. Give all the same arguments.")
    if out is not None:
        hosts.on_first(lambda: check_unused(out))
    began, programs = time.perf_counter(), Programs(job)
    identity, devices = _settings_checksum(tomllib.loads(config)), jax.device_count()
    position = Position(identity, devices, programs.plan(), checkpoint_seconds, tensorboard)
    position.seconds["compile"] = time.perf_counter() - began  # Planning traces the programs.
    outputs = Outputs(job, out, callback)

    def write_inputs(folder: Path) -> None:
        check_unused(folder)
        if (demos := job.points[0].demos) is not None:
            from purejaxrl import data  # Table readers are slow to import.

            data.write(data.from_transitions(demos), folder / DEMOS)
        write_whole(folder / CONFIG, config.encode())
        sync(folder)

    with _locked_by_first(out):
        write(out, write_inputs)
        return _train_to_end(job, programs, position, outputs, None, progress, "Training")


def _train_to_end(
    job: Job,
    programs: Programs,
    position: Position,
    outputs: Outputs,
    checkpoint: Path | None,
    progress: bool,
    verb: str,
) -> RunResult:
    """Train from `position`, whose arrays are in `checkpoint`, and write the summary."""
    folder = outputs.folder
    names = [name for c in position.cohorts for name in programs.get(c).state_shapes.tally.names]
    position.metric_names = position.metric_names or list(dict.fromkeys(names))
    outputs.open(position)
    if checkpoint is None:
        outputs.checkpoint(position, None)
    heading = f"{verb} {_description(job, position)}" + (f", in {folder}" if folder else "")
    Driver(job, programs, position, outputs).train(checkpoint, heading, progress=progress)
    curves = outputs.returns if folder is None else outcome.read_curves(folder)
    summary = hosts.on_first(lambda: outcome.summarise(job, position, curves))

    def write_summary(folder: Path) -> None:
        write_whole(folder / SUMMARY, f"{json.dumps(summary, indent=1)}\n".encode())
        sync(folder)
        _finish_folder(folder)

    write(folder, write_summary)
    result = outcome.make_result(summary, curves, folder, outputs.policy)
    if hosts.is_first():
        if progress:
            print(result, flush=True)
        elif lines := divergence(summary):
            warnings.warn("\n".join(lines), stacklevel=2)
        outcome.warn_from_metrics(job, position)
    return result


def _resumed_position(
    job: Job, programs: Programs, folder: Path, checkpoint: Path | None
) -> Position:
    identity = _settings_checksum(read_config(folder / CONFIG))
    if checkpoint is None:
        board = (folder / TENSORBOARD).exists()
        return Position(identity, jax.device_count(), programs.plan(), _CHECKPOINT_SECONDS, board)
    position = checkpoints.read_position(checkpoint)
    if position.job != identity:
        raise UsageError(
            f"{folder / CONFIG} has changed since the run began. Put it back as it was, or "
            "start a new run from it with `purejaxrl train --config`."
        )
    if position.devices != jax.device_count():
        warnings.warn(
            f"The run began on {position.devices} device{'s' * (position.devices > 1)} and goes on "
            f"with {jax.device_count()}, so its numbers may be rounded differently from here.",
            stacklevel=3,
        )
        begun = [] if position.iteration is None else [refitted(position.cohorts[0])]
        skip = {o["run"] for o in position.outcomes} | {run for c in begun for run in c.runs}
        position.cohorts, position.devices = begun + programs.plan(skip), jax.device_count()
    for cohort in position.cohorts:
        programs.get(cohort)
    return position


def _read_finished(folder: Path, read_job: Callable[[], Job], progress: bool) -> RunResult:
    curves = outcome.read_curves(folder)
    summary = cast(Summary, records.read_summary(folder / SUMMARY))

    def policy(run: int) -> Policy:
        return Outputs(read_job(), folder, None).policy(run)

    result = outcome.make_result(summary, curves, folder, policy)
    if progress and hosts.is_first():
        print(f"{folder} has already finished.", file=sys.stderr)
        print(result, flush=True)
    return result


def _finish_folder(folder: Path) -> None:
    """Draw the learning curve, and delete what only an unfinished run needs."""
    from purejaxrl.reports.plots import save_learning_curve  # Matplotlib is slow to import.

    with writing(folder):
        save_learning_curve(folder)
        for place in (folder, folder / POLICIES):  # What a killed attempt left half written.
            for partial in place.glob(f"{PARTIAL_PREFIX}*"):
                partial.unlink()
    shutil.rmtree(folder / CHECKPOINTS, ignore_errors=True)


@contextlib.contextmanager
def _locked_by_first(folder: Path | None) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if folder is not None:
            hosts.on_first(lambda: stack.enter_context(locked(folder)))
        yield


def _check_options(checkpoint_seconds: object, callback: object) -> None:
    if not (isinstance(checkpoint_seconds, int | float) and checkpoint_seconds >= 0):
        raise UsageError(f"checkpoint_seconds must be 0 or more, not {checkpoint_seconds!r}.")
    if callback is not None and not callable(callback):
        raise UsageError(f"callback must be a function of one row, not {callback!r}.")


def _settings_checksum(content: dict[str, Any]) -> int:
    """A checksum of the settings, which comments and line endings do not change."""
    return checkpoints.checksum([content, list(content.get("sweep", ()))])


def _description(job: Job, position: Position) -> str:
    settings = job.points[0].settings()
    steps = max(make_plan(point).env_steps for point in job.points)
    size = f"{job.seeds} seed{'s' * (job.seeds > 1)} x {steps:,} steps"
    size = f"{len(job.points)} grid points x {size}" if job.sweep else size
    devices = min(position.devices, max((c.width for c in position.cohorts), default=1))
    where = f"{devices} {jax.default_backend().upper()} device{'s' * (devices > 1)}"
    return f"{settings['agent.name']} on {settings['env.id']}: {size} on {where}"
