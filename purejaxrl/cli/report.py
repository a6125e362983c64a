"""`purejaxrl report`."""

from pathlib import Path

import click

__all__ = ["report"]


@click.command()
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    metavar="FILE.html",
    type=click.Path(path_type=Path),
    default="report.html",
    show_default=True,
    help="The page to write. An earlier report is replaced; any other file is refused.",
)
def report(folders: tuple[Path, ...], out: Path) -> None:
    """Compare run folders in one self-contained HTML page.

    The page has learning curves, interquartile means, performance profiles and the probability
    of improvement, all with bootstrap intervals. Each figure can be saved as PDF or SVG.
    """
    from purejaxrl.reports.report import report as write_report

    verb = "Replaced" if out.exists() else "Wrote"
    click.echo(f"{verb} {write_report(folders, out=out)}")
