"""`purejaxrl train`."""

import functools
import re
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from purejaxrl.cli.assignments import parse_settings, parse_sweep, parse_value
from purejaxrl.cli.data import reading_options
from purejaxrl.cli.launch import cluster_options, launch
from purejaxrl.cli.options import PATH, option, quiet_option, trust_option
from purejaxrl.core.errors import UsageError
from purejaxrl.storage.folder import NO_ENV

if TYPE_CHECKING:
    from purejaxrl.runs.config_file import Request

_SLOW_TO_CHECK = 1000
_STREAMS = "/dev/stdin", "/dev/fd/", "/proc/self/"


@click.command()
@click.argument("agent", required=False)
@click.argument("env", required=False)
@click.option("--config", metavar="FILE.toml", type=PATH, help="A file in place of AGENT ENV.")
@click.option("--seeds", metavar="N", help="How many seeds to train.  [default: 1]")
@click.option("--seed", metavar="S", help="The first seed.  [default: 0]")
@click.option(
    "--steps", metavar="N", help="Steps per seed; with --data, updates.  [default: the preset's]"
)
@click.option("--out", metavar="DIR", type=PATH, help="The run folder.  [default: new, in runs/]")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Change a setting.")
@click.option("--sweep", metavar="KEY=V1,V2", multiple=True, help="Train every combination.")
@click.option("--recurrent", is_flag=True, help="Give the agent a GRU.")
@click.option("--curiosity", is_flag=True, help="Add an intrinsic reward.")
@click.option("--data", metavar="FILE", help="The dataset of an offline agent.")
@click.option("--demos", metavar="FILE", help="Demonstrations for a replay agent.")
@click.option("--like", metavar="AGENT", help="Use this built-in agent's presets.")
@click.option(
    "--no-preset", is_flag=True, help="Train the bare algorithm, with its Config's values."
)
@click.option("--init", metavar="DIR", help="Train on from the agents of a finished run.")
@option(
    "--checkpoint-seconds",
    "T",
    float,
    "The time between checkpoints.  [default: 60, or longer if they are slow]",
)
@click.option("--stop-at", metavar="SCORE", help="End each run once an evaluation reaches this.")
@option("--track", "NAME", str, "Also log to tensorboard, wandb or mlflow.", multiple=True)
@click.option("--tensorboard", is_flag=True, help="The same as --track tensorboard.")
@quiet_option
@trust_option
@cluster_options
@reading_options()
def train(
    agent: str | None,
    env: str | None,
    config: Path | None,
    seeds: str | None,
    seed: str | None,
    steps: str | None,
    out: Path | None,
    settings: tuple[str, ...],
    sweep: tuple[str, ...],
    recurrent: bool,
    curiosity: bool,
    data: str | None,
    demos: str | None,
    like: str | None,
    no_preset: bool,
    init: str | None,
    checkpoint_seconds: float | None,
    stop_at: str | None,
    track: tuple[str, ...],
    tensorboard: bool,
    quiet: bool,
    reading: dict[str, Any],
    **cluster: Any,
) -> None:
    """Train AGENT on ENV, many seeds at once.

    AGENT is a name from `purejaxrl list`. ENV is one too, SUITE/NAME, or module:function.
    --set and --sweep are repeatable, and `purejaxrl list AGENT` shows their keys.

    An offline agent learns from --data, which the options from --traj-column on say how to read.
    ENV is then optional, and only scores.
    """
    if agent is not None and env is None and data is not None:
        env = NO_ENV
    if config is None and env is None:
        raise UsageError(
            "Name an agent and an environment, as in `train dqn CartPole-v1`, or give "
            "an offline agent --data FILE."
        )
    if config is not None and agent is not None:
        raise UsageError("--config names the agent and the environment. Give it or them, not both.")
    values = parse_settings(settings)
    if fixed := values.keys() & {"agent.name", "env.id"}:
        raise UsageError(
            f"{min(fixed)} cannot be changed: it chooses the preset. Start another run."
        )
    numbers = {"seeds": seeds, "seed": seed, "steps": steps, "stop_at": stop_at}
    options = {key: parse_value(text) for key, text in numbers.items() if text is not None}
    named = {"agent.name": agent, "env.id": env, "demos": demos, "agent.recurrent": recurrent}
    named |= {"like": like, "init": init, "data": data}
    options |= {f"reading.{key}": value for key, value in reading.items()}
    options |= {key: value for key, value in named.items() if value not in (None, False)}
    options |= {"preset": False} if no_preset else {}
    for key, value in options.items():
        if values.setdefault(key, value) != value:
            raise UsageError(f"{key} is given twice, as {value} and as {values[key]}.")
    grid = parse_sweep(sweep)

    from purejaxrl.runs import config_file

    request = config_file.Request(values, grid, curiosity)
    if config is not None:
        request = config_file.read(config).with_overrides(request)
    folder = out.expanduser() if out else _new_name(request.values)
    track = (*track, "tensorboard") if tensorboard else track
    work = functools.partial(_train, request, folder, checkpoint_seconds, track, quiet)
    inputs = (str(request.values.get(key)) for key in ("data", "demos"))
    if piped := [name for name in inputs if name.startswith(_STREAMS) or Path(name).is_fifo()]:
        if cluster["workers"]:
            raise UsageError(f"Each worker reads {piped[0]}, a pipe. Save its data in a file.")
        cluster["workers"] = 0
    launch(work, request.num_runs, **cluster)


def _train(
    request: "Request",
    out: Path | str,
    checkpoint_seconds: float | None,
    track: tuple[str, ...],
    quiet: bool,
) -> None:
    """A folder that is given by name is a new one, and the first process's name counts."""
    from purejaxrl.runs import config_file, hosts, run

    speaks = hosts.is_first() and not quiet
    if request.num_points >= _SLOW_TO_CHECK and speaks and not hosts.is_worker():
        click.echo(f"Checking {request.num_points:,} grid points.", err=True)
    job = config_file.build_job(request)
    folder = out if isinstance(out, Path) else Path(hosts.on_first(lambda: out))
    run.run_job(job, folder, checkpoint_seconds, progress=not quiet, track=track)
    if speaks:
        click.echo(f"Wrote {folder}")


def _new_name(values: dict[str, Any]) -> str:
    """Name a folder in runs/. Its random ending keeps commands that start together apart."""
    stem = re.sub(r"[^\w.]+", "-", f"{values['agent.name']}-{values['env.id']}")
    return str(Path("runs", f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))
