"""Philox 4x32-10 keys (Salmon 2011). On a CPU, every draw from JAX's default, Threefry, compiles
to a loop of several kernels; Philox is one kernel.

These give the bits of JAX's own `philox4x32`. That one multiplies with `lax.mulhi`, which XLA's
partitioner cannot read in jax 0.10 and 0.11, so it fails in any program over several devices.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.random import define_prng_impl
from jax.interpreters import batching, mlir

from purejaxrl.networks.cpu import compute_once

_NAME = "philox4x32"
_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)
_ZERO = np.uint32(0)


def cheap_key(key: jax.Array) -> jax.Array:
    """Derive a Philox key from a key of any kind."""
    return jax.random.wrap_key_data(jax.random.bits(key, (2,), jnp.uint32), impl=_IMPL)  # type: ignore[arg-type]


def fold_in(key: jax.Array, data: int | jax.Array) -> jax.Array:
    """`jax.random.fold_in` as one kernel.

    Without the barriers, XLA hoists each round's key out of a loop as a kernel of its own, and
    repeats the whole hash for every round of the next.
    """
    return jax.lax.optimization_barrier(
        jax.random.fold_in(*jax.lax.optimization_barrier((key, data)))
    )


def _rounds(*words: jax.Array) -> list[jax.Array]:
    """Hash a key of two words and a counter of four into four words."""

    def multiply(x: jax.Array, constant: int) -> tuple[jax.Array, jax.Array]:
        with jax.enable_x64():
            high = ((jnp.uint64(x) * np.uint64(constant)) >> 32).astype(jnp.uint32)
        return high, x * np.uint32(constant)

    @jax.jit  # Traced and lowered once, not for every round.
    def one_round(key: list[jax.Array], counter: list[jax.Array]) -> tuple[list, list]:
        (high0, low0), (high1, low1) = map(multiply, counter[::2], _MULTIPLIERS)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        return [key[0] + _KEY_STEPS[0], key[1] + _KEY_STEPS[1]], counter

    key, counter = list(words[:2]), list(words[2:])
    for _ in range(_ROUNDS):
        key, counter = one_round(key, counter)
    return counter


def _hash_shapes(*words: jax.core.ShapedArray) -> list[jax.core.ShapedArray]:
    shape = np.broadcast_shapes(*(word.shape for word in words))
    return [jax.core.ShapedArray(shape, np.dtype(np.uint32))] * 4


# A primitive, because JAX would narrow the 64-bit products whenever it traced them again.
_hash_p = Primitive("purejaxrl_philox")
_hash_p.multiple_results = True
_hash_p.def_impl(jax.jit(_rounds))
_hash_p.def_abstract_eval(_hash_shapes)
batching.defbroadcasting(_hash_p)
mlir.register_lowering(_hash_p, mlir.lower_fun(_rounds), inline=False)


def _counters(shape: tuple[int, ...]) -> tuple[jax.Array, jax.Array]:
    """Return zeros, and the position of each element in `shape`."""
    return jnp.zeros(shape, jnp.uint32), jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _seed(seed: jax.Array) -> jax.Array:
    return jax.random.key_data(jax.random.key(seed, impl=_NAME))


def _split(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    zeros, position = _counters(shape)
    words = _hash_p.bind(key[0], key[1], zeros, zeros, zeros, position)
    return _hashed_once(jnp.stack(words[:2], axis=-1))


def _fold_in(key: jax.Array, data: jax.Array) -> jax.Array:
    return jnp.stack(_hash_p.bind(key[0], key[1], _ZERO, _ZERO, _ZERO, jnp.uint32(data))[:2])


def _random_bits(key: jax.Array, width: int, shape: tuple[int, ...]) -> jax.Array:
    zeros, position = _counters(shape)
    a, b, c, d = _hash_p.bind(key[0], key[1], zeros, position, zeros, zeros)
    if width == 64:
        return (a.astype(jnp.uint64) << 32) | b.astype(jnp.uint64)
    return _hashed_once((a ^ b ^ c ^ d).astype(f"uint{width}"))


def _hashed_once(bits: jax.Array) -> jax.Array:
    """A CPU would compile the hash again into each kernel that reads a part of the bits."""
    return compute_once(bits) if jax.default_backend() == "cpu" else bits


# Under JAX's own name, so that a key stored by its name comes back with the same bits. It is then
# of JAX's type; `wrap_key_data(data, dtype=like.dtype)` gives this one.
_IMPL = define_prng_impl(
    key_shape=(2,),
    seed=_seed,
    split=_split,
    random_bits=_random_bits,
    fold_in=_fold_in,  # type: ignore[arg-type]
    name=_NAME,
    tag="phx4",
)
