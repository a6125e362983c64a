"""Dividing a job's runs into cohorts: those that go through one program at the same time."""

import dataclasses
import math
import socket
from collections.abc import Container, Hashable, Sequence

import jax
import numpy as np

from purejaxrl.buffers.frames import FrameRows
from purejaxrl.core.errors import CannotShare, UsageError
from purejaxrl.core.settings import declared_settings
from purejaxrl.core.spec import PyTree
from purejaxrl.experiments.checks import GROUPS, owner
from purejaxrl.experiments.experiment import Experiment
from purejaxrl.networks.torso import has_image, is_image
from purejaxrl.runs import hosts, machine
from purejaxrl.runs.job import Job
from purejaxrl.runs.program import Program, program_key
from purejaxrl.storage.position import Cohort

_USABLE_SHARE = 0.8
_ROWS_THAT_FILL_A_CACHE = 256
_USUAL_CAPACITY, _UNUSUALLY_LARGE = 100_000, 8


def fastest_cpu_width(experiment: Experiment) -> int:
    """Return the most runs to put on one CPU device: beyond that, they crowd its caches."""
    rows = 0 if experiment.traits.on_policy else math.prod(experiment.batch_shape)
    return 1 if has_image(experiment.spec) or rows >= _ROWS_THAT_FILL_A_CACHE else 4


