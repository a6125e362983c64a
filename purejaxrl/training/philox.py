"""Philox keys: on a CPU, each use of JAX's default Threefry is a loop of its own.

Philox multiplies with `lax.mulhi`, which XLA's partitioner cannot read in jax 0.10 and 0.11, so
a program over several devices fails to compile. There it is lowered as a wide product instead,
which gives the same bits.
"""

from typing import Any

import jax
import jax.numpy as jnp


def cheap_key(key: jax.Array) -> jax.Array:
    """Derive a Philox key from any other, or a Threefry key where Philox could not be sharded."""
    impl = "philox4x32" if _MENDED else "threefry2x32"
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=impl)


def fold_in(key: jax.Array, data: int | jax.Array) -> jax.Array:
    """`jax.random.fold_in` as one kernel.

    Without the barriers, XLA hoists each round's key out of a loop as a kernel of its own, and
    repeats the whole hash for every round of the next.
    """
    apart = jax.lax.optimization_barrier
    return apart(jax.random.fold_in(*apart((key, data))))


def _high_word(x: jax.Array, y: jax.Array) -> jax.Array:
    with jax.enable_x64():
        return ((jnp.uint64(x) * jnp.uint64(y)) >> 32).astype(jnp.uint32)


def _mend_lowering() -> bool:
    """JAX has no public way to do this, so a version that has moved these names is left alone."""
    try:
        from jax._src.interpreters import mlir
        from jax._src.lax.lax import mulhi_p

        native = mlir._lowerings[mulhi_p].rule
    except (ImportError, AttributeError, KeyError):
        return False

    def lowering(context: Any, *operands: Any) -> Any:
        one_device = getattr(context.module_context.axis_context, "num_devices", None) == 1
        if one_device or context.avals_out[0].dtype != jnp.uint32:
            return native(context, *operands)
        return mlir.lower_fun(_high_word, multiple_results=False)(context, *operands)

    mlir.register_lowering(mulhi_p, lowering)
    return True


_MENDED = _mend_lowering()
