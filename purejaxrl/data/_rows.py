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
from purejaxrl.data._layout import Layout
from purejaxrl.data._options import Options
from purejaxrl.data._table import Table

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")

_TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "mean", "average"}


@dataclasses.dataclass(kw_only=True)
class Rows:
    """A table's values, NaN where missing. `number` is what a message calls each row."""

    table: Table
    layout: Layout
    values: dict[str, np.ndarray]
    ids: list[str]
    steps_are_times: bool

    def __getitem__(self, name: str) -> np.ndarray:
        return self.values[name]

    def refuse(self, wrong: np.ndarray, name: str, columns: list[int], problem: str) -> None:
        """If any value of `name` is `wrong`, name the earliest. `{}` in `problem` is the value."""
        if not wrong.any():
            return
        wrong = wrong.reshape(len(wrong), -1)
        rows = np.flatnonzero(wrong.any(1))
        row = rows[np.argmin(self["number"][rows])]
        column = int(np.argmax(wrong[row]))
        value = str(np.ravel(self[name][row])[column]).removesuffix(".0")
        more = f" ({len(rows):,} rows are like this.)" if len(rows) > 1 else ""
        problem = problem.replace("{}", value) + more
        raise self.table.error(self["number"][row], columns[column], problem)


def sorted_rows(table: Table, layout: Layout, options: Options) -> Rows:
    """Read every row, and put each trajectory's rows together and in order."""
    rows, ids = _read(table, layout, options)
    values, count = rows.values, len(rows["number"])
    if ids is not None and layout.traj is not None:
        name = ids[-1].as_py()
        if name.lower().rstrip(":") in _TOTALS and pc.index(ids, name).as_py() == count - 1:
            problem = f"{name!r} looks like a row of totals. Delete it, or give it another id."
            raise table.error(values["number"][-1], layout.traj, problem)
    ended = np.zeros(count, bool)
    for name, column in (("terminated", layout.terminated), ("truncated", layout.truncated)):
        if column is not None:
            flags = values[name][:, 0]
            wrong = (flags != 0) & (flags != 1) & ~np.isnan(flags)
            rows.refuse(wrong, name, [column], "{} is neither 0 nor 1. Write 0 or 1.")
            ended |= flags == 1
    if ids is None:
        values["trajectory"] = np.cumsum(ended, dtype=np.int32) - ended
        rows.ids = list(map(str, range(values["trajectory"][-1] + 1)))
    else:
        rows.ids, values["trajectory"] = _numbered(table, ids)
    values["position"] = np.arange(count)
    if layout.step is not None:
        step, columns = values["step"], [layout.step]
        rows.refuse(
            np.isnan(step), "step", columns, "the step is missing. Add it, or delete this row."
        )
        rows.refuse(abs(step) >= 2**53, "step", columns, "{} is too large. Count steps from 0.")
        if np.all(step == np.rint(step)):
            values["step"] = step.astype(np.int64)
    within = values["position" if layout.step is None else "step"]
    order = np.lexsort((within, values["trajectory"]))
    if np.any(order != values["position"]):
        for name in values:
            values[name] = values[name][order]
    if layout.step is None:
        starts = np.flatnonzero(np.diff(values["trajectory"], prepend=-1))
        values["step"] = np.arange(count) - starts[values["trajectory"]]
    else:
        _check_steps_differ(rows, layout.step)
    return rows


def _read(table: Table, layout: Layout, options: Options) -> tuple[Rows, pa.Array | None]:
    groups = {
        "observation": layout.features,
        "next_observation": layout.following,
        "action": layout.actions,
        "reward": [] if layout.reward is None else [layout.reward],
        "terminated": [] if layout.terminated is None else [layout.terminated],
        "truncated": [] if layout.truncated is None else [layout.truncated],
    }
    groups = {name: columns for name, columns in groups.items() if columns}
    needed = table.max_rows * (4 * len(layout.used) + 48)
    if needed > psutil.virtual_memory().total:
        raise UsageError(
            f"{table.name} needs over {needed / 2**30:.0f} GiB of memory, more than this machine "
            "has. Keep a sample of whole trajectories, or fewer columns."
        )
    values: dict[str, np.ndarray] = {
        name: np.empty((table.max_rows, len(c)), np.float32) for name, c in groups.items()
    }
    values["number"] = np.empty(table.max_rows, np.int64)
    values["step"] = np.empty(table.max_rows, np.float64)
    numbers = _cells.Numbers(table, layout.numeric, options.decimal)
    ids, count, timed = [], 0, False
    for block in table.blocks(layout.used):
        block = _cells.without_filler(table, block)
        if not len(block.rows):
            continue
        here = slice(count, count + len(block.rows))
        if layout.traj is not None:
            ids.append(_cells.ids(table, block, layout.traj))
        if layout.step is not None:
            timed = timed if count else _cells.holds_times(block.columns[layout.step])
            values["step"][here] = (
                _cells.times(table, block, layout.step)
                if timed
                else numbers.read(block, layout.step, np.float64)
            )
        for name, columns in groups.items():
            values[name][here] = np.stack([numbers.read(block, c) for c in columns]).T
        values["number"][here] = block.rows
        count = here.stop
    numbers.finish()
    if not count:
        raise UsageError(f"{table.name} has column names but no rows. Add one row per step.")
    values = {name: array[:count] for name, array in values.items()}
    rows = Rows(table=table, layout=layout, values=values, ids=[], steps_are_times=timed)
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
    if twins := next((pair for pair in spellings if pair[0] != pair[1] and pair[1] in rank), None):
        table.warn(f"{twins[0]!r} and {twins[1]!r} are two trajectories. If not, spell them alike.")
    return names, np.array([rank[name] for name in seen], np.int32)[encoded.indices.to_numpy()]


def _check_steps_differ(rows: Rows, column: int) -> None:
    repeated = np.flatnonzero((np.diff(rows["trajectory"]) == 0) & (np.diff(rows["step"]) == 0))
    if len(repeated):
        row = repeated[np.argmin(rows["number"][repeated + 1])]
        step = "this time" if rows.steps_are_times else f"step {rows['step'][row]}"
        raise rows.table.error(
            rows["number"][row + 1],
            column,
            f"trajectory {rows.ids[rows['trajectory'][row]]!r} already has {step} on row "
            f"{rows['number'][row]}. Delete one of the two rows, or correct its step or id.",
        )
