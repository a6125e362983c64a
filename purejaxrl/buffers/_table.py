"""Rows of any pytree in preallocated arrays."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree
from purejaxrl.networks import cpu

_MOST_PACKED_WORDS = 32


class _Column(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_packed(self) -> bool:
        is_flag = self.dtype == bool and not self.shape
        return is_flag or (self.dtype.itemsize == 4 and self.size <= _MOST_PACKED_WORDS)


class Table(struct.PyTreeNode):
    """Small leaves share one array of 32-bit words, so that reading a row costs one cache miss
    and not one per leaf. Every other leaf has an array of its own, in its own dtype."""

    arrays: tuple[jax.Array, ...]
    columns: tuple[_Column, ...] = struct.field(pytree_node=False)
    structure: jax.tree_util.PyTreeDef = struct.field(pytree_node=False)

    @classmethod
    def create(cls, example: PyTree, rows: int) -> "Table":
        """Allocate `rows` rows like `example`, whose leaves have a shape and a dtype."""
        leaves, structure = jax.tree.flatten_with_path(example)
        columns = tuple(
            _Column(jax.tree_util.keystr(path), tuple(leaf.shape), np.dtype(leaf.dtype))
            for path, leaf in leaves
        )
        words = jnp.zeros((rows, sum(c.size for c in columns if c.is_packed)), jnp.uint32)
        own = [jnp.zeros((rows, c.size), c.dtype) for c in columns if not c.is_packed]
        return cls((words, *own), columns, structure)

    def leading_shape(self, rows: PyTree) -> tuple[int, ...]:
        """Return the batch axes of `rows`, after checking that they can be stored exactly."""
        leaves, structure = jax.tree.flatten(rows)
        if structure != self.structure:
            raise UsageError(f"The buffer holds {self.structure}, but was given {structure}.")
        rank = max(0, jnp.ndim(leaves[0]) - len(self.columns[0].shape))
        leading = jnp.shape(leaves[0])[:rank]
        for leaf, column in zip(leaves, self.columns, strict=True):
            if jnp.shape(leaf) != (*leading, *column.shape):
                raise UsageError(
                    f"transitions{column.name} has shape {jnp.shape(leaf)}, but the buffer needs "
                    f"{(*leading, *column.shape)}."
                )
            if jnp.result_type(jnp.result_type(leaf), column.dtype) != column.dtype:
                raise UsageError(
                    f"transitions{column.name} is {jnp.result_type(leaf)}, which would lose "
                    f"information in the buffer's {column.dtype}. Cast it, or widen the example."
                )
        return leading

    def write_block(self, start: jax.Array | int, rows: PyTree) -> "Table":
        """Return the table with `rows`, [*batch, ...], written in order from slot `start`."""
        pairs = zip(self.arrays, self._pack(rows), strict=True)
        write = jax.lax.dynamic_update_slice_in_dim
        return self.replace(arrays=tuple(write(old, new, start, 0) for old, new in pairs))

    def write(self, slots: jax.Array, rows: PyTree) -> "Table":
        """Return the table with `rows`, [*batch, ...], written at as many distinct `slots`."""
        arrays = tuple(
            old.at[slots].set(new, unique_indices=True, mode="promise_in_bounds")
            for old, new in zip(self.arrays, self._pack(rows), strict=True)
        )
        return self.replace(arrays=arrays)

    def read(self, slots: jax.Array) -> PyTree:
        """Return the rows at `slots`, which may have any shape, as [*slots.shape, ...]."""
        slots = cpu.compute_once(slots)
        words, *own = (array.at[slots].get(mode="promise_in_bounds") for array in self.arrays)
        leaves, offset = [], 0
        for column in self.columns:
            if column.is_packed:
                leaf = _from_words(words[..., offset : offset + column.size], column.dtype)
                offset += column.size
            else:
                leaf = own.pop(0)
            leaves.append(leaf.reshape((*slots.shape, *column.shape)))
        return jax.tree.unflatten(self.structure, leaves)

    def _pack(self, rows: PyTree) -> list[jax.Array]:
        count = math.prod(self.leading_shape(rows))
        packed, own = [], []
        for leaf, column in zip(jax.tree.leaves(rows), self.columns, strict=True):
            flat = jnp.asarray(leaf, column.dtype).reshape(count, column.size)
            if column.is_packed:
                packed.append(_to_words(flat))
            else:
                own.append(flat)
        return [jnp.concatenate(packed, axis=1), *own]


def _to_words(values: jax.Array) -> jax.Array:
    if values.dtype == bool:
        return values.astype(jnp.uint32)
    return jax.lax.bitcast_convert_type(values, jnp.uint32)


def _from_words(words: jax.Array, dtype: np.dtype) -> jax.Array:
    return words != 0 if np.issubdtype(dtype, bool) else jax.lax.bitcast_convert_type(words, dtype)
