"""The host's loop: cohort after cohort, in slices short enough to log, save and stop between."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

import jax

from purejaxrl.runs import checkpoints, hosts
from purejaxrl.runs.checkpoints import Outcome, Position
from purejaxrl.runs.cohorts import Cohort, Programs
from purejaxrl.runs.folder import resume_command
from purejaxrl.runs.job import Job
from purejaxrl.runs.logs import LABELS, Row
from purejaxrl.runs.outputs import Outputs
from purejaxrl.runs.program import Inputs, Program
from purejaxrl.runs.progress import Progress
from purejaxrl.training.loop import NOT_DIVERGED, RunState
from purejaxrl.training.plan import Plan, make_plan

_SLICE_SECONDS = 0.5
_MOST_GROWTH = 16


class Driver:
    """Takes a job from a `Position` to its end. Every process runs one, and they keep in step."""

    def __init__(self, job: Job, programs: Programs, position: Position, outputs: Outputs):
        self._job, self._programs, self._position, self._outputs = job, programs, position, outputs
        self._plans = [make_plan(experiment) for experiment in job.points]
        self._stop = StopRequest(listen=outputs.folder is not None)
        self._saved_at = time.monotonic()
        self._compiled: Program | None = None

    def train(self, checkpoint: Path | None, heading: str, *, progress: bool) -> None:
        """Finish every cohort. `checkpoint` holds the arrays of one that is under way."""
        position = self._position
        total = sum(plan.env_steps for plan in self._plans) * self._job.seeds
        done = sum(outcome["env_steps"] for outcome in position.outcomes)
        if position.iteration is not None:
            done += self._steps(position.cohorts[0], position.iteration)
        self._progress = Progress(total, done, shown=progress and hosts.is_first())
        with self._progress:
            self._progress.say(heading)
            while position.cohorts:
                cohort = position.cohorts[0]
                program = self._programs.get(cohort)
                if program is not self._compiled:
                    self._progress.compiling()
                    position.seconds["compile"] += program.compile()
                    self._compiled = program
                # Until here there was nothing to save, so a signal could act at once.
                with self._stop:
                    self._train_cohort(cohort, program, checkpoint)
                    position.cohorts, position.iteration = position.cohorts[1:], None
                    self._save(None)
                if position.cohorts:
                    self._stop_if(max(hosts.gather(self._stop.number)))
                self._programs.keep_only(position.cohorts)

    def _train_cohort(self, cohort: Cohort, program: Program, checkpoint: Path | None) -> None:
        position, plan = self._position, self._plan(cohort)
        experiments = [self._job.experiment(run) for run in cohort.runs]
        inputs = program.inputs(experiments, [self._job.seed(run) for run in cohort.runs])
        if position.iteration is None:
            state, _ = self._timed(cohort, plan.warmup_iterations, program.start, inputs)
            position.iteration = plan.warmup_iterations
        else:
            assert checkpoint is not None
            state = checkpoints.restore(checkpoint, program.state_shapes)
        count = 1  # The iterations in a slice: one call of the compiled program.
        rows: list[Row] = []
        for next_evaluation in plan.evaluate_at:
            while position.iteration < next_evaluation:
                count = self._between_slices(state, count)
                taken = min(count, next_evaluation - position.iteration)
                state, seconds = self._timed(cohort, taken, program.advance, inputs, state, taken)
                position.iteration += taken
                count = slice_length(count, taken, seconds)
                if position.iteration == next_evaluation:
                    state, rows = self._evaluate(cohort, program, inputs, state)
        self._finish(cohort, program, inputs, state, rows)

    def _between_slices(self, state: RunState, count: int) -> int:
        """Agree on the next slice's length, and on whether to save or stop first."""
        due = time.monotonic() - self._saved_at >= self._position.checkpoint_seconds
        counts, dues, signals = zip(*hosts.gather([count, due, self._stop.number]), strict=True)
        if dues[0] or any(signals):
            self._save(state)
        self._stop_if(max(signals))
        return min(counts)

    def _stop_if(self, number: int) -> None:
        """End as the signal with this number would have. 0 is no signal."""
        if number:
            command = resume_command(self._outputs.folder)
            self._progress.say(f"Stopped at a checkpoint. Continue with {command}.")
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    def _evaluate(
        self, cohort: Cohort, program: Program, inputs: Inputs, state: RunState
    ) -> tuple[RunState, list[Row]]:
        with self._timing_evaluation():
            state, metrics = program.report(inputs, state)
            metrics = hosts.fetch(metrics)
        step = (self._position.iteration or 0) * self._plan(cohort).steps_per_iteration
        rows = [
            {"run": run, "seed": self._job.seed(run), "step": step}
            | {name: float(values[row]) for name, values in metrics.items() if name not in LABELS}
            for row, run in enumerate(cohort.runs)
        ]
        self._outputs.add(rows)
        self._progress.score(metrics["eval_return"][: len(rows)])
        return state, rows

    def _finish(
        self, cohort: Cohort, program: Program, inputs: Inputs, state: RunState, rows: list[Row]
    ) -> None:
        plan = self._plan(cohort)
        with self._timing_evaluation():
            state, finals = program.final_return(inputs, state)
            finals, diverged_at = hosts.fetch((finals, state.diverged_at))
        self._outputs.keep_policies(cohort.runs, state.learner.actor)
        for row, final, iteration in zip(rows, finals.tolist(), diverged_at.tolist(), strict=False):
            if iteration == NOT_DIVERGED and not math.isfinite(final):
                iteration = plan.iterations
            diverged = iteration != NOT_DIVERGED
            outcome = Outcome(
                run=row["run"],
                env_steps=plan.env_steps,
                final_return=None if diverged else final,
                diverged_at_step=iteration * plan.steps_per_iteration if diverged else None,
                metrics={name: row[name] for name in row if name not in LABELS},
            )
            self._position.outcomes.append(outcome)

    def _save(self, state: RunState | None) -> None:
        self._outputs.checkpoint(self._position, state)
        self._saved_at = time.monotonic()

    def _timed(
        self, cohort: Cohort, iterations: int, part: Callable[..., RunState], *arguments: object
    ) -> tuple[RunState, float]:
        began = time.perf_counter()
        state = jax.block_until_ready(part(*arguments))
        seconds = time.perf_counter() - began
        self._position.seconds["train"] += seconds
        self._progress.add(self._steps(cohort, iterations), seconds)
        return state, seconds

    @contextlib.contextmanager
    def _timing_evaluation(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._position.seconds["evaluation"] += time.perf_counter() - began

    def _plan(self, cohort: Cohort) -> Plan:
        return self._plans[cohort.runs[0] // self._job.seeds]

    def _steps(self, cohort: Cohort, iterations: int) -> int:
        return iterations * self._plan(cohort).steps_per_iteration * len(cohort.runs)


def slice_length(planned: int, taken: int, seconds: float) -> int:
    """Choose the next number of iterations, given how long the last `taken` of them took."""
    fitting = int(taken * _SLICE_SECONDS / max(seconds, 1e-6))
    if taken < planned and seconds < _SLICE_SECONDS:
        # The remainder before an evaluation may be so short that it is mostly overhead.
        fitting = max(fitting, planned)
    return max(1, min(fitting, max(planned, taken * _MOST_GROWTH)))


class StopRequest:
    """Holds back Ctrl-C and SIGTERM, so that a checkpoint can be written first.

    The first signal is only noted, in `number`. A second takes its usual course at once.
    """

    def __init__(self, *, listen: bool):
        self.number = 0
        self._listen = listen and threading.current_thread() is threading.main_thread()
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._listen else ():
            # A signal that is ignored, as in a background job, stays ignored.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def _note(self, number: int, _: object) -> None:
        self.number = number
        self.__exit__()
