"""One tiny job for the tests of the host side, and a way to compile it only once."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import tomli_w

import purejaxrl as rl
from purejaxrl.cli import evaluate, launch
from purejaxrl.reports import plots
from purejaxrl.runs import cohorts, config_file
from purejaxrl.runs.program import Program, program_key

ROOT = Path(__file__).parents[2]
ENV = "tests.tiny_envs:match_cue"
SEEDS, EVALUATIONS = 8, 10
SETTINGS = {
    "steps": 400,
    "agent.learning_rate": 0.01,
    "agent.learning_rate_decay": 1.0,
    "agent.network.hidden_sizes": [8],
    "agent.network.layer_norm": False,
    "loop.normalize_observations": False,
    "loop.normalize_rewards": False,
    "loop.num_envs": 4,
    "loop.rollout_steps": 1,
    "loop.updates": 1,
    "loop.warmup_steps": 40,
    "memory.batch_size": 8,
    "memory.capacity": 64,
    "memory.n_step": 1,
    "memory.prioritized": True,
    "evaluation.count": EVALUATIONS,
}
ARGUMENTS = ["dqn", ENV, *(f"--set={key}={value}" for key, value in SETTINGS.items())]
_programs = {}


class Crash(Exception):
    pass


def experiment():
    return rl.preset("dqn", ENV, settings=SETTINGS)


def _kept_program(experiments, width, devices):
    leaves = {repr(jax.tree.leaves(each)) for each in experiments}
    key = program_key(experiments[0]), frozenset(leaves), width, len(devices)
    if key not in _programs:
        _programs[key] = Program(experiments, width, devices)
    return _programs[key]


@contextlib.contextmanager
def cheaply():
    """Compile each program once for all tests, put four runs on a device, and draw no curves."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cohorts, "Program", _kept_program)
        patch.setattr(cohorts, "fastest_cpu_width", lambda _: 4)
        patch.setattr(plots, "save_learning_curve", lambda path: (path / "curve.png").touch())
        for command in (launch, evaluate):
            patch.setattr(command, "prepare_jax", lambda *_: None)
        yield


def as_text(job):
    """The `config.toml` of a job."""
    return tomli_w.dumps(config_file.as_tables(job))


def crash_at(run, step):
    """Return a callback that ends the job abruptly, with no checkpoint, at one row."""

    def callback(row):
        if (row["run"], row["step"]) == (run, step):
            raise Crash

    return callback


def command(*arguments, devices, cache, **options):
    """Start `purejaxrl` in a process of its own."""
    variables = {"JAX_NUM_CPU_DEVICES": str(devices), "XDG_CACHE_HOME": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-m", "purejaxrl", *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | variables | {"JAX_PLATFORMS": "cpu"},
        **options,
    )


def as_a_spreadsheet_saves(text):
    """Sorted by run, with semicolons, a byte order mark and numbers rounded to four digits."""
    header, *rows = text.replace(",", ";").splitlines()
    text = "\r\n".join([header, *sorted(rows, key=lambda row: int(row.partition(";")[0]))])
    return "\ufeff" + re.sub(r"\d+\.\d+(e-?\d+)?", lambda x: f"{float(x[0]):.4G}", text)


SAVED_FORMS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "spreadsheet": as_a_spreadsheet_saves,
    "emptied": lambda text: "",
}


def trained_alone_alike(folder, seeds):
    """Train the tiny job in this process, check that its rows are the folder's, and return it."""
    with cheaply():
        alone = rl.run(experiment(), seeds=seeds, out=folder.with_name("alone"), progress=False)
    found, expected = table(folder), table(alone.folder)
    assert len(found) == seeds * EVALUATIONS
    for name in expected.dtype.names:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-6)
    return alone


def table(folder):
    return np.genfromtxt(folder / "metrics.csv", delimiter=",", names=True)
