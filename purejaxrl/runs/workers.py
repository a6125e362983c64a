"""Whether a job repays a worker process for each CPU core. The command starts them.

Within one process, Python's simulators take turns, and XLA's devices share one pool of threads.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence

import jax
import psutil

from purejaxrl.runs.cohorts import Programs, room_per_device
from purejaxrl.runs.job import Job
from purejaxrl.runs.machine import available_cores
from purejaxrl.storage.position import Cohort

# Rough figures for a fast core. They are not measured here, so that `resume` decides alike.
_STARTING_SECONDS = 4.0
_SIMULATOR_STEP_SECONDS = 4e-5
_WEIGHT_AND_ROW_SECONDS = 6e-11
_PASSES_OVER_A_ROLLOUT = 4
_GAIN_ON_NETWORKS = 0.2
_COMPILER_BYTES = 2**29

_offer: contextvars.ContextVar[bool | None] = contextvars.ContextVar("offer", default=None)


class WorkersWanted(Exception):
    """The job is sound and nothing has been written. So many workers should take it over."""

    def __init__(self, count: int):
        self.count = count


@contextlib.contextmanager
def offered(*, insisting: bool) -> Iterator[None]:
    """Let a job in this block raise `WorkersWanted`, if they repay it or we are `insisting`."""
    token = _offer.set(insisting)
    try:
        yield
    finally:
        _offer.reset(token)


def take_offer(job: Job, programs: Programs, cohorts: Sequence[Cohort]) -> None:
    """Raise `WorkersWanted` if they are on offer, and would finish these cohorts sooner."""
    if (insisting := _offer.get()) is None or not cohorts:
        return
    # Each worker stands for a device, so that the runs are divided as they would be here.
    in_use = {min(cohort.width, jax.device_count()) for cohort in cohorts}
    count = math.gcd(*in_use)
    if insisting:
        raise WorkersWanted(count)
    if len(in_use) > 1 or not 1 < count <= available_cores():
        return
    kinds = {programs.key(cohort): cohort for cohort in cohorts}.values()
    each = psutil.Process().memory_info().rss + _COMPILER_BYTES
    each += max(map(programs.bytes_of_a_run, kinds))
    fits = count * each <= room_per_device() * jax.device_count()
    saved = sum(_seconds_saved(job, programs, cohort, count) for cohort in kinds)
    if fits and saved > _STARTING_SECONDS * len(kinds):
        raise WorkersWanted(count)


def _seconds_saved(job: Job, programs: Programs, cohort: Cohort, count: int) -> float:
    """Guess what `count` workers save on all runs of a cohort's program, from their beginning."""
    experiment, plan = job.experiment(cohort.runs[0]), job.plan(cohort.runs[0])
    state = programs.get(cohort).state_shapes.learner.actor.state
    weights = sum(x.size for x in jax.tree.leaves(getattr(state, "params", state))) / cohort.width
    rows = plan.updates * math.prod(experiment.batch_shape)
    rows *= _PASSES_OVER_A_ROLLOUT if experiment.traits.on_policy else 1
    networks = _GAIN_ON_NETWORKS * weights * rows * _WEIGHT_AND_ROW_SECONDS
    simulators = (count - 1) * plan.env_steps * _SIMULATOR_STEP_SECONDS if experiment.host else 0
    return len(programs.runs_like(cohort)) * (networks + simulators) / count
