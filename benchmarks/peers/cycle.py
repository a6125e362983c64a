"""The work of the prioritized-replay benchmark, which both sides share."""

import jax
import jax.numpy as jnp

CAPACITY = 2**20
ADDED = 8
SAMPLED = 256
CYCLES = 500


def transitions(key: jax.Array, count: int) -> dict[str, jax.Array]:
    """Random transitions of CartPole's shapes."""
    observation, next_observation = jax.random.normal(key, (2, count, 4))
    return {
        "observation": observation,
        "action": (observation[:, 0] > 0).astype(jnp.int32),
        "reward": observation[:, 1],
        "next_observation": next_observation,
        "terminated": observation[:, 2] > 2,
        "truncated": observation[:, 3] > 2,
    }


def priorities_from(batch: dict[str, jax.Array]) -> jax.Array:
    """Priorities that depend on every sampled value, so that no read is optimised away."""
    totals = [leaf.reshape(SAMPLED, -1).sum(axis=1) for leaf in batch.values()]
    return jnp.abs(sum(totals)) + 0.01
