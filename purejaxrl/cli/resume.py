"""`purejaxrl resume`."""

import contextlib
import functools
import math
from pathlib import Path
from typing import Any

import click

from purejaxrl.cli.launch import cluster_options, launch
from purejaxrl.cli.options import PATH, option, quiet_option, trust_option
from purejaxrl.core.errors import UsageError
from purejaxrl.storage import config


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@option(
    "--checkpoint-seconds", "T", float, "The time between checkpoints.  [default: as the run began]"
)
@click.option("--same-code", is_flag=True, help="Go on after an edit that alters no result.")
@quiet_option
@trust_option
@cluster_options
def resume(
    folder: Path, checkpoint_seconds: float | None, same_code: bool, quiet: bool, **cluster: Any
) -> None:
    """Finish the run in DIR from its last checkpoint.

    On the same machine it ends bit for bit where the unbroken run would have.
    """
    runs = 1
    with contextlib.suppress(UsageError):  # `resume` says what is wrong with the folder.
        shared, sweep = config.settings_to_compare(config.read_in(folder.expanduser()))
        runs = shared["seeds"] * math.prod(map(len, sweep.values()))
    options = {"checkpoint_seconds": checkpoint_seconds, "same_code": same_code}
    launch(functools.partial(_resume, folder, progress=not quiet, **options), runs, **cluster)


def _resume(folder: Path, **options: Any) -> None:
    from purejaxrl.runs import resuming

    resuming.resume(folder, **options)
