"""All that leaves a running job: rows, policies and checkpoints, to a folder or to memory."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from purejaxrl.policies.policy import Policy
from purejaxrl.runs import checkpoints, hosts
from purejaxrl.runs.checkpoints import Position
from purejaxrl.runs.folder import METRICS, POLICIES, policy_path, sync, writing
from purejaxrl.runs.job import Job
from purejaxrl.runs.logs import Board, MetricsFile, Row
from purejaxrl.training.learner import Actor
from purejaxrl.training.loop import RunState
from purejaxrl.training.plan import make_plan

Callback = Callable[[Row], object]


class Outputs:
    """Every process calls each method, and the first one writes.

    Only without a folder are `returns` and the policies kept, by run.
    """

    def __init__(self, job: Job, folder: Path | None, callback: Callback | None):
        self._job, self.folder, self._callback = job, folder, callback
        self.returns: dict[int, dict[int, float]] = {}
        self._policies: dict[int, Policy] = {}
        self._file: MetricsFile | None = None
        self._board: Board | None = None

    def open(self, position: Position) -> None:
        """Take the logs back to where `position` stands."""

        def rewind(folder: Path) -> None:
            known_good = position.metrics_bytes, position.metrics_checksum
            self._file = MetricsFile(folder, position.metric_names, *known_good)
            self._board = Board(folder) if position.tensorboard else None
            for index, cohort in enumerate(position.cohorts if self._board else ()):
                plan = make_plan(self._job.experiment(cohort.runs[0]))
                iteration = 0 if index else position.iteration or 0
                for run in cohort.runs:
                    Board(folder).restart(run, iteration * plan.steps_per_iteration)

        self.write(rewind)

    def add(self, rows: list[Row]) -> None:
        """Log one evaluation of a cohort."""

        def append(_: Path) -> None:
            for log in (self._file, self._board):
                if log is not None:
                    log.add(rows)

        def call_back() -> None:
            if self._callback is not None:
                for row in rows:
                    self._callback(dict(row))

        self.write(append)
        for row in rows if self.folder is None else ():
            self.returns.setdefault(row["run"], {})[row["step"]] = row["eval_return"]
        hosts.on_first(call_back)

    def keep_policies(self, runs: list[int], actors: Actor) -> None:
        """Keep the final policy of each run in a cohort."""
        arrays = hosts.fetch(actors)

        def policy(row: int) -> Policy:
            def one(like: Any, rows: Any) -> Any:
                if hosts.is_key(like):
                    return jax.random.wrap_key_data(rows[row], dtype=like.dtype)
                return rows[row]

            actor = jax.tree.map(one, actors, arrays)
            return Policy._from_actor(actor, self._job.experiment(runs[row]).agent)

        def save(folder: Path) -> None:
            # An attempt that was killed may have left files, whole or not.
            for partial in (folder / POLICIES).glob(".*.partial"):
                partial.unlink()
            for row, run in enumerate(runs):
                path = policy_path(folder, run)
                policy(row).save(path, overwrite=True)
            sync(folder / POLICIES)

        self.write(save)
        if self.folder is None:
            self._policies |= {run: policy(row) for row, run in enumerate(runs)}

    def policy(self, run: int) -> Policy:
        """Return a finished run's policy."""
        if self.folder is None:
            return self._policies[run]._checked()
        experiment = self._job.experiment(run)
        objects = {name: x for name, x in vars(experiment.agent).items() if callable(x)}
        path, spec = policy_path(self.folder, run), experiment.env.spec
        return Policy.load(path, agent=experiment._module, spec=spec, **objects)

    def checkpoint(self, position: Position, state: RunState | None) -> None:
        """Save `position`, with the length of the rows that belong to it."""
        if self.folder is None:
            return
        self.write(lambda folder: sync(folder / METRICS))
        if self._file:
            position.metrics_bytes = self._file.length
            position.metrics_checksum = self._file.checksum
        checkpoints.save(self.folder, position, state)

    def write(self, action: Callable[[Path], object]) -> None:
        """Change the folder, if there is one."""
        if (folder := self.folder) is None:
            return

        def explained() -> None:
            with writing(folder):
                action(folder)

        hosts.on_first(explained)

    def how_to_resume(self) -> str:
        return f"Continue with `purejaxrl resume {shlex.quote(str(self.folder))}`."
