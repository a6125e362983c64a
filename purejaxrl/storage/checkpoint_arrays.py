"""A checkpoint's arrays, which pass through the host in pieces that fit any host's memory.

Every array has a leading axis of runs. Of each tree, each device's runs have a file, in which the
pieces follow one another in NumPy's format. They are not compressed, and are summed on the way.
"""

import contextlib
import functools
import math
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from purejaxrl.core.random_keys import unwrap_keys, wrap_keys
from purejaxrl.core.spec import PyTree

PIECE_BYTES = 2**29
_CACHED_BYTES = 2**21  # What has been summed is still in the CPU's cache when it is written.


class Piece(NamedTuple):
    """An array, or with an `axis` a part of it."""

    name: str
    axis: int | None = None
    start: int = 0
    length: int = 0


class _Summing:
    """A file that keeps a checksum of what is written to it."""

    def __init__(self, file: BinaryIO):
        self._file, self.checksum = file, 0

    def write(self, data: bytes | memoryview) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return self._file.write(data)

    def add(self, values: np.ndarray) -> None:
        """Do as `np.save`, which would copy the values on their way."""
        header = np.lib.format.header_data_from_array_1_0(values) | {"fortran_order": False}
        np.lib.format.write_array_header_2_0(self, header)
        for block in [values] if values.flags.c_contiguous else values:
            data = np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
            for at in range(0, len(data), _CACHED_BYTES):
                self.write(data[at : at + _CACHED_BYTES])


def name_of(path: jax.tree_util.KeyPath) -> str:
    """Return the name of the array at this place in a state."""
    return re.sub(r"\W+", "-", jax.tree_util.keystr(path)).strip("-")


def named_arrays(state: PyTree) -> dict[str, jax.Array]:
    """Return the arrays of a state that hold anything, with keys as integers."""
    return {name_of(path): unwrap_keys(x) for path, x in jax.tree.leaves_with_path(state) if x.size}


def divide(arrays: Mapping[str, jax.Array]) -> list[Piece]:
    """Cut large arrays along their longest axis, but never that of runs."""
    pieces = []
    for name, array in arrays.items():
        if array.nbytes <= PIECE_BYTES or array.ndim == 1:
            pieces.append(Piece(name))
            continue
        axis = 1 + int(np.argmax(array.shape[1:]))
        whole = array.shape[axis]
        length = max(1, whole // math.ceil(array.nbytes / PIECE_BYTES))
        pieces += [Piece(name, axis, at, min(length, whole - at)) for at in range(0, whole, length)]
    return pieces


def write(
    checkpoint: Path, tree: str, arrays: Mapping[str, jax.Array], rank: int
) -> dict[str, int]:
    """Write the runs of the process with this `rank`. Return each file's checksum."""
    files: dict[str, _Summing] = {}
    with contextlib.ExitStack() as stack:
        for piece in divide(arrays):
            for shard in arrays[piece.name].addressable_shards:
                first_row = rank * len(arrays[piece.name]) + (shard.index[0].start or 0)
                name = f"{tree}-{first_row:06}.npy"
                if name not in files:
                    files[name] = _Summing(stack.enter_context(open(checkpoint / name, "wb")))
                files[name].add(_on_host(shard.data, piece))
    return {name: file.checksum for name, file in files.items()}


def read(
    checkpoint: Path,
    tree: str,
    pieces: Iterable[Sequence[Any]],
    dtypes: Mapping[str, str],
    rows: Sequence[int],
) -> Iterator[tuple[Piece, np.ndarray]]:
    """Yield each piece with its values for some `rows`, from the files that hold those."""
    paths = {int(x.stem.rpartition("-")[2]): x for x in checkpoint.glob(f"{tree}-*.npy")}
    starts = [max(start for start in paths if start <= row) for row in rows]
    with contextlib.ExitStack() as stack:
        files = {start: stack.enter_context(open(paths[start], "rb")) for start in set(starts)}
        for piece in map(Piece._make, pieces):
            parts = {at: np.lib.format.read_array(x, allow_pickle=False) for at, x in files.items()}
            values = np.stack([parts[at][row - at] for row, at in zip(rows, starts, strict=True)])
            yield piece, values.view(jnp.dtype(dtypes[piece.name]))


def assemble(found: Iterable[tuple[Piece, np.ndarray]], like: PyTree) -> PyTree:
    """Put the pieces on the devices of `like`. Its spare rows repeat their last."""
    shapes = {name_of(path): x for path, x in jax.tree.leaves_with_path(like)}
    first = next(iter(shapes.values()))
    width, sharding = first.shape[0], first.sharding

    def on_devices(values: np.ndarray) -> jax.Array:
        chosen, shape = np.minimum(np.arange(width), len(values) - 1), (width, *values.shape[1:])
        return jax.make_array_from_callback(
            shape, sharding, lambda at: values[chosen[(at or ())[:1]]]
        )

    arrays: dict[str, jax.Array] = {}
    for (name, axis, start, _), values in found:
        part = on_devices(values)
        if axis is not None:
            if name not in arrays:
                shape = jax.eval_shape(unwrap_keys, shapes[name]).shape
                arrays[name] = jnp.zeros(shape, part.dtype, device=sharding)
            part = _paste(arrays[name], part, start, axis)
        arrays[name] = part

    def leaf(path: jax.tree_util.KeyPath, shape: jax.ShapeDtypeStruct) -> jax.Array:
        if shape.size:
            return wrap_keys(arrays.pop(name_of(path)), shape)
        return on_devices(np.zeros(shape.shape, shape.dtype))

    return jax.tree.map_with_path(leaf, like)


def _on_host(shard: jax.Array, piece: Piece) -> np.ndarray:
    if piece.axis is None:
        # Through another handle, as an array keeps the host's copy of it for as long as it lives.
        values = np.asarray(jax.device_put(shard, may_alias=True))
    elif jax.default_backend() == "cpu":  # A view.
        part = (slice(None),) * piece.axis + (slice(piece.start, piece.start + piece.length),)
        values = np.asarray(shard)[part]
    else:
        values = np.asarray(_cut(shard, piece.axis, piece.start, piece.length))
    return values.view(f"u{values.itemsize}") if values.dtype.kind == "V" else values  # bfloat16.


@functools.partial(jax.jit, static_argnums=3, donate_argnums=0)
def _paste(whole: jax.Array, part: jax.Array, start: int, axis: int) -> jax.Array:
    return jax.lax.dynamic_update_slice_in_dim(whole, part, start, axis)


@functools.partial(jax.jit, static_argnums=(1, 3))
def _cut(array: jax.Array, axis: int, start: int, length: int) -> jax.Array:
    return jax.lax.dynamic_slice_in_dim(array, start, length, axis)
