"""`purejaxrl eval`."""

import json
from pathlib import Path
from typing import Any

import click

from purejaxrl.cli.env_options import SEED, env_options
from purejaxrl.cli.startup import prepare_jax
from purejaxrl.core.errors import UsageError

__all__ = ["evaluate"]


@click.command("eval")
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--run", metavar="N", type=click.IntRange(0), help="Only this run.  [default: all]")
@click.option(
    "--episodes",
    metavar="N",
    type=click.IntRange(1, 10**7),
    default=128,
    show_default=True,
    help="Episodes for each run.",
)
@click.option(
    "--seed", metavar="S", type=SEED, default=0, show_default=True, help="Chooses the episodes."
)
@env_options
@click.option(
    "--gif",
    metavar="FILE.gif",
    type=click.Path(path_type=Path),
    help="Draw one more episode, of the first run that is scored.",
)
@click.option("--overwrite", is_flag=True, help="Replace the GIF if it exists.")
@click.option("--json", "as_json", is_flag=True, help="Print the scores as JSON.")
def evaluate(
    folder: Path,
    run: int | None,
    episodes: int,
    seed: int,
    options: dict[str, Any],
    gif: Path | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Score the saved policies of a run folder.

    Each plays fresh episodes, without exploration.
    """
    if overwrite and gif is None:
        raise UsageError("--overwrite has no effect without --gif.")
    prepare_jax()
    from purejaxrl.policies import animation, drawing, scoring

    if gif is not None:
        animation.check_destination(gif, overwrite)
    runs = scoring.saved_runs(folder, run)
    first = next(saved for saved in runs if not saved.diverged)
    policy, env = first.open(options)
    if gif is not None:
        drawing.drawer(env)  # It refuses now what cannot be drawn.
    say = (lambda line: None) if as_json else click.echo
    say(f"{first.env_id}, {episodes:,} episode{'s' * (episodes > 1)} a run")
    say(f"{'run':>5} {'seed':>6} {'mean':>10} {'± error':>10} {'lowest':>10} {'highest':>10}")
    rows = []
    for saved in runs:
        rows.append(saved.score(options, episodes, seed))
        say(_line(rows[-1]))
    if as_json:
        click.echo(json.dumps({"format": 1, "episodes": episodes, "runs": rows}, indent=2))
    for line in scoring.summaries(rows):
        say(line)
    if gif is not None:
        steps, total = animation.write_gif(policy, env, seed, gif)
        message = f"Wrote {gif}: run {first.number}, {steps:,} steps, return {total:.5g}"
        click.echo(message, err=as_json)


def _line(row: dict[str, Any]) -> str:
    from purejaxrl.reports.records import describe

    numbers = (row[name] for name in ("mean", "standard_error", "min", "max"))
    cells = " ".join(f"{'-':>10}" if x is None else f"{x:10.5g}" for x in numbers)
    cells = f"{'diverged':>10}{'':33}" if row["diverged"] else cells
    return f"{row['run']:5} {row['seed']:6} {cells}  {describe(row['settings'])}".rstrip()
