"""Checkpoints: the arrays, and a manifest that holds the rest with a checksum of each file.

A checkpoint is written under another name, synced and then renamed, so it is whole or absent.
"""

import json
import os
import shutil
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import jax

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import check_format, parse_nested, sync
from purejaxrl.core.spec import PyTree
from purejaxrl.storage import checkpoint_arrays
from purejaxrl.storage.checkpoint_arrays import Piece
from purejaxrl.storage.folder import CHECKPOINTS
from purejaxrl.storage.migrations import checkpoint as older
from purejaxrl.storage.position import JOURNAL, Cohort, Position, read_journal

FORMAT = 3
PARTIAL = Path(CHECKPOINTS, "partial")
_KEPT = 2
_MANIFEST = "manifest.json"
_IN_THE_JOURNAL = ("cohorts", "outcomes")
_BYTES_AT_ONCE = 2**22


class _Tree(TypedDict):
    arrays: dict[str, tuple[list[int], str]]  # The shape and dtype of each.
    pieces: list[Piece]


class _Manifest(TypedDict):
    format: int
    checksum: int  # Of the entries below.
    position: dict[str, Any]
    trees: dict[str, _Tree]  # The cohort's "state", and the learners of its "best" evaluations.
    files: dict[str, int]  # The checksum of each.


def discard(folder: Path) -> None:
    """Delete what there is of a checkpoint that was not committed."""
    shutil.rmtree(folder / PARTIAL, ignore_errors=True)


def begin(folder: Path) -> None:
    """Make room for a checkpoint. Its files go to `folder / PARTIAL`."""
    discard(folder)
    (folder / PARTIAL).mkdir(parents=True)


