"""`purejaxrl resume`."""

from pathlib import Path

import click

from purejaxrl.cli.launch import Cluster, cluster_options, started

__all__ = ["resume"]


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option(
    "--checkpoint-seconds",
    metavar="T",
    type=float,
    help="The time between checkpoints.  [default: as the run began]",
)
@click.option("--quiet", is_flag=True, help="Print only warnings and errors.")
@cluster_options
def resume(
    *, folder: Path, checkpoint_seconds: float | None, quiet: bool, cluster: Cluster | None
) -> None:
    """Finish the run in DIR from its last checkpoint.

    On the same machine it ends bit for bit where the unbroken run would have.
    """
    from purejaxrl.runs import config_file, run
    from purejaxrl.runs.folder import CONFIG

    config = folder.expanduser() / CONFIG
    with started(config_file.read(config).num_runs if config.is_file() else 1, cluster):
        run.resume(folder, checkpoint_seconds=checkpoint_seconds, progress=not quiet)
