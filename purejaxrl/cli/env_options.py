"""`--set env.KEY=VALUE`, for the commands that play an environment but train nothing."""

from typing import Any

import click

from purejaxrl.cli.assignments import parse_settings
from purejaxrl.core.errors import UsageError

__all__ = ["SEED", "env_options"]

SEED = click.IntRange(0, 2**32 - 1)


def _parse(_context: Any, _option: Any, assignments: tuple[str, ...]) -> dict[str, Any]:
    settings = parse_settings(assignments)
    for key in settings:
        if not key.startswith("env.") or key == "env.id":
            raise UsageError(
                f"Cannot set {key}: this command takes only the environment's options, "
                "as --set env.KEY=VALUE."
            )
    return {key.removeprefix("env."): value for key, value in settings.items()}


env_options = click.option(
    "--set",
    "options",
    metavar="env.KEY=VALUE",
    multiple=True,
    callback=_parse,
    help="Set an option of the environment. Repeatable.",
)