class Programs:
    """A job's programs, one for each set of grid points that differ only in floats."""

    def __init__(self, job: Job):
        self._job = job
        groups: dict[Hashable, list[int]] = {}
        for point, experiment in enumerate(job.points):
            groups.setdefault(program_key(experiment), []).extend(job.runs_of(point))
        self._groups = list(groups.values())
        self._group_of = {run: index for index, runs in enumerate(self._groups) for run in runs}
        self._made: dict[tuple[int, int], Program] = {}
        self._room: int | None = None

    def plan(self, skip: Container[int] = ()) -> list[Cohort]:
        """Divide the runs into cohorts that should fit in memory. Nothing is compiled."""
        self._room = room = min(hosts.gather(room_per_device()))
        groups = [[run for run in group if run not in skip] for group in self._groups]
        return [cohort for runs in groups if runs for cohort in self._divide(runs, room)]

    def get(self, cohort: Cohort) -> Program:
        """Return the cohort's program, which is traced on first use."""
        key = self.key(cohort)
        if key not in self._made:
            experiments = [self._job.experiment(run) for run in self.runs_like(cohort)]
            width = len(hosts.own_rows(cohort.width))
            self._made[key] = Program(experiments, width, jax.local_devices()[:width])
        return self._made[key]

    def runs_like(self, cohort: Cohort) -> list[int]:
        """Return all of the job's runs that differ from the cohort's only in floats."""
        return self._groups[self._group_of[cohort.runs[0]]]

    def bytes_of_a_run(self, cohort: Cohort) -> int:
        """Guess the memory that one of the cohort's runs takes."""
        experiment = self._job.experiment(cohort.runs[0])
        # Every evaluation plays its episodes at once, not only the last.
        widest = max(experiment.evaluation.episodes, experiment.evaluation.final_episodes)
        evaluation = experiment.evaluation.replace(final_episodes=widest)
        return bytes_per_run(experiment.replace(evaluation=evaluation), self.get(cohort))

    def share_that_fits(self, cohort: Cohort) -> float:
        """Return the free memory over that which the cohort's compiled program takes."""
        room = self._room = self._room or min(hosts.gather(room_per_device()))
        if _devices_share_memory():
            room = room * hosts.device_count() // min(cohort.width, hosts.device_count())
        return room / max(self.get(cohort).bytes_needed(), 1)

    def key(self, cohort: Cohort) -> tuple[int, int]:
        """Return a key that is equal for cohorts of one program."""
        return self._group_of[cohort.runs[0]], cohort.width

    def keep_only(self, cohorts: Sequence[Cohort]) -> None:
        """Free the programs that these cohorts do not need."""
        needed = set(map(self.key, cohorts))
        self._made = {key: program for key, program in self._made.items() if key in needed}

    def _divide(self, runs: list[int], room: int) -> list[Cohort]:
        experiment = self._job.experiment(runs[0])
        most = fastest_cpu_width(experiment) if jax.default_backend() == "cpu" else len(runs)
        first = balanced(runs, most)[0]
        needed = self.bytes_of_a_run(first)
        if jax.default_backend() != "cpu":
            # Each host keeps the latest agents and the best, and copies those as they change.
            agent = _bytes(self.get(first).state_shapes.learner) // self.get(first).width
            copies = 4 * agent * jax.local_device_count()
            most = max(1, min(most, min(hosts.gather(_room_on_host())) // (copies or 1)))
        if needed > room and _devices_share_memory():
            room *= hosts.device_count()
            if needed <= room:
                return balanced(runs, 1, devices=room // needed)
        if needed > room:
            raise (CannotShare if hosts.is_worker() else UsageError)(
                f"One run needs about {_size(needed)} of memory, but {_size(room)} is free for it. "
                + memory_advice(experiment)
            )
        return balanced(runs, min(most, room // needed))


def balanced(runs: list[int], most_per_device: int, devices: int | None = None) -> list[Cohort]:
    """Make few cohorts of one width, with little padding."""
    devices = _devices_for(runs, devices or hosts.device_count())
    rows = math.ceil(len(runs) / devices)
    count = math.ceil(rows / most_per_device)
    width = devices * math.ceil(rows / count)
    return Cohort(runs, width).divided(width)


def narrower(width: int, share: float) -> int | None:
    """Return a width of at most this `share` that divides a cohort evenly, if there is one."""
    devices = min(width, hosts.device_count())
    if (rows := width // devices) > 1:
        return devices * math.ceil(rows / math.ceil(rows / max(1, int(rows * share))))
    return max(1, int(width * share)) if width > 1 and _devices_share_memory() else None


def refitted(cohort: Cohort) -> Cohort:
    """Return a cohort of the same runs for today's devices."""
    devices = _devices_for(cohort.runs, hosts.device_count())
    return Cohort(cohort.runs, devices * math.ceil(len(cohort.runs) / devices))


def bytes_per_run(experiment: Experiment, program: Program) -> int:
    """Guess the memory of one run: its state, a copy of it, and a pass through its networks.

    Buffers are written in place. They count twice only on a CPU, where the copy that a checkpoint
    passes through shares their memory; and rings of frames, which can fill a machine, never do.
    """
    state = program.state_shapes
    nodes = jax.tree.leaves(state.memory, is_leaf=lambda node: isinstance(node, FrameRows))
    frames = [node.rings for node in nodes if isinstance(node, FrameRows)]
    once = frames if jax.default_backend() == "cpu" else state.memory
    held = (2 * _bytes(state) - _bytes(once)) // program.width
    # A matrix's last axis is the width of a layer. Counting the target network's layers too
    # allows for the pass over the next observations.
    units = sum(leaf.shape[-1] for leaf in jax.tree.leaves(state.learner) if leaf.ndim > 2)
    cells = sum(
        math.prod(array.shape) * (32 if is_image(array.shape) else 4)
        for array in jax.tree.leaves(experiment.spec.observation)
    )
    rows = max(math.prod(experiment.batch_shape), experiment.evaluation.final_episodes)
    return held + 4 * rows * (units + cells)


def memory_advice(experiment: Experiment) -> str:
    """Say what to lower: the sizes that are furthest above their defaults."""
    growth = {}
    for key, value in experiment.settings().items():
        if not isinstance(value, int | list) or key.partition(".")[0] not in GROUPS:
            continue
        group, name = owner(experiment, key)
        declared = declared_settings(type(group)) if dataclasses.is_dataclass(group) else {}
        if name in declared and declared[name][1].size:
            usual = _USUAL_CAPACITY if name == "capacity" else getattr(type(group), name, None)
            size = np.max(value, initial=1)
            growth[f"{key} ({size:,})"] = size / np.max(usual or 1)
    least = max(_UNUSUALLY_LARGE, math.sqrt(max(growth.values())))
    named = sorted((key for key in growth if growth[key] >= least), key=lambda key: -growth[key])
    usual_causes = "memory.capacity, loop.num_envs, or the size of the network or the observation"
    return f"Lower {' or '.join(named) or usual_causes}."


def room_per_device() -> int:
    """Return the bytes that runs may take on each of this process's devices."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if jax.default_backend() != "cpu" and "bytes_limit" in stats:
        return int(_USABLE_SHARE * (stats["bytes_limit"] - stats.get("bytes_in_use", 0)))
    return _room_on_host() // jax.local_device_count()


def _room_on_host() -> int:
    neighbours = hosts.gather(name := socket.gethostname()).count(name)
    free = machine.free_memory(*hosts.family())
    return int(_USABLE_SHARE * free / neighbours)


def _devices_share_memory() -> bool:
    """CPU devices do, so idle ones leave more for the others. No process may be left idle."""
    return jax.default_backend() == "cpu" and hosts.is_alone()


def _bytes(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def _devices_for(runs: list[int], devices: int) -> int:
    """Spare devices are left idle, unless that would leave a process with nothing to do."""
    return min(devices, len(runs)) if hosts.is_alone() else devices


def _size(count: int) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{count / 2**20:,.1f} MiB"
