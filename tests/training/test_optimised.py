"""End to end with XLA's optimiser on, as users run it. The other tests turn it off."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

# Random play scores about 22 on CartPole and −1,200 on Pendulum.
RUNS = [
    ("dqn", "CartPole-v1", ["--steps", "30000", "--set", "memory.prioritized=true"], 100),
    ("ppo", "CartPole-v1", ["--steps", "40000"], 200),
    ("sac", "Pendulum-v1", ["--steps", "8000"], -500),
]


@pytest.mark.parametrize(("agent", "env", "flags", "least"), RUNS, ids=[run[0] for run in RUNS])
def test_the_command_learns(agent, env, flags, least, tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    variables["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path / "cache")
    command = [sys.executable, "-m", "purejaxrl", "train", agent, env, "--seeds", "4", *flags]
    subprocess.run([*command, "--out", tmp_path / "run"], env=variables, check=True)
    scores = sorted(json.loads((tmp_path / "run" / "summary.json").read_text())["final_returns"])
    assert len(set(scores)) > 1 or scores[0] == 500
    assert scores[1] > least
