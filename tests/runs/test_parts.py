"""The host side's small rules. Nothing here is compiled."""

import io
import math
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import purejaxrl as rl
from purejaxrl.runs import cohorts, cores, logs, progress, sources
from purejaxrl.runs.driver import slice_length
from purejaxrl.runs.job import make_job
from purejaxrl.runs.progress import Progress


@given(runs=st.integers(1, 200), most=st.integers(1, 20), devices=st.integers(1, 16))
def test_cohorts_hold_every_run_once_with_little_padding(runs, most, devices):
    made = cohorts.balanced(list(range(runs)), most, devices)
    used, width = min(devices, runs), made[0].width
    assert [run for cohort in made for run in cohort.runs] == list(range(runs))
    assert all(len(cohort.runs) <= cohort.width == width for cohort in made)
    assert width % used == 0 and width // used <= most
    assert len(made) == math.ceil(runs / (used * most))
    assert len(made) * width - runs < len(made) * used


@pytest.mark.parametrize("per_iteration", [1e-6, 1e-3, 3.0])
def test_slices_settle_near_half_a_second(per_iteration):
    count = 1
    for _ in range(12):
        count = slice_length(count, count, 0.002 + count * per_iteration)
        assert count == 1 or count * per_iteration <= 0.5
    assert count * per_iteration > 0.45
    assert slice_length(count, 1, 0.002 + per_iteration) == count


def test_metric_cells_keep_their_float32_and_names_stay_text(tmp_path):
    file = logs.MetricsFile(tmp_path, ["=loss", "absent"], 0, 0)
    values = {"train_return": math.nan, "eval_return": 0.10000000149011612, "=loss": -1e-20}
    file.add([{"run": 0, "seed": 4294967295, "step": 2**40} | values])
    assert (tmp_path / "metrics.csv").read_text().splitlines() == [
        "run,seed,step,train_return,eval_return,'=loss,absent",
        "0,4294967295,1099511627776,,0.1,-1e-20,",
    ]


def test_progress_is_a_bar_only_on_a_terminal(monkeypatch):
    def shown(is_terminal):
        stream = type("Stream", (io.StringIO,), {"isatty": lambda _: is_terminal})()
        monkeypatch.setattr(sys, "stderr", stream)
        with Progress(total=1000, done=200, shown=True) as bar:
            bar.score(np.array([1.0, 3.0, np.nan]))
            bar.add(steps=200, seconds=2.0)
        return stream.getvalue()

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    line = " 40%  100 steps/s  0:00:06 left  return 2  1 diverged"
    assert shown(False) == f"{line}\n"
    assert line in shown(True) and "\x1b" in shown(True)


def test_the_time_left_counts_evaluating_and_the_programs_still_to_compile(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with Progress(total=1000, done=0, shown=True, programs=3) as bar:
        with bar.compiling():
            clock.now += 7
        clock.now += 10  # Two seconds of training, and eight of evaluating and saving.
        bar.add(steps=200, seconds=2.0)
    assert "100 steps/s  0:00:54 left" in capsys.readouterr().err  # 4 × 10 s and 2 × 7 s.


def test_an_edit_to_any_of_the_users_modules_is_named(tmp_path, monkeypatch, recwarn):
    files = {
        "own_env": "import own_physics\nfrom tests import tiny_envs\n"
        "def make(): return tiny_envs.match_cue()\n",
        "own_physics": "GRAVITY = 9.8\n",
        "own_agent": "from purejaxrl.agents.dqn import Config, act, init, update\n",
        "own_network": "import flax.linen as nn\nclass Net(nn.Module): pass\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    experiment = rl.preset(
        "own_agent:", "own_env:make", settings={"agent.network": "own_network:Net"}
    )
    job = make_job(experiment, seeds=1, seed=0, sweep=None)
    recorded = sources.checksums(job)
    assert recorded.keys() == {*files, "tests.tiny_envs"}
    for name, text in files.items():
        (tmp_path / f"{name}.py").write_text(f"{text}MORE = 1\n")
        with pytest.warns(UserWarning, match=rf"began: {name}\. "):
            sources.warn_of_edits(job, recorded)
        (tmp_path / f"{name}.py").write_bytes(text.replace("\n", "\r\n").encode())
    assert sources.checksums(job) == recorded


def test_cores_follow_the_affinity_and_the_container(monkeypatch, tmp_path):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 2, 4, 6}, raising=False)
    monkeypatch.setattr(cores, "_CONTAINER_QUOTA", tmp_path / "cpu.max")
    for quota, expected in [("max", 4), ("250000", 3), ("900000", 4)]:
        (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
        assert cores.available_cores() == expected


def test_choosing_devices_after_jax_has_started_is_refused():
    import jax

    with pytest.raises(rl.UsageError, match="too late"):
        rl.use_cpu_cores(jax.device_count() + 1)
