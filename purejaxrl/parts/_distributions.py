"""The action distributions that the agents need. Densities are summed over the last axis."""

import math

import jax
import jax.numpy as jnp
from flax import struct

from purejaxrl.parts._losses import select

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# atanh is infinite on a bound, where a stored action can lie.
_LARGEST_UNIT = 1 - 1e-6


class Categorical(struct.PyTreeNode):
    """A choice among discrete actions."""

    logits: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits).astype(jnp.int32)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, axis=-1).astype(jnp.int32)

    def log_prob(self, action: jax.Array) -> jax.Array:
        return select(jax.nn.log_softmax(self.logits), action)

    def entropy(self) -> jax.Array:
        log_p = jax.nn.log_softmax(self.logits)
        return -jnp.sum(jnp.exp(log_p) * log_p, axis=-1)


class Gaussian(struct.PyTreeNode):
    """Independent normal dimensions."""

    mean: jax.Array
    log_std: jax.Array

    def sample(self, key: jax.Array) -> jax.Array:
        noise = jax.random.normal(key, self.mean.shape, self.mean.dtype)
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, value: jax.Array) -> jax.Array:
        noise = (value - self.mean) * jnp.exp(-self.log_std)
        return jnp.sum(-0.5 * noise**2 - self.log_std - _HALF_LOG_TWO_PI, axis=-1)

    def entropy(self) -> jax.Array:
        return jnp.sum(self.log_std + 0.5 + _HALF_LOG_TWO_PI, axis=-1)


class SquashedGaussian(struct.PyTreeNode):
    """tanh of independent normal dimensions, on [−1, 1]."""

    mean: jax.Array
    log_std: jax.Array

    def transform(self, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Turn standard normal noise into a sample and its log-density."""
        raw = self.mean + jnp.exp(self.log_std) * noise
        log_p = -0.5 * noise**2 - self.log_std - _HALF_LOG_TWO_PI - tanh_log_jacobian(raw)
        return jnp.tanh(raw), jnp.sum(log_p, axis=-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return jnp.tanh(Gaussian(self.mean, self.log_std).sample(key))

    def mode(self) -> jax.Array:
        return jnp.tanh(self.mean)

    def log_prob(self, unit: jax.Array) -> jax.Array:
        raw = jnp.arctanh(jnp.clip(unit, -_LARGEST_UNIT, _LARGEST_UNIT))
        return self.transform((raw - self.mean) * jnp.exp(-self.log_std))[1]


def tanh_log_jacobian(raw: jax.Array) -> jax.Array:
    """Return ln(1 − tanh² x) in a form that stays finite where tanh rounds to ±1."""
    return 2 * (math.log(2) - raw - jax.nn.softplus(-2 * raw))


def epsilon_greedy(key: jax.Array, values: jax.Array, epsilon: jax.Array) -> jax.Array:
    """Pick the best action, or with probability ε any action; one coin per row."""
    count = values.shape[-1]
    coin, die = jax.random.uniform(key, (2, *values.shape[:-1]))
    uniform = jnp.minimum((die * count).astype(jnp.int32), count - 1)
    return jnp.where(coin < epsilon, uniform, Categorical(values).mode())
