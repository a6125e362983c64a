"""The parts of the loop, compiled for many runs at once and spread over devices."""

import functools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from purejaxrl.core.agent import Metrics
from purejaxrl.core.random_keys import wrap_keys
from purejaxrl.core.spec import PyTree
from purejaxrl.experiments.experiment import Experiment
from purejaxrl.runs import hosts
from purejaxrl.runs.lifting import RUNS, Inputs, Lifted
from purejaxrl.runs.machine import available_cores
from purejaxrl.training import loop
from purejaxrl.training.loop import RunState
from purejaxrl.training.plan import make_plan

_PROGRAMS_KEPT = 8


def program_key(experiment: Experiment) -> Hashable:
    """Return a key that is equal for experiments that one program can train together."""
    leaves, structure = jax.tree.flatten(experiment)
    return structure, tuple((np.shape(x), _as_array(x).dtype) for x in leaves)


class Program:
    """Trains `width` runs a call. Every array of its `RunState` has a leading axis of runs.

    `experiments` are all that it will be given; they have one `program_key`. `width` is a
    multiple of the number of `devices`, which are this process's own.
    """

    def __init__(
        self, experiments: Sequence[Experiment], width: int, devices: Sequence[jax.Device]
    ):
        self.width = width
        leaves = jax.tree.leaves(first := experiments[0])
        self._varying = frozenset(
            index
            for other in {id(experiment): experiment for experiment in experiments}.values()
            for index, leaf in enumerate(jax.tree.leaves(other))
            if leaf is not leaves[index] and not np.array_equal(leaf, leaves[index])
        )
        code = first.module.init, first.module.act, first.module.update
        self._parts = _parts(program_key(first), tuple(devices), (self._varying, width, code))
        self.sharding = self._parts.sharding
        self._example = self._arranged(experiments[:1], [0], self._outline)
        self._compiled: dict[str, Future[jax.stages.Compiled]] = {}
        self._plan, self._is_cacheable = make_plan(first), not first.host  # Callbacks are not.
        self._start = self._parts.over_runs(_from_seed).trace(self._example, self._example.seeds)

    @functools.cached_property
    def state_shapes(self) -> RunState:
        """The shapes, dtypes and sharding of the state. Nothing is compiled to find them."""
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=self.sharding),
            self._start.out_info,
        )

    def inputs(self, experiments: Sequence[Experiment], seeds: Sequence[int]) -> Inputs:
        """Place up to `width` runs on the devices. Spare rows repeat the last run."""
        return self._arranged(experiments, seeds, self._place)

    def placed(self, **fields: PyTree) -> dict[str, Any]:
        """Undo `hosts.copied` for some fields of the state."""

        def place(array: np.ndarray, like: jax.ShapeDtypeStruct) -> jax.Array:
            return wrap_keys(self._place(array, P(RUNS)), like)

        like = self.state_shapes
        return {name: jax.tree.map(place, x, getattr(like, name)) for name, x in fields.items()}

    def compile(self, *, evaluation: bool = True) -> float:
        """Compile every part, once, and return the seconds that were spent waiting.

        Without `evaluation`, it does not wait for the part that evaluates.
        """
        began = time.perf_counter()
        if not self._compiled:
            can_share = self._is_cacheable and jax.config.values["jax_compilation_cache_dir"]
            is_shared = can_share and hosts.is_worker()
            self._compiled = self._shared_out() if is_shared else self._in_threads()
        for name, job in self._compiled.items():
            if evaluation or name != "report":
                job.result()
        return time.perf_counter() - began

    def bytes_needed(self) -> int:
        """Return the most memory that a part which has been compiled takes on one device."""
        return max(bytes_needed(job.result()) for job in self._compiled.values() if job.done())

    def start(self, inputs: Inputs) -> RunState:
        """See `loop.start`. It is the next three parts, each in one call."""
        state, plan = self.first_state(inputs), self._plan
        if plan.pretrain_updates:
            state = self.pretrain(inputs, state, plan.pretrain_updates)
        if plan.warmup_iterations:
            state = self.warm_up(inputs, state, plan.warmup_iterations)
        return state

    def first_state(self, inputs: Inputs) -> RunState:
        """See `loop.first_state`."""
        return self._compiled["first_state"].result()(inputs, inputs.seeds)

    def pretrain(self, inputs: Inputs, state: RunState, updates: int) -> RunState:
        """See `loop.pretrain`. The state is donated."""
        return self._compiled["pretrain"].result()(inputs, state, np.int32(updates))

    def warm_up(self, inputs: Inputs, state: RunState, iterations: int) -> RunState:
        """See `loop.warm_up`. The state is donated."""
        return self._compiled["advance"].result()(
            inputs, state, np.array([iterations, 0], np.int32)
        )

    def advance(self, inputs: Inputs, state: RunState, iterations: int) -> RunState:
        """See `loop.advance`. The state is donated."""
        return self._compiled["advance"].result()(
            inputs, state, np.array([0, iterations], np.int32)
        )

    def report(
        self, inputs: Inputs, state: RunState, final: bool = False
    ) -> tuple[RunState, Metrics]:
        """See `loop.report`. The state is donated."""
        with jax.debug_nans(False):  # A NaN here only says that no episode has ended.
            return self._compiled["report"].result()(inputs, state, np.bool_(final))

    def cut_episodes(self, inputs: Inputs, state: RunState) -> RunState:
        """See `loop.cut_episodes`. The state is donated."""
        return self._parts.over_runs(loop.cut_episodes, True)(inputs, state)

    def final_return(self, inputs: Inputs, state: RunState) -> tuple[RunState, jax.Array]:
        """See `loop.final_return`. The state may be donated."""
        if "final_return" in self._compiled:
            return state, self._compiled["final_return"].result()(inputs, state)
        state, metrics = self.report(inputs, state, final=True)
        return state, metrics["eval_return"]

    def _in_threads(self) -> dict[str, Future[jax.stages.Compiled]]:
        """Most of XLA's work on one part is serial, and the next is traced meanwhile."""
        pool = ThreadPoolExecutor(available_cores() if hosts.is_alone() else 1)
        try:
            return {name: pool.submit(_compile, name, x.lower()) for name, x in self._traced()}
        finally:
            pool.shutdown(wait=False)

    def _shared_out(self) -> dict[str, Future[jax.stages.Compiled]]:
        """One worker compiles each part, and the others then find it in JAX's cache on disk."""
        rank, size, _ = hosts.link()
        parts = {name: part.lower() for name, part in self._traced()}
        # The first part takes as long as all the rest.
        own = [name for index, name in enumerate(parts) if min(index, size - 1) == rank]
        with ThreadPoolExecutor(1) as pool:
            jobs = {name: pool.submit(_compile, name, parts.pop(name)) for name in own}
            wait(jobs.values())
            hosts.gather(None)
            return jobs | {name: pool.submit(_compile, name, x) for name, x in parts.items()}

    def _traced(self) -> Iterator[tuple[str, jax.stages.Traced]]:
        given, parts = (self._example, self.state_shapes), self._parts
        yield "advance", parts.trace(_warm_up_and_advance, True, *given, np.zeros(2, np.int32))
        yield "first_state", self._start
        if self._plan.pretrain_updates:
            yield "pretrain", parts.trace(loop.pretrain, True, *given, np.int32(0))
        # The runs that are scored together may be from different steps, as their best ones are.
        yield "report", parts.over_runs(loop.report, True, apart=True).trace(*given, np.False_)
        if _worth_a_wide_evaluation():
            yield "final_return", parts.over_runs(loop.final_return, apart=True).trace(*given)

    def _arranged(
        self, experiments: Sequence[Experiment], seeds: Sequence[int], place: Callable[..., Any]
    ) -> Inputs:
        rows = [min(row, len(seeds) - 1) for row in range(self.width)]
        leaves = [jax.tree.leaves(experiment) for experiment in experiments]
        shared = {
            index: place(_as_array(leaf), P())
            for index, leaf in enumerate(leaves[0])
            if index not in self._varying
        }
        varying = {
            index: place(np.stack([_as_array(leaves[row][index]) for row in rows]), P(RUNS))
            for index in self._varying
        }
        return Inputs(shared, varying, place(np.array(seeds, np.uint32)[rows], P(RUNS)))

    def _outline(self, array: np.ndarray, spec: P) -> jax.ShapeDtypeStruct:
        """Tracing needs only shapes, so a program that waits its turn holds no dataset."""
        sharding = NamedSharding(self.sharding.mesh, spec)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    def _place(self, array: np.ndarray, spec: P) -> jax.Array:
        sharding = NamedSharding(self.sharding.mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])


