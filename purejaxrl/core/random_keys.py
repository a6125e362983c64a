"""JAX's typed random keys as plain integers, which files and NumPy can hold."""

import jax
import numpy as np


def is_key(array: jax.Array | jax.ShapeDtypeStruct) -> bool:
    """Tell whether an array, or its shape and dtype, is of typed random keys."""
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def unwrap_keys(array: jax.Array) -> jax.Array:
    """Return the integers of an array of keys, and any other array as it is."""
    return jax.random.key_data(array) if is_key(array) else array


def wrap_keys(array: jax.Array | np.ndarray, like: jax.Array | jax.ShapeDtypeStruct) -> jax.Array:
    """Undo `unwrap_keys` for an array that was `like` this one."""
    return jax.random.wrap_key_data(array, dtype=like.dtype) if is_key(like) else array  # type: ignore[arg-type, return-value]
