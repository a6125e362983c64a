"""All that leaves a running job: rows, final agents and checkpoints, to a folder or to memory."""

import contextlib
import json
import uuid
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from purejaxrl.core.errors import RunError
from purejaxrl.reports.summary import divergence
from purejaxrl.runs import hosts, result
from purejaxrl.runs.finals import Finals
from purejaxrl.runs.job import Job
from purejaxrl.runs.result import RunResult
from purejaxrl.runs.trackers import TrackedRun, Tracking
from purejaxrl.storage import checkpoint_arrays, checkpoints, config, metrics
from purejaxrl.storage import summary as summary_file
from purejaxrl.storage.archives import is_provisional
from purejaxrl.storage.folder import BEST, COLUMNS, POLICIES, run_file, stored_runs, tidy
from purejaxrl.storage.position import Cohort, JournalEntry, Position, Row, RunEnd
from purejaxrl.training.learner import Learner
from purejaxrl.training.loop import RunState

Callback = Callable[[Row], object]


class Outputs:
    """Every process calls each method, and the first one writes.

    Without a folder, the rows are kept in memory.
    """

    def __init__(self, job: Job, folder: Path | None, callback: Callback | None = None):
        self._job, self.folder, self._callback = job, folder, callback
        self.finals = Finals(job, folder)
        self._logged: list[result.Logged] = []
        self._file: metrics.MetricsFile  # Once it is open, in the first process.
        self._trackings: list[Tracking] = []
        self._name = f"{job.settings[0]['agent.name']}-{uuid.uuid4().hex[:8]}"  # Without a folder.
        self._ends_noted = 0

    def open(self, position: Position) -> None:
        """Open the logs, and drop whatever was logged after `position`."""

        def rewind(folder: Path) -> None:
            self._restore_rows(folder, position)
            self._file = metrics.MetricsFile(folder, position)
            self._ends_noted = len(position.outcomes) if position.journal_bytes else 0
            self._note(folder, position, position.cohorts)
            for place in (folder / POLICIES, folder / BEST):  # They would go stale.
                unfinished = {run for cohort in position.cohorts for run in cohort.runs}
                for run in unfinished.intersection(stored_runs(place)):
                    if is_provisional(folder, run):
                        run_file(place, run).unlink()

        hosts.write(self.folder, rewind)
        if hosts.is_first() and not self._trackings:
            self._trackings = [Tracking(name, self.folder) for name in position.track]

    @contextlib.contextmanager
    def tracking(self, position: Position) -> Iterator[None]:
        """Keep the first cohort's runs open in the trackers."""
        job, runs, ended = self._job, position.cohorts[0].runs, len(position.outcomes)
        if self._trackings:
            settings = (job.settings[run // job.seeds] | {"seed": job.seed(run)} for run in runs)
            group = (
                f"{self.folder.resolve().name}-{position.job:08x}" if self.folder else self._name
            )
            tracked = [
                TrackedRun(run, group, json.loads(json.dumps(own, default=repr)))
                for run, own in zip(runs, settings, strict=True)
            ]
            rows = self._rows_of(runs) if position.evaluated >= 0 else []
        try:
            for tracking in self._trackings:
                tracking.open(tracked, rows)
            yield
        finally:
            scores = {end["run"]: _scores(end) for end in position.outcomes[ended:]}
            for tracking in self._trackings:
                tracking.close(scores)

    def add(self, rows: list[Row]) -> None:
        """Log one evaluation of a cohort."""

        def call_back() -> None:
            if self._callback is not None:
                for row in rows:
                    self._callback(dict(row))

        hosts.write(self.folder, lambda _: self._file.add(rows))
        if self.folder is None:
            self._logged.append((list(rows[0]), np.array([list(row.values()) for row in rows])))
        for tracking in self._trackings:
            tracking.add(rows)
        hosts.on_first(call_back)

    def forget(self, runs: list[int]) -> None:
        """Drop the rows that are kept in memory of runs that start again."""
        self._logged = [(names, rows) for names, rows in self._logged if rows[0, 0] not in runs]

    def checkpoint(
        self, position: Position, state: RunState | None = None, best: Learner | None = None
    ) -> None:
        """Save `position` and its rows, with the arrays of any cohort under way."""
        if self.folder is not None:
            hosts.write(self.folder, lambda folder: self._note(folder, position, None))
            save_checkpoint(self.folder, position, state=state, best=best)

    def finish(self, position: Position, *, progress: bool) -> RunResult:
        """Write the summary, and print the result and any warnings."""
        # Someone may have saved the file again while the job ran.
        hosts.write(self.folder, lambda folder: self._restore_rows(folder, position))
        curves = (
            result.read_curves(self.folder, len(self._job.runs))
            if self.folder
            else result.curves_of(self._logged)
        )
        summary = hosts.on_first(lambda: result.summarise(self._job, position, curves))
        hosts.write(self.folder, lambda folder: summary_file.write(folder, summary))
        hosts.write(self.folder, wrap_up)
        made = result.make_result(summary, curves, self.folder, lambda: self.finals, self._logged)
        if hosts.is_first():
            if progress:
                print(made, flush=True)
            elif lines := divergence(summary):
                warnings.warn("\n".join(lines), stacklevel=2)
            result.warn_from_metrics(self._job, position)
        return made

    def _note(self, folder: Path, position: Position, cohorts: list[Cohort] | None) -> None:
        """Add to the journal what is new since its last entry."""
        ends, self._ends_noted = position.outcomes[self._ends_noted :], len(position.outcomes)
        entry = JournalEntry(rows=self._file.commit(), outcomes=ends, cohorts=cohorts)
        position.append_to_journal(folder, entry)

    def _rows_of(self, runs: list[int]) -> list[Row]:
        assert self.folder is not None
        names, rows = metrics.read(self.folder, len(self._job.runs), None, finished=False)
        return [
            dict(zip((*COLUMNS, *names), (run, seed, step, *values), strict=True))
            for run in runs
            for step, (seed, *values) in rows[run].items()
        ]

    def _restore_rows(self, folder: Path, position: Position) -> None:
        def due() -> set[tuple[int, int]]:
            reached = {end["run"]: np.inf for end in position.outcomes}
            if position.iteration is not None:
                reached |= dict.fromkeys(position.cohorts[0].runs, position.iteration)
            return {
                (run, iteration * self._job.plan(run).steps_per_iteration)
                for run, last in reached.items()
                for iteration in self._job.plan(run).evaluate_at
                if iteration <= last
            }

        metrics.restore(folder, position, due)


def _scores(end: RunEnd) -> dict[str, float]:
    scores = {"final_return": end["final_return"], "best_return": end.get("best_return")}
    return {name: score for name, score in scores.items() if score is not None}


def save_checkpoint(folder: Path, position: Position, **trees: object) -> None:
    """Write a checkpoint. Each process writes the runs on its own devices."""
    named = {name: checkpoint_arrays.named_arrays(x) for name, x in trees.items() if x is not None}

    rank, size, _ = hosts.link()

    @hosts.writing(folder)
    def write() -> dict[str, int]:
        files: dict[str, int] = {}
        for name, arrays in named.items():
            files |= checkpoint_arrays.write(folder / checkpoints.PARTIAL, name, arrays, rank)
        return files

    try:
        hosts.write(folder, checkpoints.begin)
        files = {name: checksum for own in hosts.on_all(write) for name, checksum in own.items()}
        hosts.write(folder, lambda _: checkpoints.commit(folder, position, named, files, size))
    except RunError:
        if hosts.is_first():
            checkpoints.discard(folder)
        raise


def wrap_up(folder: Path) -> None:
    """Draw a finished run's learning curve, and delete what only an unfinished one needs."""
    from purejaxrl.reports.plots import save_learning_curve  # Matplotlib is slow to import.

    save_learning_curve(folder)
    tidy(folder, keep_inputs=config.read_in(folder).keeps_inputs)