def bytes_needed(compiled: jax.stages.Compiled) -> int:
    """Return the memory that a program takes on one device, by the compiler's own count."""
    memory = compiled.memory_analysis()
    assert memory is not None
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return held + memory.temp_size_in_bytes


@functools.lru_cache(maxsize=_PROGRAMS_KEPT)
def _parts(key: Any, devices: tuple[jax.Device, ...], also: Hashable) -> Lifted:
    """JAX finds a compiled program again only through the same function, so these are kept."""
    return Lifted(key[0], devices)


def _from_seed(experiment: Experiment, seed: jax.Array) -> RunState:
    return loop.first_state(experiment, jax.random.key(seed))


def _warm_up_and_advance(experiment: Experiment, state: RunState, counts: jax.Array) -> RunState:
    """They share most of their kernels, which one program compiles once."""
    return loop.advance(experiment, loop.warm_up(experiment, state, counts[0]), counts[1])


def _compile(name: str, part: jax.stages.Lowered) -> jax.stages.Compiled:
    """Set-up and evaluation hardly run, so on a CPU they are compiled with little effort."""
    if name not in ("first_state", "report") or jax.default_backend() != "cpu":
        return part.compile()
    options: dict[str, Any] = {"xla_backend_optimization_level": 1}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False
    return part.compile(options)


def _worth_a_wide_evaluation() -> bool:
    """A CPU gains less from playing all final episodes at once than it spends compiling that."""
    return jax.default_backend() != "cpu"


def _as_array(leaf: jax.typing.ArrayLike) -> np.ndarray:
    array = np.asarray(leaf)
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
