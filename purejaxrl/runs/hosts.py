"""Keeping the processes of one run in step. With a single process all of this is free."""

import json
from collections.abc import Callable
from typing import TypeVar, cast

import jax
import numpy as np
from jax.experimental import multihost_utils

from purejaxrl.core.errors import UsageError
from purejaxrl.core.random_keys import unwrap_keys
from purejaxrl.core.spec import PyTree

_SMALLEST_MESSAGE = 256
_T = TypeVar("_T")


class RunError(OSError):
    """A failure of the disk or of another process. The message says how to go on."""


def is_first() -> bool:
    """Tell whether this is the process that writes the folder and prints."""
    return jax.process_index() == 0


def gather(value: _T) -> list[_T]:
    """Return every process's `value`, which must fit in JSON. All of them must call this."""
    if jax.process_count() == 1:
        return [value]
    message = json.dumps(value).encode()
    longest = int(_all_gather(np.array([len(message)], np.int32)).max())
    # JAX compiles the exchange anew for each size, so messages are padded to powers of two.
    size = max(_SMALLEST_MESSAGE, 1 << longest.bit_length())
    rows = _all_gather(np.frombuffer(message.ljust(size), np.uint8)[None])
    return [json.loads(row.tobytes()) for row in rows]


def on_first(action: Callable[[], _T]) -> _T:
    """Act in the first process only. All processes get its result, or raise its error."""
    return cast(_T, on_all(action if is_first() else lambda: None)[0])


def on_all(action: Callable[[], object]) -> list[object]:
    """Act in every process. An error in one is raised in all, so that none is left waiting."""
    if jax.process_count() == 1:
        return [action()]
    try:
        value = action()
    except Exception as error:
        gather({"error": str(error), "mistake": isinstance(error, UsageError)})
        raise
    answers: list[dict[str, object]] = gather({"value": value})
    for index, answer in enumerate(answers):
        if "error" in answer:
            kind = UsageError if answer["mistake"] else RunError
            raise kind(f"In process {index}: {answer['error']}")
    return [answer["value"] for answer in answers]


def fetch(tree: PyTree) -> PyTree:
    """Return NumPy copies of arrays that are spread over all devices. Keys become key data."""

    def whole(array: jax.Array) -> np.ndarray:
        array = unwrap_keys(array)
        # A view would stop the next call from reusing the array's memory.
        return np.array(array if array.is_fully_addressable else _all_gather(array))

    return jax.tree.map(whole, tree)


def _all_gather(array: jax.Array | np.ndarray) -> np.ndarray:
    try:
        return multihost_utils.process_allgather(array, tiled=True)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise RunError(
            "Lost contact with another process. Start all of them again with `purejaxrl resume`."
        ) from error
