"""Every example runs in its quick form, and its commands work."""

import json
import math
import runpy
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image

from purejaxrl.cli.main import cli

EXAMPLES = Path(__file__).parents[1] / "examples"
# What the last line's return must exceed.
LEAST_RETURNS = {"own_agent": 50, "own_environment": 0.8, "gymnasium_loop": -math.inf}


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.py")))
def test_the_quick_form_runs(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--quick"])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed or any(tmp_path.iterdir())
    if name in LEAST_RETURNS:
        assert float(printed.split()[-1]) > LEAST_RETURNS[name]


def test_an_own_agent_and_environment_go_from_train_to_eval(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    for module in ("launch", "evaluate"):
        monkeypatch.setattr(f"purejaxrl.cli.{module}.prepare_jax", lambda runs=1: None)

    def command(line):
        return CliRunner().invoke(cli, line.split(), catch_exceptions=False).stdout

    command(
        "train own_agent: own_environment:make --steps 30000 --out run --set env.size=3 "
        "--set agent.omega=100 --set agent.gamma=0.9"
    )
    (trained,) = json.loads(Path("run/summary.json").read_text())["final_returns"]
    (scored,) = json.loads(command("eval run --json --gif run.gif"))["runs"]
    assert trained > 0.8
    assert scored["mean"] == pytest.approx(trained, abs=0.05)
    with Image.open("run.gif") as gif:
        assert gif.n_frames >= 2
