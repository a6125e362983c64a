"""Decide which column plays which role."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from purejaxrl.core.errors import UsageError, unknown_name
from purejaxrl.data._options import Options, as_flag
from purejaxrl.data._table import Table, listed, plain_name

# For each option, the names tried when it is not given. The first that matches is used.
_DEFAULTS = {
    "traj_column": ("traj",),
    "step_column": ("step",),
    "action_columns": ("a:*", "action"),
    "reward_column": ("r:*", "reward"),
    "terminated_column": ("terminated",),
    "truncated_column": ("truncated",),
    "next_columns": ("next:*",),
    "feature_columns": ("o:*", "s:*"),
}
_QUIETLY_IGNORED = re.compile(r"m:.*|unnamed:.*|index|level_\d+|__index_level_\d+__|#?")


class Layout(NamedTuple):
    """The indices of each role's columns. A role that the table lacks is left out.

    The roles are those of the options: `traj`, `step`, `feature`, `action`, `reward`,
    `terminated`, `truncated` and `next`, whose columns are in the order of the features.
    """

    columns: dict[str, list[int]]
    feature_names: tuple[str, ...]


def header_score(cells: list[str], options: Options) -> int:
    """Count the roles that a row of cells would fill if it were the header."""
    names = [plain_name(cell) for cell in cells]
    roles = (_patterns(vars(options)[role], names) or _DEFAULTS[role] for role in _DEFAULTS)
    return sum(any(_matching(pattern, names) for pattern in patterns) for patterns in roles)


def find_layout(table: Table, options: Options) -> Layout:
    """Give each role its columns, or say which is missing or ambiguous."""
    names = [plain_name(name) for name in table.header]
    found: dict[str, list[int]] = {}
    taken: dict[int, str] = {}
    # Named columns go first, and features last so that a wildcard takes whatever is left.
    for role in sorted(_DEFAULTS, key=lambda r: (r == "feature_columns", not vars(options)[r])):
        found[role] = _columns(table, names, role, options, taken)
        taken |= dict.fromkeys(found[role], role)
    _check_complete(table, found, options)
    counts = collections.Counter(names)
    for column in taken:
        if counts[names[column]] > 1:
            raise UsageError(
                f"{table.name} has {counts[names[column]]} columns named {table.header[column]!r} "
                "(letter case and spaces do not count). Rename or remove all but one."
            )
    unused = [
        table.header[column]
        for column, name in enumerate(names)
        if column not in taken and not _QUIETLY_IGNORED.fullmatch(name)
    ]
    if unused and not options.feature_columns:
        table.warn(
            f"not using the columns {listed(unused)}. Start a name with o: to make it a feature "
            "or with m: to ignore it quietly, or give it a role with an option."
        )
    features = [_bare(names[column]) for column in found["feature_columns"]]
    if len(set(features)) < len(features):
        features = [names[column] for column in found["feature_columns"]]
    if options.unfinished:
        found |= {"reward_column": [], "next_columns": []}
    if options.rows_in_order:
        found["step_column"] = []
    found["next_columns"] = _paired(table, names, features, found["next_columns"], options)
    columns = {role.partition("_")[0]: found[role] for role in _DEFAULTS if found[role]}
    return Layout(columns, tuple(features))


def _patterns(given: str | Sequence[str] | None, names: list[str]) -> list[str]:
    if given is None:
        return []
    if isinstance(given, str):
        given = [given] if plain_name(given) in names else given.split(",")
    return [plain_name(pattern) for pattern in given]


def _matching(pattern: str, names: list[str]) -> list[int]:
    if pattern in names or "*" not in pattern:
        return [column for column, name in enumerate(names) if name == pattern]
    matches = re.compile(".*".join(map(re.escape, pattern.split("*")))).fullmatch
    return [column for column, name in enumerate(names) if matches(name)]


def _columns(
    table: Table, names: list[str], role: str, options: Options, taken: dict[int, str]
) -> list[int]:
    """Return the columns of one role, from its option or else by their usual names."""
    given = vars(options)[role]
    columns: list[int] = []
    for pattern in _patterns(given, names):
        matches = _matching(pattern, names)
        if not matches:
            raise UsageError(
                f"{table.name}, {as_flag(role)}: {unknown_name('column', pattern, names)}"
            )
        if pattern in names and matches[0] in taken:
            raise UsageError(
                f"{table.name}: column {pattern!r} cannot serve both {as_flag(taken[matches[0]])} "
                f"and {as_flag(role)}. Leave it out of one."
            )
        if pattern.startswith("*"):
            matches = [c for c in matches if not _QUIETLY_IGNORED.fullmatch(names[c])]
        columns += [column for column in matches if column not in taken]
    if not given:
        groups = [[c for c in _matching(p, names) if c not in taken] for p in _DEFAULTS[role]]
        if role == "feature_columns" and all(groups):
            raise UsageError(
                f"{table.name} has both o:* and s:* columns. Choose with --feature-columns "
                "'o:*', 's:*' or 'o:*,s:*'."
            )
        columns = next(filter(None, groups), [])
    columns = list(dict.fromkeys(columns))
    if role.endswith("_column") and len(columns) > 1:
        raise UsageError(
            f"{table.name} has the columns {listed([table.header[c] for c in columns])} where one "
            f"is needed. Remove the others, or choose with {as_flag(role)}."
        )
    return columns


def _check_complete(table: Table, found: dict[str, list[int]], options: Options) -> None:
    has_ends = found["terminated_column"] or found["truncated_column"]
    needed = ["traj_column"] * (not (options.rows_in_order and has_ends))
    needed += ["step_column"] * (not options.rows_in_order)
    needed += ["feature_columns"] + ["action_columns", "reward_column"] * (not options.unfinished)
    if missing := [role for role in needed if not found[role]]:
        hint = ", or pass --rows-in-order" if missing == ["step_column"] else ""
        raise UsageError(
            f"{table.name} has no column {listed([_DEFAULTS[role][0] for role in missing])}; it "
            f"has {listed(table.header, 12)}. "
            f"Name yours with {', '.join(map(as_flag, missing))}{hint}."
        )
    if options.rows_in_order and options.step_column:
        raise UsageError("--rows-in-order and --step-column both set the order. Drop one.")
    if has_ends and options.last_row:
        raise UsageError(
            f"{table.name} says how each trajectory ends in its column "
            f"{table.header[has_ends[0]]!r}, so --last-row does not apply. Drop the option."
        )


def _bare(name: str) -> str:
    return re.sub(r"^[os]:", "", name)


def _paired(
    table: Table, names: list[str], features: list[str], columns: list[int], options: Options
) -> list[int]:
    """Pair next-observation columns with features by name, or by order if the user listed them."""
    by_name = {_bare(re.sub(r"^next[:_]|_next$", "", names[column])): column for column in columns}
    by_name |= {names[column].removeprefix("next:"): column for column in columns}
    missing = [name for name in features if name not in by_name]
    if not columns:
        return []
    if not missing and (options.feature_columns or len(columns) == len(features)):
        return [by_name[name] for name in features]
    if options.next_columns and len(columns) == len(features):
        return columns
    fault = f"none for {listed(missing)}" if missing else "more of them than features"
    raise UsageError(
        f"{table.name} has next-observation columns, but {fault}. Give each feature o:NAME one "
        "column next:NAME, or list them in the features' order with --next-columns."
    )
