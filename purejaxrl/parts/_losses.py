"""Pieces of losses, on arrays."""

import chex
import jax
import jax.numpy as jnp
import optax


def select(values: jax.Array, action: jax.Array) -> jax.Array:
    """Pick each row's action from the axis after the batch axes; faster than a gather."""
    axis = action.ndim
    chex.assert_equal_shape_prefix([values, action], axis)
    index = jnp.expand_dims(action, tuple(range(axis, values.ndim)))
    chosen = jax.lax.broadcasted_iota(jnp.int32, values.shape, axis) == index
    return jnp.sum(jnp.where(chosen, values, 0.0), axis=axis)


def regression(error: jax.Array, kind: str) -> jax.Array:
    """Return δ²/2 (`squared`), or that continued linearly beyond |δ| = 1 (`huber`)."""
    return optax.huber_loss(error) if kind == "huber" else optax.l2_loss(error)


def project(atoms: jax.Array, probabilities: jax.Array, support: jax.Array) -> jax.Array:
    """Share the mass at each of `atoms` between its two neighbours on the even `support`."""
    chex.assert_equal_shape([atoms, probabilities])
    size = len(support)
    position = (atoms - support[0]) / (support[-1] - support[0]) * (size - 1)
    position = jnp.clip(position, 0, size - 1)
    grid = jax.lax.broadcasted_iota(jnp.float32, (*atoms.shape, size), atoms.ndim)
    share = jnp.maximum(1 - jnp.abs(position[..., None] - grid), 0)
    return jnp.sum(probabilities[..., None] * share, axis=-2)


def expectation(logits: jax.Array, support: jax.Array) -> jax.Array:
    """Return Σ z·p."""
    return jnp.sum(jax.nn.softmax(logits) * jnp.broadcast_to(support, logits.shape), axis=-1)
