"""`write`: a dataset as CSV, TSV, Parquet or `.npz`."""

import csv
import io
import os
import uuid
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from purejaxrl.core.errors import UsageError
from purejaxrl.core.text import safe_cell
from purejaxrl.data._assembly import CONTINUOUS
from purejaxrl.data._dataset import Dataset, written_steps
from purejaxrl.data._table import FORMAT, FORMAT_KEY

_SUFFIXES = (".csv", ".tsv", ".parquet", ".npz")
_ROW_GROUP = 131_072


def check_destination(path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
    """Refuse a path that `write` would refuse. Call it before the work of making a dataset."""
    path = Path(path).expanduser()
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"Cannot tell the format of {path}. End it in {', '.join(_SUFFIXES)}.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Choose another name.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} already exists. Choose another name, or ask to overwrite it.")
    return path


def write(dataset: Dataset, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write `dataset` in the format that the suffix names: .csv, .tsv, .parquet or .npz.

    `read` gives back the same values, bit for bit. The file appears whole or not at all.
    """
    path = check_destination(path, overwrite=overwrite)
    suffix = path.suffix.lower()
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                if suffix == ".npz":
                    _write_npz(dataset, file)
                elif suffix == ".parquet":
                    table = _table(dataset, dataset.trajectory_ids.tolist())
                    table = table.replace_schema_metadata({FORMAT_KEY: str(FORMAT)})
                    pyarrow.parquet.write_table(table, file, row_group_size=_ROW_GROUP)
                else:
                    _write_text(dataset, file, "\t" if suffix == ".tsv" else ",")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def _table(dataset: Dataset, ids: list[str]) -> pa.Table:
    def by_feature(prefix: str, values: np.ndarray) -> dict[str, np.ndarray]:
        return {prefix + name: values[:, i] for i, name in enumerate(dataset.feature_names)}

    columns: dict[str, Any] = {
        "traj": pa.array(ids, pa.string()).take(dataset.trajectory),
        "step": written_steps(dataset),
        **by_feature("o:", dataset.observation),
    }
    if dataset.action.ndim == 1:
        columns["a:action"] = dataset.action
    else:
        columns |= {f"{CONTINUOUS}_{i}": values for i, values in enumerate(dataset.action.T)}
    columns["r:reward"] = dataset.reward
    columns["terminated"] = dataset.terminated.astype(np.int8)
    columns["truncated"] = dataset.truncated.astype(np.int8)
    if dataset.next_observation is not None:
        columns |= by_feature("next:", dataset.next_observation)
    return pa.table({name: pa.array(values, from_pandas=True) for name, values in columns.items()})


def _write_text(dataset: Dataset, file: IO[bytes], separator: str) -> None:
    ids = [safe_cell(name) for name in dataset.trajectory_ids]
    table, header = _table(dataset, ids), io.StringIO()
    # Arrow would put quotes around every name and id, whether or not they are needed.
    plain_header = not any(mark in "".join(table.column_names) for mark in ",;")
    quoting: Any = csv.QUOTE_MINIMAL if plain_header else csv.QUOTE_ALL
    writer = csv.writer(header, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerow(table.column_names)
    file.write(header.getvalue().encode())
    style = "none" if all(name.isalnum() for name in ids) else "needed"
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=separator, quoting_style=style
    )
    pyarrow.csv.write_csv(table, file, options)


def _write_npz(dataset: Dataset, file: IO[bytes]) -> None:
    names = ("observation", "action", "reward", "terminated", "truncated", "next_observation")
    arrays: dict[str, Any] = {
        FORMAT_KEY: np.array(FORMAT),
        "feature_names": np.array(dataset.feature_names, str),
        "traj": dataset.trajectory_ids.astype(str)[dataset.trajectory],
        "step": written_steps(dataset),
        **{name: getattr(dataset, name) for name in names if getattr(dataset, name) is not None},
    }
    np.savez_compressed(file, **arrays)