def commit(
    folder: Path,
    position: Position,
    trees: Mapping[str, Mapping[str, jax.Array]],
    files: Mapping[str, int],
    processes: int,
) -> None:
    """Finish the checkpoint whose `files` are written, and drop all but the last two.

    Each of so many `processes` has written `trees` of these shapes.
    """
    partial = folder / PARTIAL
    content = {
        "position": {name: x for name, x in vars(position).items() if name not in _IN_THE_JOURNAL},
        "trees": {
            name: _Tree(arrays=_outline(arrays, processes), pieces=checkpoint_arrays.divide(arrays))
            for name, arrays in trees.items()
        },
        "files": files,
    }
    manifest = {"format": FORMAT, "checksum": _checksum(content), **content}
    (partial / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    for path in (*partial.iterdir(), partial):
        sync(path)
    earlier = _numbered(folder)
    os.rename(partial, partial.with_name(f"{int(earlier[-1].name) + 1 if earlier else 0:06}"))
    sync(partial.parent)
    for path in earlier[: 1 - _KEPT]:
        # Renamed first, so that one that is half deleted is not taken for a damaged one.
        shutil.rmtree(path.rename(partial))


def newest(folder: Path) -> Path:
    """Return the last checkpoint, of a run that this process holds."""
    return _numbered(folder)[-1]


def newest_intact(folder: Path) -> str | None:
    """Name the newest checkpoint that is whole. Damaged ones are reported and set aside."""
    for path in reversed(_numbered(folder)):
        damage = _damage(path)
        if damage is None:
            return path.name
        aside = path.with_name(f"damaged-{path.name}")
        shutil.rmtree(aside, ignore_errors=True)
        path.rename(aside)
        earlier = _numbered(folder)
        then = "Going back to the one before." if earlier else "Starting again from the beginning."
        warnings.warn(f"The checkpoint {path} is damaged: {damage}. {then}", stacklevel=2)
    return None


def hold(path: Path) -> str:
    """Keep a checkpoint for as long as the job runs, and return the name that it has there."""
    held = path.with_name(f"held-{path.name}")
    shutil.rmtree(held, ignore_errors=True)
    try:
        shutil.copytree(path, held, copy_function=os.link)
    except OSError:  # The file system has no hard links.
        shutil.rmtree(held, ignore_errors=True)
        shutil.copytree(path, held)
    for each in (*held.rglob("*"), held):
        sync(each)
    return held.name


def require_intact(path: Path) -> None:
    """Refuse a checkpoint that is damaged, where no other can stand in for it."""
    if damage := _damage(path):
        raise UsageError(
            f"The checkpoint {path} is damaged: {damage}. Put it back, or delete {path.parent} to "
            "train again from the beginning."
        )


def read_position(path: Path) -> Position:
    """Return the position of an intact checkpoint."""
    manifest = _manifest(path)
    stored = manifest["position"]
    if manifest["format"] < 3:
        stored = older.position_from_2(stored)
    # Until a job has a journal, its manifest holds these itself.
    plan, ends = stored.pop("cohorts", []), stored.pop("outcomes", [])
    if length := stored.get("journal_bytes"):
        for entry in read_journal(path.parent.parent, length):
            plan = plan if entry["cohorts"] is None else entry["cohorts"]
            ends += entry["outcomes"]
    ended = {end["run"] for end in ends}
    cohorts = [Cohort(runs, width) for runs, width in plan if runs[0] not in ended]
    return Position(**stored, cohorts=cohorts, outcomes=ends)


def restore(path: Path, like: PyTree, rows: Sequence[int], tree: str = "state") -> PyTree:
    """Read some stored `rows` onto the devices of `like`, which holds the shapes of a state."""
    manifest = _manifest(path)
    found: Iterable[Any]
    if manifest["format"] < 3:
        arrays = older.read_orbax(path, manifest)
        arrays = older.arrays_from_1(arrays, like) if manifest["format"] < 2 else arrays
        arrays = older.arrays_from_2(arrays, like)
        stored, found = _outline(arrays), ((Piece(k), x[list(rows)]) for k, x in arrays.items())
    else:
        stored, pieces = manifest["trees"][tree]["arrays"], manifest["trees"][tree]["pieces"]
        dtypes = {name: dtype for name, (_, dtype) in stored.items()}
        found = checkpoint_arrays.read(path, tree, pieces, dtypes, rows)
    wanted = _outline(jax.eval_shape(checkpoint_arrays.named_arrays, like))
    there, here = ({k: (x[0][1:], x[1]) for k, x in side.items()} for side in (stored, wanted))
    if misfits := sorted(name for name in there | here if there.get(name) != here.get(name)):
        raise UsageError(
            f"The arrays in {path}, such as {misfits[0]}, do not fit this experiment. Resume with "
            "the environment, the network and the version of purejaxrl that began the run."
        )
    return checkpoint_arrays.assemble(found, like)


def _outline(arrays: Mapping[str, Any], times: int = 1) -> dict[str, tuple[list[int], str]]:
    return {name: ([times * x.shape[0], *x.shape[1:]], str(x.dtype)) for name, x in arrays.items()}


def _numbered(folder: Path) -> list[Path]:
    paths = [path for path in (folder / CHECKPOINTS).glob("*") if path.name.isdecimal()]
    return sorted(paths, key=lambda path: int(path.name))


def _manifest(path: Path) -> _Manifest:
    manifest = parse_nested(json.loads, (path / _MANIFEST).read_text(encoding="utf-8"))
    check_format(path, manifest["format"], FORMAT)
    return manifest


def _damage(path: Path) -> str | None:
    try:
        manifest = _manifest(path)
        content = {part: x for part, x in manifest.items() if part not in ("format", "checksum")}
        if _checksum(content) != manifest["checksum"]:
            return f"{_MANIFEST} has changed"
    except UsageError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return f"{_MANIFEST} cannot be read"
    for name, expected in manifest["files"].items():
        if not (path / name).is_file():
            return f"{name} is missing"
        if _file_checksum(path / name) != expected:
            return f"{name} has changed"
    folder, position = path.parent.parent, manifest["position"]
    file, length = folder / JOURNAL, position.get("journal_bytes")
    if not length or (
        file.is_file() and _file_checksum(file, length) == position["journal_checksum"]
    ):
        return None
    if len(_numbered(folder)) > 1 and file.is_file():
        return f"{JOURNAL} has changed"  # The checkpoint before needs less of it.
    raise UsageError(
        f"{file} is missing or has changed, and the checkpoints need it. Put it back, or "
        f"delete {path.parent} to train again from the beginning."
    )


def _checksum(content: object) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _file_checksum(path: Path, length: int | None = None) -> int:
    total, left = 0, path.stat().st_size if length is None else length
    with open(path, "rb") as file:
        while block := file.read(min(left, _BYTES_AT_ONCE)):
            total, left = zlib.crc32(block, total), left - len(block)
    return total
