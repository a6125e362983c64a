"""Read a table's cells into arrays, and sort them by trajectory and step."""

import dataclasses
import re
from decimal import Decimal

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

from purejaxrl.core.errors import UsageError
from purejaxrl.core.text import original_cell
from purejaxrl.data import _cells
from purejaxrl.data._options import Options
from purejaxrl.data._table import Table

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_FLOAT_ROLES = ("feature", "next", "action", "reward", "terminated", "truncated")
_DECIMAL_ROLES = ("feature", "action", "reward", "next", "step")
_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "mean", "average"}


@dataclasses.dataclass(kw_only=True)
class Rows:
    """A table's `values` by role, NaN where missing. Messages name a row by its `number`."""

    table: Table
    columns: dict[str, list[int]]
    values: dict[str, np.ndarray]
    ids: list[str]
    steps_are_times: bool

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    @property
    def endings(self) -> list[str]:
        """The roles, among those that the table has, that say how a trajectory ends."""
        return [role for role in ("terminated", "truncated") if role in self.columns]

    def refuse(self, wrong: np.ndarray, role: str, problem: str) -> None:
        """If any value of `role` is `wrong`, name the earliest. `{}` in `problem` is the value."""
        if not wrong.any():
            return
        wrong = wrong.reshape(len(wrong), -1)
        rows = np.flatnonzero(wrong.any(1))
        row = rows[np.argmin(self["number"][rows])]
        column = int(np.argmax(wrong[row]))
        value = str(np.ravel(self[role][row])[column]).removesuffix(".0")
        more = f" ({len(rows):,} rows are like this.)" if len(rows) > 1 else ""
        problem = problem.replace("{}", value) + more
        raise self.table.error(self["number"][row], self.columns[role][column], problem)


def sorted_rows(table: Table, columns: dict[str, list[int]], options: Options) -> Rows:
    """Read every row, and put each trajectory's rows together and in order."""
    rows, ids = _read(table, columns, options)
    values, count = rows.values, len(rows["number"])
    if ids is not None:
        name = ids[-1].as_py()
        if name.lower().rstrip(":") in _TOTALS and pc.index(ids, name).as_py() == count - 1:
            problem = f"{name!r} looks like a row of totals. Delete it, or give it another id."
            raise table.error(values["number"][-1], columns["traj"][0], problem)
    ended = np.zeros(count, bool)
    for role in rows.endings:
        flags = values[role][:, 0]
        wrong = (flags != 0) & (flags != 1) & ~np.isnan(flags)
        rows.refuse(wrong, role, "{} is neither 0 nor 1. Write 0 or 1.")
        ended |= flags == 1
    if ids is None:
        values["trajectory"] = np.cumsum(ended, dtype=np.int32) - ended
        rows.ids = list(map(str, range(values["trajectory"][-1] + 1)))
    else:
        rows.ids, values["trajectory"] = _numbered(table, ids)
    values["position"] = np.arange(count)
    if "step" in columns:
        step = values["step"]
        rows.refuse(np.isnan(step), "step", "the step is missing. Add it, or delete this row.")
        rows.refuse(abs(step) >= 2**53, "step", "{} is too large. Count steps from 0.")
        if np.all(step == np.rint(step)):
            values["step"] = step.astype(np.int64)
    within = values["step" if "step" in columns else "position"]
    order = np.lexsort((within, values["trajectory"]))
    if np.any(order != values["position"]):
        for name in values:
            values[name] = values[name][order]
    if "step" not in columns:
        starts = np.flatnonzero(np.diff(values["trajectory"], prepend=-1))
        values["step"] = np.arange(count) - starts[values["trajectory"]]
    else:
        _check_steps_differ(rows)
    return rows


def _read(
    table: Table, columns: dict[str, list[int]], options: Options
) -> tuple[Rows, pa.Array | None]:
    groups = {role: columns[role] for role in _FLOAT_ROLES if role in columns}
    used = sorted(column for group in columns.values() for column in group)
    needed = table.max_rows * (4 * len(used) + 48)
    if needed > psutil.virtual_memory().total:
        raise UsageError(
            f"{table.name} needs over {needed / 2**30:.0f} GiB of memory, more than this machine "
            "has. Keep a sample of whole trajectories, or fewer columns."
        )
    values: dict[str, np.ndarray]
    values = {role: np.empty((table.max_rows, len(c)), np.float32) for role, c in groups.items()}
    values["number"] = np.empty(table.max_rows, np.int64)
    values["step"] = np.empty(table.max_rows, np.float64)
    with_decimals = [column for role in _DECIMAL_ROLES for column in columns.get(role, ())]
    numbers = _cells.Numbers(table, with_decimals, options.decimal)
    ids: list[pa.Array] = []
    count, timed = 0, False
    for block in table.blocks(used):
        block = _cells.without_filler(table, block)
        if not len(block.rows):
            continue
        here = slice(count, count + len(block.rows))
        ids += [_cells.ids(table, block, column) for column in columns.get("traj", ())]
        for c in columns.get("step", ()):
            timed = timed if count else _cells.holds_times(block.columns[c])
            steps = _cells.times(table, block, c) if timed else numbers.read(block, c, np.float64)
            values["step"][here] = steps
        for role, group in groups.items():
            values[role][here] = np.stack([numbers.read(block, c) for c in group]).T
        values["number"][here] = block.rows
        count = here.stop
    numbers.finish()
    if not count:
        raise UsageError(f"{table.name} has column names but no rows. Add one row per step.")
    values = {name: array[:count] for name, array in values.items()}
    rows = Rows(table=table, columns=columns, values=values, ids=[], steps_are_times=timed)
    return rows, pa.concat_arrays(ids) if ids else None


def _numbered(table: Table, ids: pa.Array) -> tuple[list[str], np.ndarray]:
    """Number the ids in sorted order, so that the order of the rows makes no difference."""
    encoded = pc.dictionary_encode(ids)
    seen = encoded.dictionary.to_pylist()
    if table.separator is not None:
        seen = [original_cell(name) for name in seen]
    names = sorted(set(seen))
    if all(map(_PLAIN_NUMBER.fullmatch, names)):
        names.sort(key=Decimal)
    rank = {name: index for index, name in enumerate(names)}
    spellings = ((name, name.removesuffix(".0").lower()) for name in names)
    if pair := next(((a, b) for a, b in spellings if a != b and b in rank), None):
        table.warn(f"{pair[0]!r} and {pair[1]!r} are two trajectories. If not, spell them alike.")
    return names, np.array([rank[name] for name in seen], np.int32)[encoded.indices.to_numpy()]


def _check_steps_differ(rows: Rows) -> None:
    repeated = np.flatnonzero((np.diff(rows["trajectory"]) == 0) & (np.diff(rows["step"]) == 0))
    if len(repeated):
        row = repeated[np.argmin(rows["number"][repeated + 1])]
        step = "this time" if rows.steps_are_times else f"step {rows['step'][row]}"
        raise rows.table.error(
            rows["number"][row + 1],
            rows.columns["step"][0],
            f"trajectory {rows.ids[rows['trajectory'][row]]!r} already has {step} on row "
            f"{rows['number'][row]}. Delete one of the two rows, or correct its step or id.",
        )
