"""What the readers and writers of files share. This module imports nothing heavy."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from purejaxrl.core.errors import UsageError


def checked_destination(
    out: str | os.PathLike[str], overwrite: bool, suffixes: Sequence[str] = ()
) -> Path:
    """Refuse a file that could not be written, before the work of making it."""
    path = Path(out).expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise UsageError(f"Cannot tell the format of {path}. End it in {' or '.join(suffixes)}.")
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Choose another name.")
    if path.exists() and not overwrite:
        raise UsageError(
            f"{path} already exists. Choose another name, or pass --overwrite "
            "(in Python, overwrite=True)."
        )
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise UsageError(
            f"Cannot write {path}: {folder} is not a folder that can be written to. "
            "Choose another place."
        )
    return path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that then becomes `path`."""
    partial = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        partial.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_whole(path: Path, content: bytes) -> None:
    """Write a file where the user asked for it, whole or not at all."""
    with replacing(path) as partial, open(partial, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def check_format(path: Path, version: int, newest: int) -> None:
    """Refuse a file that a later version wrote."""
    if version > newest:
        raise UsageError(
            f"{path} has format {version}, and this version reads up to {newest}. "
            "Upgrade purejaxrl."
        )


def is_placeholder(value: Any) -> bool:
    """Tell whether a stored value is only the `<name>` of an object that text cannot hold."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")
