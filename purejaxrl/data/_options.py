"""The options of `read`."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from purejaxrl.core.errors import UsageError, unknown_name

FILLS = ("previous", "mean", "median")
TEXT_ONLY = ("separator", "encoding")
_CHOICES = {
    "action_kind": ("discrete", "continuous"),
    "last_row": ("by-reward", "terminated", "truncated"),
    "decimal": (".", ","),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """See `read` for what each one means."""

    traj_column: str | None = None
    step_column: str | None = None
    feature_columns: str | Sequence[str] | None = None
    action_columns: str | Sequence[str] | None = None
    reward_column: str | None = None
    terminated_column: str | None = None
    truncated_column: str | None = None
    next_columns: str | Sequence[str] | None = None
    rows_in_order: bool = False
    action_kind: str | None = None
    last_row: str | None = None
    fill: str | float | None = None
    fill_reward: float | None = None
    reward_range: tuple[float, float] | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    # Not an option of `read`: rewards and next observations are not read, and actions and endings
    # may be missing. Such a dataset is for flagging, never for training.
    under_way: bool = False


OPTIONS = tuple(field.name for field in dataclasses.fields(Options) if field.name != "under_way")


def checked_options(given: dict[str, Any]) -> Options:
    """Build the options, or say which one is wrong."""
    for name, value in given.items():
        if name not in OPTIONS:
            raise unknown_name("reading option", name, OPTIONS)
        if name in _CHOICES and value is not None and value not in _CHOICES[name]:
            choices = " or ".join(map(repr, _CHOICES[name]))
            raise UsageError(f"{flag(name)} must be {choices}, not {value!r}.")
    options = Options(**given)
    if options.fill is not None and options.fill not in FILLS:
        number = _number(options.fill, f"--fill must be {', '.join(FILLS)} or a number")
        options = dataclasses.replace(options, fill=number)
    if options.fill_reward is not None:
        number = _number(options.fill_reward, "--fill-reward must be a number")
        options = dataclasses.replace(options, fill_reward=number)
    match options.reward_range:
        case None:
            pass
        case (low, high) if low <= high:
            pass
        case other:
            raise UsageError(f"reward_range must be (lowest, highest), not {other!r}.")
    if options.separator in ("tab", r"\t"):
        options = dataclasses.replace(options, separator="\t")
    separator = options.separator
    if separator is not None and (
        len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'
    ):
        raise UsageError(
            f"--separator must be one character such as ';' or tab, not {separator!r}."
        )
    return options


def flag(name: str) -> str:
    """Spell an option as the command line does."""
    return "--" + name.replace("_", "-")


def _number(value: Any, rule: str) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not abs(number) < 3e38:
        raise UsageError(f"{rule}, not {value!r}.")
    return number
