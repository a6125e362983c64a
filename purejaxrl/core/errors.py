"""The error for a user's mistake. This module imports nothing heavy."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A mistake in what was asked for. The message names the cause and the fix."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Build the error for a misspelt name, with the nearest known one."""
    by_lower_case = {option.lower(): option for option in known}
    wanted = str(name).lower()
    same_ending = [option for option in by_lower_case if option.endswith(f".{wanted}")]
    abbreviated = [option for option in by_lower_case if _initials(option) == _last_part(wanted)]
    nearest = (
        same_ending
        or abbreviated
        or difflib.get_close_matches(wanted, by_lower_case, n=1, cutoff=0.6)
    )
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    options = ", ".join(by_lower_case.values()) or "(there are none)"
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {options}.")


def no_effect(key: str, why: str) -> UsageError:
    """Build the error for a setting that would be ignored. `why` continues the sentence."""
    return UsageError(f"{key} has no effect {why}.")


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether Python, NumPy or XLA could not allocate an array."""
    by_xla = any(words in str(error) for words in ("RESOURCE_EXHAUSTED", "Out of memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and by_xla)


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def _initials(key: str) -> str | None:
    """Return "lr" for "agent.learning_rate"."""
    words = _last_part(key).split("_")
    return "".join(word[:1] for word in words) if len(words) > 1 else None
