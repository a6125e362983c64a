"""What the readers and writers of files share. This module imports nothing heavy."""

import os
import uuid
from pathlib import Path
from typing import Any

from purejaxrl.core.errors import UsageError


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


def write_whole(path: Path, content: bytes) -> None:
    """Write a file where the user asked for it, whole or not at all."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
