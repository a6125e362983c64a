"""One cohort from its start to its scores, in slices short enough to log, save and stop between."""

import math
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxrl.core.random_keys import wrap_keys
from purejaxrl.core.trees import take
from purejaxrl.runs import hosts
from purejaxrl.runs.best import Best, fresh_evaluations
from purejaxrl.runs.job import Job
from purejaxrl.runs.outputs import Outputs
from purejaxrl.runs.pacing import SaveClock, slice_length
from purejaxrl.runs.program import Program
from purejaxrl.runs.progress import Progress
from purejaxrl.runs.stopping import Abandoned, Stopped, StopRequest
from purejaxrl.storage import checkpoints
from purejaxrl.storage.folder import CHECKPOINTS
from purejaxrl.storage.metrics import LABELS
from purejaxrl.storage.position import Position, Row, RunEnd
from purejaxrl.training.learner import Learner
from purejaxrl.training.loop import NOT_DIVERGED, RunState
from purejaxrl.training.tally import check_faults


class Slices:
    """Trains the first cohort of a `Position`, and moves that on."""

    def __init__(
        self,
        job: Job,
        position: Position,
        outputs: Outputs,
        progress: Progress,
        stop: StopRequest,
        program: Program,
    ):
        self._job, self._position, self._outputs = job, position, outputs
        self._progress, self._stop, self._program = progress, stop, program
        self._runs, self._rows = position.cohorts[0].runs, hosts.own_rows(position.cohorts[0].width)
        self._own_runs = self._runs[self._rows.start : self._rows.stop]
        self._trained_runs = self._own_runs or self._runs[-1:]  # Spare rows repeat the last run.
        experiments = [job.experiment(run) for run in self._trained_runs]
        self._inputs = program.inputs(experiments, [job.seed(run) for run in self._trained_runs])
        self._experiment, self._plan = experiments[0], job.plan(self._runs[0])
        self._clock = SaveClock(position.checkpoint_seconds)
        self._best = Best(position, job.stop_at, self._own_runs)
        self._latest: Learner | None = None  # On the host, from the last evaluation or signal.
        self._lengths: dict[str, int] = {}  # Of each part's next slice.
        self._seconds_per_episode: float | None = None

    def train(self, checkpoint: Path | None) -> None:
        """Finish the cohort. If it is under way, `checkpoint` holds its arrays."""
        position, outputs = self._position, self._outputs
        # Until the state is back there is nothing to save, so a signal acts at once.
        state = self._restored(checkpoint)
        with outputs.tracking(position), self._stop:
            try:
                position.outcomes += self._finish(self._trained(state))
            except (Stopped, Abandoned):
                self._leave_policies()
                raise
            del position.cohorts[0]
            position.leave_cohort()
            outputs.checkpoint(position)
        if position.cohorts and (number := max(hosts.gather(self._stop.number))):
            raise Stopped(number)

    def _restored(self, checkpoint: Path | None) -> RunState | None:
        position, stored = self._position, self._runs
        if position.iteration is None:
            if (holder := position.holder(self._runs[0])) is None:
                return None
            assert self._outputs.folder is not None
            checkpoint = self._outputs.folder / CHECKPOINTS / holder[0]
            hosts.on_first(lambda: checkpoints.require_intact(checkpoint))
            position.enter_cohort(checkpoints.read_position(checkpoint))
            stored = holder[1]
            self._progress.add(self._steps(position.iteration or 0), None)
        assert checkpoint is not None
        shapes, rows = self._program.state_shapes, list(map(stored.index, self._trained_runs))
        if position.best_rows:
            self._best.learners = hosts.copied(
                checkpoints.restore(checkpoint, shapes.learner, rows, "best")
            )
        state = checkpoints.restore(checkpoint, shapes, rows)
        if self._experiment.host and state.envs is not None:
            state = self._program.cut_episodes(self._inputs, state)
            warnings.warn(
                "A checkpoint cannot hold a Gymnasium simulator, so the episodes under way "
                "were cut off. The run differs from one that was never stopped.",
                stacklevel=2,
            )
        return state

    def _trained(self, state: RunState | None) -> RunState:
        position, plan, program = self._position, self._plan, self._program
        if state is None:
            state, _ = self._timed(lambda: program.first_state(self._inputs), 0)
            position.iteration = 0
        while position.pretrained < plan.pretrain_updates:
            left = plan.pretrain_updates - position.pretrained
            state, taken = self._slice(program.pretrain, state, left, 0)
            position.pretrained += taken
        at_start = (0,) if self._experiment.evaluation.at_start else ()
        for iteration in (*at_start, *plan.evaluate_at):
            if iteration > position.evaluated and len(self._best.stopped) < len(self._runs):
                state = self._until(program.warm_up, state, plan.warmup_iterations, iteration)
                state = self._until(program.advance, state, iteration)
                state = self._evaluate(state, iteration)
        self._progress.add(self._steps(plan.iterations - (position.iteration or 0)), None)
        return state

    def _until(self, part: Callable[..., RunState], state: RunState, *ends: int) -> RunState:
        """Run iterations of one part, up to the first of the `ends`."""
        position = self._position
        assert position.iteration is not None
        while position.iteration < min(ends):
            state, taken = self._slice(part, state, min(ends) - position.iteration, 1)
            position.iteration += taken
        return state

    def _slice(
        self, part: Callable[..., RunState], state: RunState, left: int, iterations_each: int
    ) -> tuple[RunState, int]:
        length = self._agree(state, self._clock.is_due(), self._lengths.get(part.__name__, 1))
        taken = min(length, left)
        steps = self._steps(taken * iterations_each)
        state, seconds = self._timed(lambda: part(self._inputs, state, taken), steps)
        self._lengths[part.__name__] = slice_length(length, taken, seconds)
        return state, taken

    def _agree(self, state: RunState, save: bool, length: int = 1) -> int:
        """Agree on the next slice's length, and on whether to save or stop first."""
        lengths, saves, signals = zip(*hosts.gather([length, save, self._stop.number]), strict=True)
        if self._outputs.folder and (saves[0] or any(signals)):
            with self._clock.saving():
                best = self._best.learners
                best = best and self._program.placed(learner=best)["learner"]
                self._outputs.checkpoint(self._position, state, best)
        if any(signals):
            self._latest = hosts.copied(state.learner)
            raise Stopped(max(signals))
        return min(lengths)

    def _timed(self, call: Callable[[], RunState], steps: int) -> tuple[RunState, float]:
        began = time.perf_counter()
        state = self._stop.call(self._experiment.env, call)
        if self._was_halted():
            raise Abandoned
        seconds = max(hosts.gather(time.perf_counter() - began))  # All wait for the slowest.
        self._position.seconds["train"] += seconds
        self._progress.add(steps, seconds)
        return state, seconds

    def _score(
        self, part: Callable[..., Any], state: RunState, episodes: int, **instead: Any
    ) -> tuple[RunState, Any]:
        """Play episodes, with some fields of the state replaced for that time by the host's arrays.

        A signal halts simulators at once. It cannot halt XLA, so a long call is saved for first.
        """
        env, each = self._experiment.env, self._seconds_per_episode
        is_at_risk = env is not None and not env.host
        self._agree(state, is_at_risk and self._clock.is_due_before(each and each * episodes))
        self._position.seconds["compile"] += self._stop.call(None, self._program.compile)
        tally = jax.tree.map(jnp.copy, state.tally) if self._experiment.host else None
        own = {name: getattr(state, name) for name in instead}
        playing, began = state.replace(**self._program.placed(**instead)), time.perf_counter()
        with self._position.timing("evaluation"):
            state, found = self._stop.call(env, lambda: part(self._inputs, playing), grace=False)
        state = state.replace(**own)
        if self._was_halted():
            self._agree(state.replace(tally=tally), save=True)
        check_faults(hosts.fetch(state.tally.faults))
        self._seconds_per_episode = (time.perf_counter() - began) / episodes
        return state, hosts.fetch(found)

    def _was_halted(self) -> bool:
        if not self._experiment.host:
            return False
        number = max(hosts.gather(self._stop.number if self._stop.halted else 0))
        self._stop.number = self._stop.number or number
        return bool(number)

    def _evaluate(self, state: RunState, iteration: int) -> RunState:
        episodes = self._experiment.evaluation.episodes
        state, metrics = self._score(self._program.report, state, episodes)
        step, stopped = iteration * self._plan.steps_per_iteration, self._best.stopped
        rows = [
            {"run": run, "seed": self._job.seed(run), "step": step}
            | {name: float(values[row]) for name, values in metrics.items() if name not in LABELS}
            for row, run in enumerate(self._runs)
            if run not in stopped
        ]
        self._outputs.add(rows)
        self._position.evaluated = iteration
        self._position.last_rows = rows if iteration == self._plan.iterations else []
        self._latest = latest = hosts.copied(state.learner)
        if self._experiment.env:
            self._best.note(rows, latest)
            self._progress.score(np.array([x["eval_return"] for x in (*rows, *stopped.values())]))
        return state

    def _finish(self, state: RunState) -> list[RunEnd]:
        """Score and keep each run's last policy, and its best if that is another."""
        best, config = self._best, self._experiment.evaluation
        last_rows = {row["run"]: row for row in self._position.last_rows} | best.stopped
        learners = best.ended(hosts.copied(state.learner))
        diverged_at = hosts.fetch(state.diverged_at)
        diverged_at[[self._runs.index(run) for run in best.stopped]] = NOT_DIVERGED
        own = diverged_at[self._rows]
        ended = {"learner": learners, "diverged_at": own} if best.stopped else {}
        state, finals = self._score(
            self._program.final_return, state, config.final_episodes, **ended
        )
        best_rows, fresh = best.rows, []
        if any(row["step"] < last_rows[run]["step"] for run, row in best_rows.items()):
            for number in fresh_evaluations(config):
                state, metrics = self._score(
                    self._program.report,
                    state,
                    config.episodes,
                    learner=best.learners,
                    diverged_at=np.full_like(own, NOT_DIVERGED),
                    iteration=np.full_like(own, number),
                )
                fresh.append(metrics["eval_return"].astype(float))
        if self._experiment.env:
            self._experiment.env.close()
        self._outputs.finals.keep(
            self._by_run(learners, self._runs), self._by_run(best.learners, best_rows)
        )
        ends = []
        for at, run in enumerate(self._runs):
            end = self._end(last_rows[run], float(finals[at]), int(diverged_at[at]))
            if row := best_rows.get(run):
                is_last = row["step"] == end["env_steps"]
                score = end["final_return"] if is_last else float(np.mean([x[at] for x in fresh]))
                end["best_step"] = row["step"]
                end["best_return"] = score if score is None or math.isfinite(score) else None
            ends.append(end)
        return ends

    def _end(self, last_row: Row, final_return: float, diverged_at: int) -> RunEnd:
        step, is_scored = last_row["step"], self._experiment.env is not None
        lost_at = diverged_at * self._plan.steps_per_iteration if diverged_at >= 0 else None
        if is_scored and lost_at is None and not math.isfinite(final_return):
            lost_at = step
        return RunEnd(
            run=last_row["run"],
            env_steps=step,
            final_return=final_return if is_scored and lost_at is None else None,
            diverged_at_step=lost_at,
            metrics={name: value for name, value in last_row.items() if name not in LABELS},
        )

    def _leave_policies(self) -> None:
        """The other processes may be gone, so each writes its own and waits for none."""
        folder, best = self._outputs.folder, self._best
        if folder:
            last = self._by_run(best.ended(self._latest), self._runs) if self._latest else {}
            with hosts.writing(folder):
                self._outputs.finals.write_policies(
                    folder, last, self._by_run(best.learners, best.rows)
                )

    def _by_run(self, learners: Learner | None, runs: Iterable[int]) -> dict[int, Learner]:
        """Split up this process's share of the `runs`, or without a folder, all of them."""
        held, like = self._own_runs, self._program.state_shapes.learner
        if self._outputs.folder is None:
            held, learners = self._runs, hosts.fetch(learners)
        wanted = set(runs)
        rows = {run: row for row, run in enumerate(held) if run in wanted}
        return {run: jax.tree.map(wrap_keys, take(learners, x), like) for run, x in rows.items()}

    def _steps(self, iterations: int) -> int:
        return iterations * self._plan.steps_per_iteration * len(self._runs)
