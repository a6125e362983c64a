"""The default torso: from an observation to a vector of features."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.settings import setting
from purejaxrl.core.spec import Observation, Spec
from purejaxrl.networks import cpu
from purejaxrl.networks.layers import KERNEL_SIZE, Conv, Dense, LayerNorm

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "relu": cpu.relu,
    "tanh": nn.tanh,
    "elu": nn.elu,
    "gelu": nn.gelu,
    "silu": nn.silu,
}


class Torso(nn.Module):
    """The default network: an MLP over all arrays of an observation.

    It takes any pytree of float arrays shaped [batch, ...], and returns [batch, features]. Images,
    [batch, height, width, channels], go through 3×3 convolutions first.
    """

    hidden_sizes: tuple[int, ...] = setting((64, 64), "Units in each hidden layer.", low=1)
    activation: str = setting("relu", "The nonlinearity.", choices=tuple(_ACTIVATIONS))
    layer_norm: bool = setting(False, "Normalise each layer before its nonlinearity.")
    channels: tuple[int, ...] = setting((16,), "Filters in each convolution of an image.", low=1)

    def __post_init__(self) -> None:
        for name in ("hidden_sizes", "channels"):  # A list would make the module unhashable.
            sizes = getattr(self, name)
            if isinstance(sizes, list | int):
                object.__setattr__(self, name, (sizes,) if isinstance(sizes, int) else tuple(sizes))
        super().__post_init__()

    @nn.compact
    def __call__(self, observation: Observation) -> jax.Array:
        leaves = jax.tree.leaves(observation)
        columns = cpu.prefers_columns(len(leaves[0]))
        axis = 0 if columns else 1
        x = jnp.concatenate([self._flatten(leaf, columns) for leaf in leaves], axis)
        for size in self.hidden_sizes:
            x = self._activate(Dense(size, columns=columns)(x), axis)
        return x.T if columns else x

    def _flatten(self, x: jax.Array, columns: bool) -> jax.Array:
        if not (is_image(x.shape[1:]) and self.channels):
            x = x.reshape(len(x), -1)
            return cpu.laid_out(x.T) if columns else x
        for filters in self.channels:
            # Channels go first for the layer norm. These transposes cancel those in `cpu.conv`.
            maps = self._activate(Conv(filters)(x).transpose(cpu.SWAP_BATCH_AND_CHANNELS), 0)
            x = maps.transpose(cpu.SWAP_BATCH_AND_CHANNELS)
        x = maps.reshape(-1, len(x))
        return x if columns else x.T

    def _activate(self, x: jax.Array, axis: int) -> jax.Array:
        if self.layer_norm:
            x = LayerNorm()(x) if axis == 0 else nn.LayerNorm()(x)
        return _ACTIVATIONS[self.activation](x)


def is_image(shape: tuple[int, ...]) -> bool:
    """Tell whether `Torso` convolves an array of this shape, given without its batch axis."""
    return len(shape) == 3 and min(shape[:2]) >= KERNEL_SIZE


def has_image(spec: Spec) -> bool:
    """Tell whether `Torso` convolves any array of the `spec`'s observation."""
    return any(is_image(array.shape) for array in jax.tree.leaves(spec.observation))
