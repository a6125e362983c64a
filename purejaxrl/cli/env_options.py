"""`--set env.KEY=VALUE`, for the commands that play an environment but train nothing."""

import tomllib
from typing import Any

import click

from purejaxrl.core.errors import UsageError

__all__ = ["SEED", "env_options"]

SEED = click.IntRange(0, 2**32 - 1)


def _parse(_context: Any, _option: Any, assignments: tuple[str, ...]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (equals and key.startswith("env.")) or key == "env.id":
            raise UsageError(
                f"Cannot set {assignment!r}: this command takes only the environment's options, "
                "as --set env.KEY=VALUE."
            )
        if key[4:] in options:
            raise UsageError(f"{key} is set twice. Keep one.")
        try:
            options[key[4:]] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            options[key[4:]] = text
    return options


env_options = click.option(
    "--set",
    "options",
    metavar="env.KEY=VALUE",
    multiple=True,
    callback=_parse,
    help="Set an option of the environment. Repeatable.",
)
