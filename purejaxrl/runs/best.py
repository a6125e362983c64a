"""Each run's best evaluation so far, with the agent that played it."""

import math
from collections.abc import Mapping

import jax
import numpy as np

from purejaxrl.reports.records import reaches
from purejaxrl.storage.position import Position, Row
from purejaxrl.training.config import EvaluationConfig
from purejaxrl.training.learner import Learner

_SHARE_OF_FINAL_EPISODES = 1 / 8


class Best:
    """For the cohort under way. Its learners are on the host, with this process's rows.

    Of equal evaluations the latest counts. A run stops at the first that reaches `stop_at`, which
    is therefore its best. Its row of the cohort trains on, but nothing more is taken from it.
    """

    def __init__(self, position: Position, stop_at: float | None, own_runs: list[int]):
        self._position, self._stop_at, self._runs = position, stop_at, own_runs
        self.learners: Learner | None = None

    @property
    def rows(self) -> dict[int, Row]:
        """The best evaluation of each run that has one."""
        return {row["run"]: row for row in self._position.best_rows}

    @property
    def stopped(self) -> dict[int, Row]:
        """The last evaluation of each run that has stopped."""
        return {run: x for run, x in self.rows.items() if reaches(x["eval_return"], self._stop_at)}

    def note(self, rows: list[Row], learners: Learner) -> None:
        """Take the evaluation of the runs that have not stopped."""
        best = self.rows
        better = {
            row["run"]: row
            for row in rows
            if math.inf > row["eval_return"] >= best.get(row["run"], row)["eval_return"]
        }
        if better:
            self.learners = self._mixed(better, learners, self.learners or learners)
            self._position.best_rows = list((best | better).values())

    def ended(self, learners: Learner) -> Learner:
        """Return the cohort's `learners`, but of a run that stopped, the one that it had then."""
        stopped = self.stopped
        return self._mixed(stopped, self.learners, learners) if stopped else learners

    def _mixed(self, runs: Mapping[int, Row], taken: Learner | None, others: Learner) -> Learner:
        rows = [row for row, run in enumerate(self._runs) if run in runs]

        def mix(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            mixed = old.copy()
            mixed[rows] = new[rows]
            return mixed

        return jax.tree.map(mix, taken, others)


def fresh_evaluations(config: EvaluationConfig) -> range:
    """Return the iterations, which no run has, of the evaluations that score a best policy.

    They are few, so that a run hardly takes longer.
    """
    count = math.ceil(config.final_episodes * _SHARE_OF_FINAL_EPISODES / config.episodes)
    return range(-2, -2 - count, -1)
