"""`purejaxrl report`."""

from pathlib import Path

import click

from purejaxrl.cli.options import PATH, option


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=PATH)
@option(
    "--out",
    "FILE.html",
    PATH,
    "The page to write. An earlier report is replaced; any other file is refused.",
    default="report.html",
)
def report(folders: tuple[Path, ...], out: Path) -> None:
    """Compare run folders in one self-contained HTML page.

    The page has learning curves, interquartile means, performance profiles and the probability
    of improvement, all with bootstrap intervals. Each figure can be saved as PDF or SVG.
    """
    from purejaxrl.reports.report import report as write_report

    verb = "Replaced" if out.exists() else "Wrote"
    click.echo(f"{verb} {write_report(folders, out=out)}")
