"""The `purejaxrl` command. Commands import JAX inside their bodies, so that help is instant."""

import sys

import click

from purejaxrl.cli.collect import collect
from purejaxrl.cli.data import data
from purejaxrl.cli.deadend import deadend
from purejaxrl.cli.estimate import estimate
from purejaxrl.cli.evaluate import evaluate
from purejaxrl.cli.listing import listing
from purejaxrl.cli.report import report
from purejaxrl.cli.resume import resume
from purejaxrl.cli.startup import collect_garbage_rarely
from purejaxrl.cli.train import train
from purejaxrl.core.errors import UsageError, is_disk_full, is_out_of_memory, own_errors


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="purejaxrl")
def cli() -> None:
    """Reinforcement learning in JAX: many seeds in one compiled program."""


for command in (train, resume, evaluate, estimate, listing, report, data, collect, deadend):
    cli.add_command(command)


def main() -> None:
    """Run the command. A user's mistake ends with status 2 and no traceback."""
    collect_garbage_rarely()
    try:
        with own_errors():
            cli(prog_name="purejaxrl")
    except UsageError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("Error: Out of memory. Lower the sizes that you set, or use a smaller file.")
    except OSError as error:
        if not is_disk_full(error):
            raise
        sys.exit(f"Error: Cannot write {error.filename or 'the output'}: {error.strerror}.")
