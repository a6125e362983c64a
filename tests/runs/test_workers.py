"""The command's worker processes, against the same job in one process."""

import json
import os
import signal
import subprocess
import sys
import time
import warnings
from unittest import mock

import numpy as np
import psutil
import pytest
from click.testing import CliRunner

import purejaxrl as rl
from purejaxrl.cli import launch
from purejaxrl.cli.main import cli
from purejaxrl.runs import hosts, machine, workers
from purejaxrl.runs.cohorts import Programs
from purejaxrl.runs.job import make_job
from tests import tiny_envs
from tests.runs import tiny_run

SEEDS = 5  # One of two workers has a spare row.
PIPED = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
TRAIN = ["train", *tiny_run.ARGUMENTS, f"--seeds={SEEDS}", "--checkpoint-seconds=0"]
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def wanted(agent, env, seeds=4, **options):
    job = make_job(rl.preset(agent, env, **options), seeds=seeds, seed=0, sweep=None)
    programs = Programs(job)
    try:
        with workers.offered(insisting=False):
            workers.take_offer(job, programs, programs.plan())
    except workers.WorkersWanted as request:
        return request.count
    return 0


def test_only_a_job_that_repays_workers_and_has_room_for_them_wants_any(monkeypatch):
    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    monkeypatch.setattr(machine, "free_memory", lambda: 2**40)
    assert wanted("dqn", "CartPole-v1", seeds=16) == 0
    assert wanted("dqn", "CartPole-v1", steps=10**8) == 2
    assert wanted("dqn", "CartPole-v1", steps=10**8, seeds=1) == 0
    assert wanted("ppo", "gymnasium/CartPole-v1", steps=10_000) == 0
    assert wanted("ppo", "gymnasium/CartPole-v1", steps=300_000) == 2
    monkeypatch.setattr(machine, "free_memory", lambda: 2**30)
    assert wanted("dqn", "CartPole-v1", steps=10**8) == 0


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def in_workers(*arguments, cache):
    return tiny_run.command(*arguments, "--workers=2", devices=2, cache=cache, **PIPED)


def interrupted(arguments, out, cache, act):
    """Act once the command has logged a new row. Return its status and what it printed."""
    metrics = out / "metrics.csv"

    def rows():
        return metrics.read_text().count("\n") if metrics.exists() else 1

    before, command = rows(), in_workers(*arguments, cache=cache)
    while rows() <= before:
        assert command.poll() is None, command.communicate()[0]
        time.sleep(0.002)
    parent = psutil.Process(command.pid)
    family = parent.children(recursive=True)
    act(parent, [x for x in family if "spawn_main" in " ".join(x.cmdline())])
    printed = command.communicate(timeout=120)[0]
    left = psutil.wait_procs(family, timeout=2)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in left)
    assert not (out / "summary.json").exists()
    return command.returncode, printed


@pytest.mark.slow
@pytest.mark.xdist_group("workers")
@on_posix
def test_whichever_process_is_killed_none_is_left_and_the_run_ends_as_in_one(tmp_path, cache):
    out = tmp_path / "run"
    status, printed = interrupted([*TRAIN, "--out", out], out, cache, lambda _, x: x[1].kill())
    assert status == 1 and "A worker process died" in printed and "2 CPU workers" in printed
    entries = [x.name for x in cache.glob("purejaxrl/jax/jit_on_all*-cache")]
    assert len(entries) == 3  # The workers have the same programs.

    resume = ["resume", out]
    assert interrupted(resume, out, cache, lambda parent, _: parent.kill())[0] == -signal.SIGKILL

    def as_a_terminal_does(parent, children):
        for process in (parent, *children):
            process.send_signal(signal.SIGINT)

    status, printed = interrupted(resume, out, cache, as_a_terminal_does)
    assert status == 130 and printed.count("Stopped at a checkpoint") == 1, printed
    assert len(list(out.glob("policies/*.npz"))) == SEEDS

    last = in_workers(*resume, cache=cache)
    printed = last.communicate(timeout=120)[0]
    assert last.returncode == 0 and printed.count("final return") == 1, printed
    assert "Warning" not in printed
    alone = tiny_run.trained_alone_alike(out, SEEDS)
    assert json.loads((out / "summary.json").read_text())["runs"] == alone.summary["runs"]
    for run, best in ((0, False), (4, False), (2, True), (3, True)):
        ours = rl.Policy.load(out, run=run, best=best, trust=True).arrays
        for name, array in alone.policy(run, best=best).arrays.items():
            np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.xdist_group("workers")
def test_the_second_workers_warning_and_failure_are_shown_once(tmp_path, cache):
    env = f"{__name__}:fails_in_the_second_worker"
    command = in_workers("train", "dqn", env, "--seeds=2", "--out", tmp_path / "run", cache=cache)
    printed = command.communicate(timeout=120)[0]
    assert command.returncode == 2 and not (tmp_path / "run").exists()
    lines = printed.splitlines()
    assert lines[:2] == ["Warning: from all", "Warning: from the second"]
    assert len(lines) == 3 and lines[2].startswith("Error:") and "no licence" in lines[2]


def fails_in_the_second_worker():
    warnings.warn("from all", stacklevel=1)
    if not hosts.is_first():
        warnings.warn("from the second", stacklevel=1)
        raise rl.UsageError("no licence")
    return tiny_envs.match_cue()


@pytest.mark.slow
@pytest.mark.xdist_group("workers")
def test_a_task_that_each_process_draws_anew_is_never_divided(tmp_path, cache, monkeypatch):
    out, env = tmp_path / "run", f"{__name__}:drawn_in_each_process"
    train = ["train", "dqn", env, "--seeds=2", "--steps=100", "--out", str(out)]
    command = in_workers(*train, cache=cache)
    assert "differ in the numbers in env" in command.communicate(timeout=120)[0]
    assert command.returncode == 2 and not out.exists()

    monkeypatch.setattr(workers, "available_cores", lambda: 2)
    monkeypatch.setattr(workers, "_STARTING_SECONDS", 0)
    monkeypatch.setattr(machine, "free_memory", lambda: 2**40)
    monkeypatch.setattr(launch, "supervise", watched := mock.Mock(wraps=launch.supervise))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    with tiny_run.cheaply():
        result = CliRunner().invoke(cli, train, catch_exceptions=False)
    assert watched.called and "2 CPU devices" in result.output and (out / "summary.json").exists()


def drawn_in_each_process():
    env = rl.make_env("CartPole-v1").definition.inner
    return env, env.default_params.replace(gravity=9.8 + os.getpid() % 1000 / 1000)


def test_workers_are_refused_where_they_cannot_be_had():
    cluster = "--coordinator=127.0.0.1:1", "--processes=2", "--process-id=0"
    for given, why in ((["--demos=/dev/stdin"], "a pipe"), (cluster, "for one machine")):
        with pytest.raises(rl.UsageError, match=why):
            cli(["train", "dqn", "CartPole-v1", "--workers=2", *given], standalone_mode=False)
