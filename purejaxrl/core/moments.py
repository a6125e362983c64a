"""A running mean and variance."""

import math

import jax
import jax.numpy as jnp
from flax import struct

_SMALLEST_VARIANCE = 1e-8


class Moments(struct.PyTreeNode):
    """The mean and variance of everything seen so far; 0 and 1 before that."""

    mean: jax.Array
    variance: jax.Array
    batches: jax.Array

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> "Moments":
        """Return the moments, before any sample, of samples with the given `shape`."""
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(zeros, zeros + 1, jnp.zeros((), jnp.int32))

    def update(self, values: jax.Array, weight: int = 1) -> "Moments":
        """Merge one batch of samples.

        It counts batches, since a float32 count of samples would stop rising, and works from
        deviations, since E[x²] − E[x]² loses its digits in float32.

        Args:
            values: [*batch, *shape].
            weight: How many batches this one counts as.

        Returns:
            The moments of everything seen, this batch included.
        """
        rows = math.prod(values.shape[: values.ndim - self.mean.ndim])
        values = values.astype(jnp.float32).reshape(rows, *self.mean.shape)
        offsets = values - values[:1]
        shift = values[0] - self.mean + offsets.mean(axis=0)
        share = weight / (self.batches + weight).astype(jnp.float32)
        pooled = (1 - share) * self.variance + share * offsets.var(axis=0)
        variance = pooled + share * (1 - share) * shift**2
        return Moments(self.mean + share * shift, variance, self.batches + weight)

    @property
    def deviation(self) -> jax.Array:
        """The standard deviation, kept above zero."""
        return jnp.sqrt(self.variance + _SMALLEST_VARIANCE)

    @property
    def scale(self) -> jax.Array:
        """The deviation, but at least a tenth of |mean|: safe to divide near-equal samples by."""
        return jnp.maximum(self.deviation, 0.1 * jnp.abs(self.mean))

    def standardize(self, values: jax.Array) -> jax.Array:
        """Return the z-scores of `values`, [..., *shape], in the same shape."""
        mean, deviation = (jnp.broadcast_to(x, values.shape) for x in (self.mean, self.deviation))
        return (values - mean) / deviation
