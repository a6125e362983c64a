"""The run folder on disk: claiming it, and writing files that survive a crash."""

import contextlib
import errno
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import filelock

from purejaxrl.core.errors import UsageError
from purejaxrl.runs.hosts import RunError

CONFIG, METRICS, SUMMARY = "config.toml", "metrics.csv", "summary.json"
CHECKPOINTS, POLICIES, TENSORBOARD = "checkpoints", "policies", "tensorboard"
_OURS = (CONFIG, METRICS, SUMMARY, CHECKPOINTS, POLICIES, TENSORBOARD, "curve.png", "demos.npz")
_LOCK = ".lock"


def check_unused(folder: Path) -> None:
    """Refuse a folder in which a new run would overwrite something."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is not a folder. Choose another place for the run.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write in {nearest}. Choose another place for the run.")
    taken = [name for name in _OURS if os.path.lexists(folder / name)]
    if SUMMARY in taken:
        raise UsageError(f"{folder} already holds a finished run. Choose another folder.")
    if CONFIG in taken and len(taken) > 1:
        raise UsageError(
            f"{folder} already holds a run. Choose another folder, or continue it with "
            f"`purejaxrl resume {shlex.quote(str(folder))}`."
        )
    if taken:
        raise UsageError(f"A run would overwrite {folder / taken[0]}. Choose another folder.")


def is_finished(folder: Path) -> bool:
    """Tell whether nothing is left to do, not even tidying."""
    return (folder / SUMMARY).exists() and not (folder / CHECKPOINTS).exists()


def policy_path(folder: Path, run: int) -> Path:
    """Return where a run's final policy is kept."""
    return folder / POLICIES / f"run-{run}.npz"


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes out. The system lets go of the lock when its holder dies."""
    lock = filelock.FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise UsageError(
            f"Another process is writing {folder}. Wait for it to end, or stop it first."
        ) from None
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        lock.release()
        if (folder / SUMMARY).exists():  # Nothing is written after it, so nothing can race.
            (folder / _LOCK).unlink(missing_ok=True)


@contextlib.contextmanager
def writing(folder: Path, *also: type[Exception]) -> Iterator[None]:
    """Explain a failure to write. `also` are other errors by which a library reports one."""
    failures: tuple[type[Exception], ...] = (OSError, *also)
    try:
        yield
    except RunError:
        raise
    except UsageError as error:  # A policy's or a dataset's own account of a failed write.
        if not isinstance(error.__context__, OSError):
            raise
        raise _write_failure(folder, error.__context__) from error
    except failures as error:
        raise _write_failure(folder, error) from error


def write_atomically(path: Path, text: str) -> None:
    """Write a file that is whole or absent, even after a power cut."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="\n")
        sync(partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync(path.parent)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_failure(folder: Path, error: BaseException) -> RunError:
    known = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
    named = [reason for reason in known if reason in str(error)]
    reason = named[0] if named else getattr(error, "strerror", None) or str(error)[:300]
    command = f"`purejaxrl resume {shlex.quote(str(folder))}`" if (folder / CONFIG).exists() else ""
    fix = f"Earlier checkpoints are whole: make room, then run {command}." if command else ""
    return RunError(f"Cannot write in {folder}: {reason}. {fix}".strip())
