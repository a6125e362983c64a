"""Heads: from a batch of features to values or to a distribution over actions."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.spec import Spec
from purejaxrl.networks.layers import Dense, NoisyDense
from purejaxrl.parts._distributions import Categorical, Gaussian, SquashedGaussian

# A new policy starts close to uniform, or to the middle of its range.
_POLICY_SCALE = 0.01
_LOG_STD_RANGE = (-10.0, 2.0)


class Linear(nn.Module):
    """A vector of `size` outputs a row, or without a size, one number."""

    size: int | None = None

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return Dense(self.size)(features) if self.size else Dense(1)(features)[:, 0]


class ActionValues(nn.Module):
    """[batch, actions], or [batch, actions, outputs] for a distribution or a vector per action."""

    num_actions: int
    outputs: int | None = None
    dueling: bool = False
    noisy: bool = False

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        if self.noisy:
            features = nn.relu(NoisyDense(features.shape[-1])(features))
        rows = self.num_actions + self.dueling
        size = rows * (self.outputs or 1)
        values = (NoisyDense(size) if self.noisy else Dense(size))(features)
        values = values.reshape(len(features), rows, *([self.outputs] if self.outputs else []))
        if not self.dueling:
            return values
        value, advantages = values[:, :1], values[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)


class Policy(nn.Module):
    """A categorical policy, or a Gaussian one whose spread does not depend on the state."""

    spec: Spec

    @nn.compact
    def __call__(self, features: jax.Array) -> Categorical | Gaussian:
        size = self.spec.num_actions or self.spec.action_shape[0]
        output = Dense(size, scale=_POLICY_SCALE)(features)
        if self.spec.num_actions:
            return Categorical(output)
        log_std = self.param("log_std", nn.initializers.zeros, (size,))
        return Gaussian(output, jnp.broadcast_to(log_std, output.shape))


class SquashedPolicy(nn.Module):
    """A Gaussian policy squashed onto [−1, 1]."""

    size: int

    @nn.compact
    def __call__(self, features: jax.Array) -> SquashedGaussian:
        mean, log_std = jnp.split(Dense(2 * self.size, scale=_POLICY_SCALE)(features), 2, axis=-1)
        # Else XLA repeats the gradient of the loss inside that of the split, unvectorised.
        mean, log_std = jax.lax.optimization_barrier((mean, log_std))
        return SquashedGaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))


class DeterministicPolicy(nn.Module):
    """One action on [−1, 1]."""

    size: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return jnp.tanh(Dense(self.size, scale=_POLICY_SCALE)(features))
