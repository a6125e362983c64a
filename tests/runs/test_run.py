"""`run` and `resume` on one tiny job of two cohorts."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.stats import trim_mean

import purejaxrl as rl
from benchmarks.speed.kill_and_resume import differences, kill_during
from purejaxrl.core.errors import RunError
from purejaxrl.core.files import PARTIAL_PREFIX
from purejaxrl.runs import cohorts, outputs
from purejaxrl.runs.job import make_job
from purejaxrl.runs.program import Program
from purejaxrl.storage import checkpoints, folder, metrics
from tests.runs import tiny_run
from tests.runs.tiny_run import EVALUATIONS, Crash, crash_at, table

SEEDS = 2 * tiny_run.SEEDS
STEPS = list(range(76, 401, 36))  # 40 steps of warm-up, then ten evaluations.


@pytest.fixture(scope="module", autouse=True)
def _cheaply():
    with tiny_run.cheaply():
        yield


def run(out, **options):
    options = {"seeds": SEEDS, "seed": 3, "progress": False} | options
    return rl.run(tiny_run.experiment(), out=out, **options)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    rows = []
    out = tmp_path_factory.mktemp("unbroken") / "run"
    return run(out, callback=rows.append, tensorboard=True), rows


@pytest.fixture(scope="module")
def crashed_once(tmp_path_factory):
    """Ends in the second cohort, with rows beyond its last two checkpoints, which hold arrays."""
    out, crash = tmp_path_factory.mktemp("crashed") / "run", crash_at(SEEDS - 1, STEPS[4])
    save = outputs.Outputs.checkpoint

    def seldom(self, where, state=None, best=None):
        if state is None or (where.outcomes and where.iteration in (STEPS[1] // 4, STEPS[2] // 4)):
            save(self, where, state, best)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Crash):
        patch.setattr(outputs.Outputs, "checkpoint", seldom)
        run(out, callback=crash, checkpoint_seconds=0, tensorboard=True)
    return out


@pytest.fixture
def crashed(crashed_once, tmp_path):
    return shutil.copytree(crashed_once, tmp_path / "moved run")


def resume(out, **options):
    rows = []
    options = {"progress": False, "checkpoint_seconds": 60, "callback": rows.append} | options
    rl.resume(out, **options)
    return [(row["run"], row["step"]) for row in rows]


def events(out, run):
    from tensorboardX.proto.event_pb2 import Event

    data, found = next((out / "tensorboard" / f"run-{run}").iterdir()).read_bytes(), []
    while data:
        length = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + length]), data[length + 16 :]
        found.append((event.step, {v.tag: v.simple_value for v in event.summary.value}))
    return found


def test_a_run_is_what_train_makes_of_its_seed(unbroken):
    result, _ = unbroken
    alone = rl.train(tiny_run.experiment(), jax.random.key(3 + 11))
    rows = table(result.folder)
    rows = rows[rows["run"] == 11]
    assert set(rows["seed"]) == {14}
    assert result.steps.tolist() == list(alone.steps) == STEPS
    np.testing.assert_allclose(rows["loss"], alone.metrics["loss"], rtol=1e-3)
    np.testing.assert_allclose(result.returns[11], alone.returns)
    assert result.final_returns[11] == alone.final_return


def test_the_folder_and_the_callback_hold_the_same_rows(unbroken):
    result, rows = unbroken
    names = {path.name for path in result.folder.iterdir()}
    assert names == {"config.toml", "metrics.csv", "summary.json", "curve.png"} | {
        "policies",
        "best",
        "states",
        "tensorboard",
    }
    logged = table(result.folder)
    assert len(logged) == len(rows) == SEEDS * EVALUATIONS
    for name in logged.dtype.names:
        np.testing.assert_array_equal(np.float32(logged[name]), [row[name] for row in rows])
    mine = [row for row in rows if row["run"] == 9]
    assert [(step, values["loss"]) for step, values in events(result.folder, 9)] == [
        (row["step"], row["loss"]) for row in mine
    ]
    summary = json.loads((result.folder / "summary.json").read_text())
    assert summary == result.summary
    assert (summary["format"], summary["agent"], summary["env_steps"]) == (3, "dqn", 400)
    assert [run["seed"] for run in summary["runs"]] == list(range(3, 3 + SEEDS))
    assert summary["ranking"][0]["iqm"]["value"] == trim_mean(summary["final_returns"], 0.25) == 1
    assert summary["versions"]["jax"] == jax.__version__


def test_without_a_folder_nothing_is_written(unbroken, tmp_path, monkeypatch, capsys):
    experiment, (expected, _) = tiny_run.experiment(), unbroken
    monkeypatch.chdir(tmp_path)
    result = rl.run(experiment, seeds=SEEDS, seed=3)
    assert not list(tmp_path.iterdir())
    np.testing.assert_array_equal(result.returns, expected.returns)
    assert result.metrics.equals(expected.metrics)
    np.testing.assert_allclose(result.metrics["eval_return"], result.returns.ravel(), 1e-6)
    cues = np.array([[0, -1], [0, 1]], np.float32)
    solved = [result.policy(run)(cues).tolist() == [0, 1] for run in range(SEEDS)]
    assert solved == (result.final_returns == 1).tolist()
    jax.tree.map(np.testing.assert_array_equal, result.policy(9).arrays, expected.policy(9).arrays)
    with pytest.raises(rl.UsageError, match="numbered 0 to 15"):
        result.policy(16)
    printed = capsys.readouterr()
    assert "final return 1.000 [" in printed.out and "steps/s" in printed.out
    assert "16 seeds x 400 steps" in printed.err and "\x1b" not in printed.err


def test_the_agent_may_warn_about_its_last_metrics(unbroken, monkeypatch):
    config = type(tiny_run.experiment().agent)
    monkeypatch.setattr(config, "warnings", lambda _, m: [f"loss {m['loss']:.6f}"], raising=False)
    mean = np.mean([row["loss"] for row in unbroken[1] if row["step"] == 400])
    with pytest.warns(UserWarning, match=f"loss {mean:.6f}"):
        run(None)


def test_resume_ends_where_the_unbroken_run_does(unbroken, crashed):
    with open(crashed / "metrics.csv", "a") as file:
        file.write("8,11,2")  # Half a row.
    assert resume(crashed)[0] == (8, STEPS[3])
    assert not differences(crashed, unbroken[0].folder)
    assert events(crashed, 9) == events(unbroken[0].folder, 9)
    assert not (crashed / "checkpoints").exists()


def flip_a_bit(checkpoint):
    path = max(checkpoint.glob("state-*"))
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def change_the_manifest(checkpoint):
    path = checkpoint / "manifest.json"
    path.write_text(path.read_text().replace('"iteration": 37', '"iteration": 38'))


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        change_the_manifest,
        lambda checkpoint: min(checkpoint.glob("state-*")).unlink(),
        lambda checkpoint: (checkpoint / "manifest.json").write_bytes(b"\xff\0"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(unbroken, crashed, damage):
    damage(max((crashed / "checkpoints").glob("0*")))
    with pytest.warns(UserWarning, match="is damaged.*the one before"):
        assert resume(crashed)[0] == (8, STEPS[2])
    assert not differences(crashed, unbroken[0].folder)


@pytest.mark.filterwarnings("ignore:The checkpoint")
def test_with_no_usable_checkpoint_the_run_starts_again_only_when_told(unbroken, crashed):
    (crashed / "checkpoints/journal").unlink()
    kept = sorted((crashed / "checkpoints").iterdir())
    with pytest.raises(rl.UsageError, match="journal is missing"):
        resume(crashed)
    assert sorted((crashed / "checkpoints").iterdir()) == kept
    shutil.rmtree(crashed / "checkpoints")
    assert resume(crashed)[0] == (0, STEPS[0])
    assert not differences(crashed, unbroken[0].folder)
    assert events(crashed, 0) == events(unbroken[0].folder, 0)


@pytest.mark.parametrize(
    ("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_a_signal_stops_the_run_at_a_checkpoint(unbroken, crashed, number, stop):
    def send(row):
        if (row["run"], row["step"]) == (8, STEPS[6]):
            os.kill(os.getpid(), number)

    before = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(stop):
            resume(crashed, callback=send)
        assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
    assert resume(crashed)[0] == (8, STEPS[7])
    assert not differences(crashed, unbroken[0].folder)


def test_files_that_a_killed_attempt_left_half_written_are_deleted(crashed):
    left = [crashed / place / f"{PARTIAL_PREFIX}0.npz" for place in (".", "policies")]
    for path in left:
        path.touch()
    resume(crashed)
    assert not any(path.exists() for path in left)


@pytest.mark.parametrize("part", [(metrics.MetricsFile, "_append"), (np, "savez"), (os, "replace")])
def test_a_full_disk_is_an_error_that_can_be_resumed_from(unbroken, crashed, monkeypatch, part):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(*part, full)
        resume(crashed)
    resume(crashed)
    assert not differences(crashed, unbroken[0].folder)


@pytest.mark.parametrize("form", tiny_run.SAVED_FORMS)
def test_rows_that_were_saved_again_cost_no_checkpoint(unbroken, crashed, form, recwarn):
    path = crashed / "metrics.csv"
    path.write_bytes(saved := tiny_run.SAVED_FORMS[form](path.read_text()).encode())
    assert resume(crashed)[0] == (8, STEPS[3])
    assert not differences(crashed, unbroken[0].folder)
    kept = [copy.read_bytes() for copy in crashed.glob("metrics-edited-*.csv")]
    assert kept == [saved] * (form == "spreadsheet")
    assert sum("metrics.csv has changed" in str(w.message) for w in recwarn) == (form != "windows")


def test_a_damaged_summary_is_rebuilt_from_the_policies(unbroken, tmp_path):
    expected = unbroken[0]
    out = shutil.copytree(expected.folder, tmp_path / "run")
    whole = (out / "summary.json").read_text()
    for policy in out.glob("policies/*"):
        policy.rename(policy.with_suffix(".away"))
    for damaged in (whole[:100], whole.replace('"ranking"', '"other"')):
        (out / "summary.json").write_text(damaged)
        with pytest.raises(rl.UsageError, match="cannot be rebuilt"):
            resume(out)
        assert (out / "summary.json").read_text() == damaged
    for policy in out.glob("policies/*"):
        policy.rename(policy.with_suffix(".npz"))
    with pytest.warns(UserWarning, match="rebuilt by scoring the saved policies"):
        assert resume(out) == []
    assert not differences(out, expected.folder) and len(set(expected.final_returns)) > 1
    result = rl.resume(out, progress=False)
    assert result.summary["train_seconds"] is None and str(expected).startswith(str(result))


def test_a_damaged_summary_is_rebuilt_from_a_checkpoint(unbroken, crashed):
    (crashed / "summary.json").write_bytes(b"\xff\0")
    with pytest.warns(UserWarning, match="summary.json is damaged. It is rebuilt from"):
        assert resume(crashed)[0] == (8, STEPS[3])
    assert not differences(crashed, unbroken[0].folder)


def test_resume_refuses_edited_code_unless_told_that_it_is_the_same(crashed, tmp_path, monkeypatch):
    edited = tmp_path / "tiny_envs.py"
    edited.write_text((tiny_run.ROOT / "tests" / "tiny_envs.py").read_text() + "SPEED = 2\n")
    monkeypatch.setattr(sys.modules["tests.tiny_envs"], "__file__", str(edited))
    with pytest.raises(rl.UsageError, match=r"began: tests\.tiny_envs\. .*--same-code"):
        resume(crashed)
    assert resume(crashed, same_code=True)[0] == (8, STEPS[3])


def test_resume_refuses_another_environment_or_network_than_the_runs_own(crashed):
    with pytest.raises(rl.UsageError, match=r"began: env\.id"):
        resume(crashed, env="tests.tiny_envs:match_cue_twice")
    with pytest.raises(rl.UsageError, match=r"began: agent\.network\.activation\. "):
        resume(crashed, network=rl.Torso((8,), activation="tanh"))
    assert resume(crashed, env=tiny_run.ENV, network=tiny_run.experiment().agent.network)


def test_the_work_for_each_run_does_not_grow_with_their_number(tmp_path, monkeypatch):
    """Counts the bytes of all manifests and journal entries, and the cohorts that are looked up."""
    work, commit, key = [], checkpoints.commit, cohorts.Programs.key

    def counted_commit(out, position, *rest):
        commit(out, position, *rest)
        work[-1][0] += (checkpoints.newest(out) / "manifest.json").stat().st_size
        work[-1][1] = position.journal_bytes

    def counted_key(self, cohort):
        work[-1][2] += 1
        return key(self, cohort)

    monkeypatch.setattr(checkpoints, "commit", counted_commit)
    monkeypatch.setattr(cohorts.Programs, "key", counted_key)
    for seeds in (16, 64):
        work.append([0, 0, 0])
        run(tmp_path / str(seeds), seeds=seeds)
    assert np.all(np.divide(work[1], work[0]) < 1.15 * 4)


def test_running_out_of_memory_names_the_largest_setting(monkeypatch):
    def exhausted(*_, **__):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes.")

    monkeypatch.setattr(Program, "compile", exhausted)
    with pytest.raises(rl.UsageError, match=r"ran out of memory\. Lower memory\.capacity"):
        run(None, seeds=2)
    experiment = tiny_run.experiment().with_settings({"evaluation.episodes": 5e8})
    monkeypatch.setattr(cohorts, "room_per_device", lambda: 2**30)
    with pytest.raises(rl.UsageError, match=r"Lower evaluation.episodes \(500,000,000\)\.$"):
        rl.run(experiment)


def test_a_finished_run_is_only_read(unbroken, capsys):
    result, _ = unbroken
    times = {path: path.stat().st_mtime_ns for path in result.folder.rglob("*")}
    again = rl.resume(result.folder)
    assert "already finished" in capsys.readouterr().err
    np.testing.assert_array_equal(again.returns, result.returns)
    jax.tree.map(np.testing.assert_array_equal, again.policy(2).arrays, result.policy(2).arrays)
    assert times == {path: path.stat().st_mtime_ns for path in result.folder.rglob("*")}


def test_what_cannot_be_resumed_is_refused_untouched(crashed):
    rows = (crashed / "metrics.csv").read_bytes()
    with folder.locked(crashed), pytest.raises(rl.UsageError, match="Another process"):
        resume(crashed)
    with pytest.raises(rl.UsageError, match=r"already holds a run.*purejaxrl resume"):
        run(crashed)
    config = crashed / "config.toml"
    config.write_text(config.read_text().replace("steps = 400", "steps = 800"))
    with pytest.raises(rl.UsageError, match="has changed since the run began"):
        resume(crashed)
    manifest = max((crashed / "checkpoints").glob("0*")) / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format": 3', '"format": 4'))
    with pytest.raises(rl.UsageError, match=r"format 4.*Upgrade"):
        resume(crashed)
    assert (crashed / "metrics.csv").read_bytes() == rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 0}, "at least 1"),
        ({"seeds": [1, 2]}, "whole number"),
        ({"seeds": 10**6}, "seeds is 1,000,000, but a job holds at most 262,144"),
        ({"sweep": {"memory.n_step": range(1, 10**12)}}, "sweep of memory.n_step has more"),
        ({"sweep": dict.fromkeys("abcd", range(1000))}, "a, b, c, d has 1,000,000,000,000 points"),
        ({"seed": -1}, "between 0 and"),
        ({"seed": 2**32 - 1}, "between 0 and"),
        ({"checkpoint_seconds": float("nan")}, "0 or more"),
        ({"callback": "print"}, "function of one row"),
        ({"sweep": ["agent.gamma"]}, "must map keys"),
        ({"sweep": {"agent.gamma": 0.9}}, "list of values"),
        ({"sweep": {"agent.gamma": []}}, "no values"),
        ({"sweep": {"agent.gamma": [0.9, 0.9]}}, "twice"),
        ({"sweep": {"agent.gamma": [0.9, 1.1]}}, r"in \[0, 1\]"),
        ({"sweep": {"agent.network": [rl.Torso()]}}, "import path"),
        ({"sweep": {"seed": [1, 2]}}, "cannot be swept"),
    ],
)
def test_a_mistake_makes_no_folder(tmp_path, options, message):
    with pytest.raises(rl.UsageError, match=message):
        run(tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


def test_cohorts_shrink_to_the_memory_and_one_run_must_fit(tmp_path, monkeypatch):
    job = make_job(tiny_run.experiment(), seeds=SEEDS, seed=0, sweep=None)
    programs = cohorts.Programs(job)
    program = programs.get(programs.plan()[0])
    needed = cohorts.bytes_per_run(job.points[0], program)
    program.compile()
    for part in program._compiled.values():
        used = part.result().memory_analysis()
        held = max(used.argument_size_in_bytes, used.output_size_in_bytes)
        assert held + used.temp_size_in_bytes < 4 * needed  # A device has four runs.
    for runs_per_device, width in [(3.5, 6), (1, 2), (0.6, 1)]:
        monkeypatch.setattr(cohorts, "room_per_device", lambda n=runs_per_device: int(n * needed))
        planned = programs.plan()
        assert {cohort.width for cohort in planned} == {width}
        assert [run for cohort in planned for run in cohort.runs] == list(range(SEEDS))
    monkeypatch.setattr(cohorts, "room_per_device", lambda: needed // 3)
    with pytest.raises(rl.UsageError, match=r"One run needs about [\d.]+ MiB.*memory.capacity"):
        run(tmp_path / "run")
    assert not list(tmp_path.iterdir())


def assert_trained_alike(out, expected):
    """Another width rounds differently, but a run with another's state would not match."""
    found, wanted = (np.sort(table(x), order=["run", "step"]) for x in (out, expected))
    np.testing.assert_array_equal(found[["run", "step"]], wanted[["run", "step"]])
    np.testing.assert_allclose(found["loss"], wanted["loss"], rtol=0.02, atol=1e-4)


