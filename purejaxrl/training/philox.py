"""Philox keys: on a CPU, each use of JAX's default Threefry is a loop of its own.

Philox multiplies with `lax.mulhi`, which XLA's partitioner cannot read in jax 0.10 and 0.11, so
a program over several devices fails to compile. There it is lowered as a wide product instead,
which gives the same bits.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax._src.interpreters import mlir
from jax._src.lax.lax import mulhi_p

_native_lowering = mlir._lowerings[mulhi_p].rule


def cheap_key(key: jax.Array) -> jax.Array:
    """Derive a Philox key from any other."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl="philox4x32")


def _high_word(x: jax.Array, y: jax.Array) -> jax.Array:
    with jax.enable_x64():
        return ((jnp.uint64(x) * jnp.uint64(y)) >> 32).astype(jnp.uint32)


def _lowering(context: Any, *operands: Any) -> Any:
    one_device = getattr(context.module_context.axis_context, "num_devices", None) == 1
    if one_device or context.avals_out[0].dtype != jnp.uint32:
        return _native_lowering(context, *operands)
    return mlir.lower_fun(_high_word, multiple_results=False)(context, *operands)


mlir.register_lowering(mulhi_p, _lowering)
