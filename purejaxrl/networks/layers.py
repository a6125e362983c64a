"""Layers: dense, noisy, and a convolution with a fast path for the CPU."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.errors import UsageError

KERNEL_SIZE = 3
_NOISE_SCALE = 0.5


def _kernel_init(scale: float = 1.0) -> nn.initializers.Initializer:
    return nn.initializers.variance_scaling(scale**2, "fan_in", "uniform")


def dense(size: int, *, scale: float = 1.0, name: str | None = None) -> nn.Module:
    """Return a linear layer whose first outputs are about `scale` times its inputs."""
    return nn.Dense(size, kernel_init=_kernel_init(scale), name=name)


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
            noise = jnp.sign(noise) * jnp.sqrt(jnp.abs(noise))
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
        y = jax.lax.platform_dependent(images, kernel, cpu=conv_as_product, default=native_conv)
        return y + jnp.broadcast_to(bias, y.shape)


def native_conv(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """XLA's own convolution: the right choice on accelerators."""
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout)


def conv_as_product(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """Shifted slices and one matrix product: on a CPU, XLA's convolution is slow inside loops."""
    batch, height, width = len(images), *(n - KERNEL_SIZE + 1 for n in images.shape[1:3])
    offsets = range(KERNEL_SIZE)
    slices = [images[:, i : i + height, j : j + width] for i in offsets for j in offsets]
    patches = jnp.concatenate(slices, axis=-1).reshape(batch * height * width, -1)
    return (patches @ kernel.reshape(-1, kernel.shape[-1])).reshape(batch, height, width, -1)
