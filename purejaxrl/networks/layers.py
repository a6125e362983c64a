"""Layers: dense, noisy, and a convolution with a fast path for the CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.errors import UsageError
from purejaxrl.networks.products import (
    KERNEL_SIZE,
    column_means,
    column_product,
    conv_as_product,
    native_conv,
    prefers_columns,
)

SWAP_BATCH_AND_CHANNELS = (3, 1, 2, 0)
_NOISE_SCALE = 0.5


def _kernel_init(scale: float = 1.0) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")


class Dense(nn.Module):
    """A linear layer whose first outputs are about `scale` times its inputs.

    It takes [batch, features], or with `columns`, [features, batch].
    """

    size: int
    scale: float = 1.0
    columns: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs = x.shape[0 if self.columns else 1]
        kernel = self.param("kernel", _kernel_init(self.scale), (inputs, self.size))
        bias = self.param("bias", nn.initializers.zeros, (self.size,))
        if self.columns:
            return column_product(kernel, x) + bias[:, None]
        if prefers_columns(len(x)):
            return (column_product(kernel, x.T) + bias[:, None]).T
        return x @ kernel + bias[None]


class NoisyDense(nn.Module):
    """A linear layer with factorised noise (Fortunato 2018), when given the `noise` stream."""

    size: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        inputs = x.shape[-1]
        spread = nn.initializers.constant(_NOISE_SCALE / inputs**0.5)
        kernel = self.param("kernel", _kernel_init(), (inputs, self.size))
        bias = self.param("bias", nn.initializers.zeros, (1, self.size))
        kernel_spread = self.param("kernel_spread", spread, kernel.shape)
        bias_spread = self.param("bias_spread", spread, bias.shape)
        if self.has_rng("noise"):
            noise = jax.random.normal(self.make_rng("noise"), (inputs + self.size,), jnp.float32)
            # Else XLA draws the noise again for every weight that it multiplies.
            noise = jax.lax.optimization_barrier(jnp.sign(noise) * jnp.sqrt(jnp.abs(noise)))
            rows, columns = noise[:inputs, None], noise[None, inputs:]
            kernel = kernel + kernel_spread * rows * columns
            bias = bias + bias_spread * columns
        y = x @ kernel
        return y + jnp.broadcast_to(bias, y.shape)


class Conv(nn.Module):
    """A 3×3 convolution without padding, with the parameters of `flax.linen.Conv`."""

    filters: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        if min(images.shape[1:3]) < KERNEL_SIZE:
            raise UsageError("The image is too small for so many convolutions: shorten channels.")
        shape = (KERNEL_SIZE, KERNEL_SIZE, images.shape[-1], self.filters)
        kernel = self.param("kernel", _kernel_init(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.filters,))
        images = images.transpose(SWAP_BATCH_AND_CHANNELS)
        y = jax.lax.platform_dependent(images, kernel, cpu=conv_as_product, default=native_conv)
        return (y + bias[:, None, None, None]).transpose(SWAP_BATCH_AND_CHANNELS)


class LayerNorm(nn.Module):
    """`flax.linen.LayerNorm`, with its parameters, over the first axis."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, (len(x),))
        bias = self.param("bias", nn.initializers.zeros, (len(x),))
        centred = x.reshape(len(x), -1)
        centred -= column_means(centred)
        scores = centred * jax.lax.rsqrt(column_means(centred**2) + 1e-6)
        return (scores * scale[:, None] + bias[:, None]).reshape(x.shape)


@jax.custom_jvp
def relu(x: jax.Array) -> jax.Array:
    """max(x, 0), whose gradient reads the output, so that the input need not be kept."""
    return jnp.maximum(x, 0)


@relu.defjvp
def _relu_jvp(inputs: tuple[jax.Array], slopes: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    y = relu(*inputs)
    return y, jnp.where(y > 0, *slopes, 0.0)
