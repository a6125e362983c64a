"""Keeping the processes of one job in step. With a single process all of this is free.

They are a machine's workers, or those of `jax.distributed`. Each holds only its own runs' arrays.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import jax
import numpy as np
import psutil
from jax.experimental import multihost_utils

from purejaxrl.core.errors import LostContact, RunError, UsageError
from purejaxrl.core.random_keys import unwrap_keys
from purejaxrl.core.spec import PyTree
from purejaxrl.storage.folder import CONFIG, locked, resume_command

_SMALLEST_MESSAGE = 256
_T = TypeVar("_T")


class Link(NamedTuple):
    """A process's place among the others. `exchange` trades its message for those of all."""

    rank: int
    size: int
    exchange: Callable[[bytes], list[bytes]]


_workers: Link | None = None


def join(workers: Link) -> None:
    """Make this process one of a machine's workers."""
    global _workers
    _workers = workers


def is_worker() -> bool:
    """Tell whether this process has joined a machine's workers."""
    return _workers is not None


def family() -> list[psutil.Process]:
    """Return the other processes on a worker's account: the command, and the other workers."""
    if not is_worker():
        return []
    return [psutil.Process(pid) for pid in {os.getppid(), *gather(os.getpid())} - {os.getpid()}]


def link() -> Link:
    """Return this process's place."""
    return _workers or Link(jax.process_index(), jax.process_count(), _exchange_through_jax)


def is_first() -> bool:
    """Tell whether this is the process that writes the logs and prints."""
    return link().rank == 0


def is_alone() -> bool:
    """Tell whether this process has the job to itself."""
    return link().size == 1


def device_count() -> int:
    """Count the devices of all processes."""
    return link().size * jax.local_device_count()


def own_rows(width: int) -> range:
    """Return the rows of a cohort that this process holds."""
    rank, size, _ = link()
    return range(rank * width // size, (rank + 1) * width // size)


def gather(value: _T) -> list[_T]:
    """Return every process's `value`, which must fit in JSON. All of them must call this."""
    if is_alone():
        return [value]
    return [json.loads(message) for message in link().exchange(json.dumps(value).encode())]


def on_first(action: Callable[[], _T]) -> _T:
    """Act in the first process only. All processes get its result, or raise its error."""
    return cast(_T, on_all(action if is_first() else lambda: None)[0])


def on_all(action: Callable[[], _T]) -> list[_T]:
    """Act in every process. An error in one is raised in all, so that none is left waiting."""
    if is_alone():
        return [action()]
    try:
        value = action()
    except Exception as error:
        gather({"error": str(error), "mistake": isinstance(error, UsageError)})
        raise
    answers: list[dict[str, Any]] = gather({"value": value})
    for index, answer in enumerate(answers):
        if "error" in answer:
            kind = UsageError if answer["mistake"] else RunError
            raise kind(f"In process {index}: {answer['error']}")
    return [answer["value"] for answer in answers]


def write(folder: Path | None, action: Callable[[Path], _T]) -> _T | None:
    """Call `action(folder)` in the first process, if there is a folder. All processes call this."""
    return None if folder is None else on_first(writing(folder)(lambda: action(folder)))


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        yield
    except (OSError, UsageError) as error:
        # `core.files` raises a `UsageError` while it handles the `OSError`.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(error, RunError) or not isinstance(cause, OSError):
            raise
        message = f"Cannot write in {folder}: {cause.strerror or cause}."
        if (folder / CONFIG).exists():
            message += (
                f" Earlier checkpoints are whole: make room, then run {resume_command(folder)}."
            )
        raise RunError(message) from error


@contextlib.contextmanager
def holding(folder: Path | None) -> Iterator[None]:
    """Let the first process lock the folder, if there is one."""
    with contextlib.ExitStack() as stack:
        if folder is not None:
            on_first(lambda: stack.enter_context(locked(folder)))
        yield


def copied(tree: PyTree) -> PyTree:
    """Return NumPy copies of this process's rows. Keys become key data."""
    # A view would stop the next call from reusing the array's memory.
    return jax.tree.map(lambda array: np.array(unwrap_keys(array)), tree)


def fetch(tree: PyTree) -> PyTree:
    """Like `copied`, with the rows of all processes. All of them must call this."""
    arrays, structure = jax.tree.flatten(copied(tree))
    if arrays and not is_alone():
        messages = link().exchange(b"".join(array.tobytes() for array in arrays))
        starts = np.cumsum([0, *(array.nbytes for array in arrays)])
        arrays = [
            np.concatenate([np.ndarray(x.shape, x.dtype, message, start) for message in messages])
            for x, start in zip(arrays, starts, strict=False)
        ]
    return jax.tree.unflatten(structure, arrays)


def _exchange_through_jax(message: bytes) -> list[bytes]:
    try:
        lengths = multihost_utils.process_allgather(np.array([len(message)]), tiled=True)
        # JAX compiles the exchange anew for each size, so messages are padded to powers of two.
        size = max(_SMALLEST_MESSAGE, 1 << int(lengths.max()).bit_length())
        padded = np.frombuffer(message.ljust(size), np.uint8)[None]
        rows = multihost_utils.process_allgather(padded, tiled=True)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise LostContact from error
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