def test_a_resumed_cohort_that_no_longer_fits_is_divided_and_loses_nothing(
    unbroken, crashed, monkeypatch
):
    monkeypatch.setattr(cohorts, "room_per_device", lambda: 2**30)
    monkeypatch.setattr(Program, "bytes_needed", lambda self: self.width * 2**30 // 5)
    with pytest.raises(Crash):  # In the first half, so the second must outlive later checkpoints.
        resume(crashed, callback=crash_at(8, STEPS[7]), checkpoint_seconds=0)
    rows = resume(crashed)
    assert rows[:5] == [*((run, STEPS[7]) for run in range(8, 12)), (8, STEPS[8])]
    assert next(row for row in rows if row[0] == 12) == (12, STEPS[3])
    assert_trained_alike(crashed, unbroken[0].folder)
    assert [step for step, _ in events(crashed, 13)] == STEPS


@pytest.mark.parametrize("in_a_folder", [True, False])
def test_a_cohort_that_runs_out_of_memory_is_halved(unbroken, tmp_path, monkeypatch, in_a_folder):
    report, calls = Program.report, []

    def exhausted_at_the_third(self, *arguments, **options):
        calls.append(self.width)
        if calls == [8, 8, 8]:
            raise jax.errors.JaxRuntimeError(
                "RESOURCE_EXHAUSTED: Out of memory allocating 9 bytes."
            )
        return report(self, *arguments, **options)

    monkeypatch.setattr(Program, "report", exhausted_at_the_third)
    result = run(tmp_path / "run" if in_a_folder else None)
    assert set(calls[3:]) == {4}
    wanted = unbroken[0].metrics[["run", "step", "loss"]]
    np.testing.assert_allclose(result.metrics[wanted.columns], wanted, rtol=0.02, atol=1e-4)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_killed_while_writing_a_checkpoint(tmp_path):
    expected, out = run(tmp_path / "unbroken", seeds=8), tmp_path / "killed"
    arguments = [*tiny_run.ARGUMENTS, "--seeds=8", "--seed=3", "--checkpoint-seconds=0"]
    process = tiny_run.command(
        "train", *arguments, "--out", out, devices=2, cache=tmp_path, stderr=subprocess.DEVNULL
    )
    kill_during(process, out, rows=20, in_write=True)
    assert resume(out)[0][1] > STEPS[0]
    assert not differences(out, expected.folder)
