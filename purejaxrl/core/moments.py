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
        zeros = jnp.zeros(shape, jnp.float32)
        return cls(zeros, zeros + 1, jnp.zeros((), jnp.int32))

    def update(self, values: jax.Array, worth: int = 1) -> "Moments":
        """Merge one batch, from deviations alone: E[x²] − E[x]² cancels in float32.

        Batches count equally, but for one that is `worth` several. A count of batches stays exact
        where a float32 count of samples would stall.
        """
        rows = math.prod(values.shape[: values.ndim - self.mean.ndim])
        values = values.astype(jnp.float32).reshape(rows, *self.mean.shape)
        offsets = values - values[:1]
        shift = values[0] - self.mean + offsets.mean(axis=0)
        share = worth / (self.batches + worth).astype(jnp.float32)
        pooled = (1 - share) * self.variance + share * offsets.var(axis=0)
        variance = pooled + share * (1 - share) * shift**2
        return Moments(self.mean + share * shift, variance, self.batches + worth)

    @property
    def deviation(self) -> jax.Array:
        """The standard deviation, kept above zero."""
        return jnp.sqrt(self.variance + _SMALLEST_VARIANCE)

    @property
    def scale(self) -> jax.Array:
        """A size to divide by: the deviation, unless equal samples have left almost none."""
        return jnp.maximum(self.deviation, 0.1 * jnp.abs(self.mean))

    def standardize(self, values: jax.Array) -> jax.Array:
        """Return z-scores."""
        mean, deviation = (jnp.broadcast_to(x, values.shape) for x in (self.mean, self.deviation))
        return (values - mean) / deviation
