"""The host's loop: cohort after cohort, each as wide as the memory allows."""

import gc
import signal
import warnings
from pathlib import Path
from typing import NoReturn

import jax

from purejaxrl.core.errors import LostContact, UsageError, is_out_of_memory, own_errors
from purejaxrl.reports.wording import counted, title
from purejaxrl.runs import hosts, sources, workers
from purejaxrl.runs.cohorts import Programs, memory_advice, narrower, refitted
from purejaxrl.runs.job import Job
from purejaxrl.runs.outputs import Outputs
from purejaxrl.runs.progress import Progress
from purejaxrl.runs.result import RunResult
from purejaxrl.runs.slices import Slices
from purejaxrl.runs.stale import forget_stale_programs
from purejaxrl.runs.stopping import Abandoned, Stopped, StopRequest
from purejaxrl.storage import checkpoints
from purejaxrl.storage.folder import resume_command
from purejaxrl.storage.position import Cohort, Position


class Driver:
    """Takes a job from a `Position` to its end. Every process runs one, and they keep in step.

    Making one plans and traces the programs, which finds the last mistakes. It writes nothing.
    """

    def __init__(self, job: Job, position: Position, outputs: Outputs):
        self._job, self._position, self._outputs = job, position, outputs
        self._stop = StopRequest(listen=outputs.folder is not None)
        forget_stale_programs(job)
        sources.refuse_differences(job)
        self._programs = programs = Programs(job)
        with position.timing("compile"):
            devices, before = hosts.device_count(), position.devices
            if before != devices or any(c.width % hosts.link().size for c in position.cohorts):
                begun = [
                    refitted(cohort)
                    for index, cohort in enumerate(position.cohorts)
                    if position.holder(cohort.runs[0])
                    or (index == 0 and position.iteration is not None)
                ]
                skip = {o["run"] for o in position.outcomes}.union(*(c.runs for c in begun))
                position.cohorts, position.devices = begun + programs.plan(skip), devices
            programs.keep_only(position.cohorts)
            kinds = {programs.key(cohort): cohort for cohort in position.cohorts}.values()
            names = [name for c in kinds for name in programs.get(c).state_shapes.tally.columns]
        workers.take_offer(job, programs, position.cohorts)
        if before and min(before, len(job.runs)) != min(devices, len(job.runs)):
            warnings.warn(
                f"The run began on {counted(before, 'device')} and goes on with {devices}, so its "
                "numbers may be rounded differently from here.",
                stacklevel=4,
            )
        self._program_count = len(kinds)
        position.metric_names = position.metric_names or list(dict.fromkeys(names))

    @own_errors()
    def train(self, checkpoint: Path | None, verb: str, *, progress: bool) -> RunResult:
        """Finish every cohort. `checkpoint` holds the arrays of one that is under way."""
        position = self._position
        self._outputs.open(position)
        if checkpoint is None:
            self._outputs.checkpoint(position)
        total = sum(plan.env_steps for plan in self._job.plans) * self._job.seeds
        shown = progress and hosts.is_first()
        bar = Progress(total, self._steps_done(), shown=shown, programs=self._program_count)
        with bar as self._progress:
            bar.say(f"{verb} {self._description()}")
            if checkpoint is None:
                bar.say(f"Settings: {self._job.points[0].provenance}.")
            try:
                self._train_cohorts(checkpoint)
            except Stopped as stopped:
                self._end(stopped.number, "Stopped at a checkpoint.")
            except (Abandoned, LostContact):  # Another process may have given up first.
                if not self._stop.number:
                    raise
                self._end(self._stop.number, "Stopped without waiting. The last checkpoint stands.")
            finally:
                self._job.close()
        return self._outputs.finish(position, progress=progress)

    def _train_cohorts(self, checkpoint: Path | None) -> None:
        position, programs, last = self._position, self._programs, None
        # On a CPU, training starts while evaluation is still being compiled. Elsewhere all parts
        # must be known to fit, and several processes must agree on that.
        is_tight = jax.default_backend() != "cpu" or not hosts.is_alone()
        while position.cohorts:
            cohort, share = position.cohorts[0], 1.0
            program = programs.get(cohort)
            try:
                if last is None or programs.key(last) != programs.key(cohort):
                    programs.keep_only(position.cohorts)
                    # Here there is nothing to save, so a signal acts at once.
                    with self._progress.compiling():
                        position.seconds["compile"] += program.compile(evaluation=is_tight)
                    last, share = cohort, programs.share_that_fits(cohort)
                if share >= 1:
                    parts = self._job, position, self._outputs, self._progress, self._stop
                    Slices(*parts, program).train(checkpoint)
                    continue
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
                if not hosts.is_alone():  # The others cannot know, so all must start again.
                    raise self._too_large(cohort) from error
                share, checkpoint = 0.5, self._rewind(cohort)
            self._divide(cohort, share, checkpoint)

    def _rewind(self, cohort: Cohort) -> Path | None:
        """Go back to the last checkpoint, or without a folder to the cohort's beginning."""
        position, folder = self._position, self._outputs.folder
        self._job.close()
        if folder is None:
            self._outputs.forget(cohort.runs)
            position.leave_cohort()
            return None
        checkpoint = checkpoints.newest(folder)
        stored = checkpoints.read_position(checkpoint)
        for name in ("cohorts", "devices", "checkpoint_seconds", "seconds"):
            setattr(stored, name, getattr(position, name))
        vars(position).update(vars(stored))
        return checkpoint

    def _divide(self, cohort: Cohort, share: float, checkpoint: Path | None) -> None:
        """Make every cohort of this one's program narrower. Its runs keep what they have done."""
        position, key = self._position, self._programs.key(cohort)
        if (width := narrower(cohort.width, share)) is None:
            raise self._too_large(cohort)
        self._progress.say(f"{cohort.width} runs at once do not fit in memory. Trying {width}.")
        if position.iteration is not None:
            assert checkpoint is not None
            name = hosts.write(self._outputs.folder, lambda _: checkpoints.hold(checkpoint))
            position.held.append((str(name), cohort.runs))
            position.leave_cohort()
        position.cohorts = [
            part
            for each in position.cohorts
            for part in (each.divided(width) if self._programs.key(each) == key else [each])
        ]
        self._outputs.open(position)
        self._outputs.checkpoint(position)
        self._progress.restart_from(self._steps_done())
        gc.collect()  # The failed call's arrays.

    def _too_large(self, cohort: Cohort) -> UsageError:
        advice = memory_advice(self._job.experiment(cohort.runs[0]))
        advice += " With --workers 0, fewer runs can train at once." if hosts.is_worker() else ""
        return UsageError(f"Training ran out of memory. {advice}")

    def _end(self, number: int, how: str) -> NoReturn:
        """End as the signal with this number would have."""
        self._progress.say(f"{how} Continue with {resume_command(self._outputs.folder)}.")
        raise (KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)) from None

    def _steps_done(self) -> int:
        position = self._position
        done = sum(self._job.plan(end["run"]).env_steps for end in position.outcomes)
        if position.iteration is None:
            return done
        runs = position.cohorts[0].runs
        plan = self._job.plan(runs[0])
        return done + position.iteration * plan.steps_per_iteration * len(runs)

    def _description(self) -> str:
        job, position, folder = self._job, self._position, self._outputs.folder
        unit = "updates" if job.points[0].traits.offline else "steps"
        size = f"{counted(job.seeds, 'seed')} x {max(x.env_steps for x in job.plans):,} {unit}"
        size = f"{len(job.points)} grid points x {size}" if job.sweep else size
        devices = min(position.devices, max((c.width for c in position.cohorts), default=1))
        kind = "worker" if hosts.is_worker() else "device"
        where = counted(devices, f"{jax.default_backend().upper()} {kind}")
        where += f", in {folder}" if folder else ""
        return (
            f"{title(job.settings[0]['agent.name'], job.settings[0]['env.id'])}: {size} on {where}"
        )
