"""Heads: Flax modules from features, [batch, features], to values or to a policy."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.spec import Spec
from purejaxrl.networks import cpu
from purejaxrl.networks.layers import Dense, NoisyDense
from purejaxrl.parts._distributions import Categorical, Gaussian, SquashedGaussian

# A new policy starts close to uniform, or to the middle of its range.
_POLICY_SCALE = 0.01
_LOG_STD_RANGE = (-10.0, 2.0)


class LinearHead(nn.Module):
    """Returns [batch, size], or without a `size`, [batch]."""

    size: int | None = None

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return Dense(self.size)(features) if self.size else Dense(1)(features)[:, 0]


class QHead(nn.Module):
    """Returns the value of each discrete action, [batch, actions].

    Attributes:
        spec: The task.
        outputs: Return [batch, actions, outputs]: atoms, quantiles or features for each action.
        dueling: Add a state value to centred advantages (Wang 2016).
        noisy: Use two noisy layers (Fortunato 2018), driven by the `key` given to the `Network`.
    """

    spec: Spec
    outputs: int | None = None
    dueling: bool = False
    noisy: bool = False

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        if self.noisy:
            features = nn.relu(NoisyDense(features.shape[-1])(features))
        rows = self.spec.action_size + self.dueling
        size = rows * (self.outputs or 1)
        values = (NoisyDense(size) if self.noisy else Dense(size))(features)
        values = values.reshape(len(features), rows, *([self.outputs] if self.outputs else []))
        if not self.dueling:
            return values
        value, advantages = values[:, :1], values[:, 1:]
        return value + advantages - advantages.mean(axis=1, keepdims=True)


class PolicyHead(nn.Module):
    """Returns the distribution that suits the `spec`'s actions.

    That is a `Categorical`, or a `Gaussian` over normalised actions whose spread is learned but
    does not depend on the observation.
    """

    spec: Spec

    @nn.compact
    def __call__(self, features: jax.Array) -> Categorical | Gaussian:
        output = Dense(self.spec.action_size, scale=_POLICY_SCALE)(features)
        if self.spec.is_discrete:
            return Categorical(output)
        log_std = self.param("log_std", nn.initializers.zeros, (self.spec.action_size,))
        return Gaussian(output, jnp.broadcast_to(log_std, output.shape))


class SquashedHead(nn.Module):
    """Returns a `SquashedGaussian` over the `spec`'s normalised actions, as SAC's actor does."""

    spec: Spec

    @nn.compact
    def __call__(self, features: jax.Array) -> SquashedGaussian:
        output = Dense(2 * self.spec.action_size, scale=_POLICY_SCALE)(features)
        mean, log_std = cpu.compute_once(jnp.split(output, 2, axis=-1))
        return SquashedGaussian(mean, jnp.clip(log_std, *_LOG_STD_RANGE))


class DeterministicHead(nn.Module):
    """Returns one of the `spec`'s actions, normalised to [−1, 1], [batch, dimensions]."""

    spec: Spec

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        return jnp.tanh(Dense(self.spec.action_size, scale=_POLICY_SCALE)(features))
