"""Each run's final agent state, and its last and best policies, in a run folder or in memory."""

from collections.abc import Mapping
from pathlib import Path

import jax

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import sync
from purejaxrl.core.settings import values_of
from purejaxrl.experiments import states
from purejaxrl.policies.policy import Policy
from purejaxrl.runs import hosts
from purejaxrl.runs.job import Job
from purejaxrl.storage.archives import NO_BEST
from purejaxrl.storage.folder import BEST, POLICIES, STATES, run_file
from purejaxrl.training.learner import Learner

ByRun = Mapping[int, Learner]


class Finals:
    """Every process calls `keep`, and writes its own runs."""

    def __init__(self, job: Job, folder: Path | None):
        self._job, self._folder = job, folder
        self._learners: dict[int, Learner] = {}
        self._best: dict[int, Policy] = {}

    def keep(self, last: ByRun, best: ByRun) -> None:
        """Keep some runs that have finished."""

        def save(folder: Path) -> None:
            self.write_policies(folder, last, best)
            for run, learner in last.items():
                states.write_state(folder, run, self._job.seeds, learner, self._job.experiment(run))
            if last:
                sync(folder / STATES)

        if (folder := self._folder) is not None:
            hosts.on_all(hosts.writing(folder)(lambda: save(folder)))
        else:
            self._learners |= last
            self._best |= {run: self._policy(run, learner) for run, learner in best.items()}

    def write_policies(self, folder: Path, last: ByRun, best: ByRun) -> None:
        """Write the policies of some runs, which need not have finished."""
        for place, learners in ((folder / POLICIES, last), (folder / BEST, best)):
            for run, learner in learners.items():
                self._policy(run, learner).save(run_file(place, run), overwrite=True)
            if learners:
                sync(place)

    def learner(self, run: int) -> Learner:
        """Return all that a finished run has learned."""
        if self._folder is None:
            return self._learners[run]
        return states.read_state(self._folder, run, self._job.points[run // self._job.seeds])

    def has_best(self, run: int) -> bool:
        """Tell whether a finished run has a best policy."""
        return run_file(self._folder / BEST, run).is_file() if self._folder else run in self._best

    def policy(self, run: int, best: bool = False) -> Policy:
        """Return a finished run's last policy, or its `best`."""
        if self._folder is not None:
            point = self._job.experiment(run)
            objects = {name: x for name, x in values_of(point.agent).items() if callable(x)}
            return Policy.load(
                self._folder, run=run, best=best, agent=point.module, spec=point.spec, **objects
            )
        if best and run not in self._best:
            raise UsageError(f"Run {run} has no best policy. {NO_BEST}")
        policy = self._best[run] if best else self._policy(run, self._learners[run])
        return policy.replace(arrays=jax.device_put(policy.arrays))

    def earlier(self) -> states.Earlier:
        """Return the runs, for another job to start from."""
        job = self._job
        if self._folder is not None and job.points[0].logged is not None:
            return states.earlier(self._folder)  # Only the files still know the dataset.

        def read(run: int) -> states.Learned:
            point = job.experiment(run)
            return states.Learned.of(self.learner(run), point.agent, point.source.identity)

        return states.Earlier(len(job.runs), job.seeds, read)

    def _policy(self, run: int, learner: Learner) -> Policy:
        point = self._job.experiment(run)
        identity, explores = point.source.identity, point.evaluation.explore
        return Policy.from_learner(learner, point.agent, identity, explores)
