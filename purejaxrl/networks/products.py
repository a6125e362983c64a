"""Matrix products arranged for XLA's CPU back end.

Its fast kernels refuse a transposed left operand, which is what the gradient of a dense layer has
when examples are rows. With examples as columns, only the small kernel is ever transposed, and
narrow layers vectorise along the batch. Accelerators get the same mathematics.
"""

import jax
import jax.numpy as jnp

KERNEL_SIZE = 3
_FEWEST_COLUMNS = 32
_NARROW = 8


def prefers_columns(examples: int) -> bool:
    """Tell whether a batch is wide enough to repay transposing the kernel."""
    return examples >= _FEWEST_COLUMNS


def laid_out(array: jax.Array) -> jax.Array:
    """On a CPU, have XLA really store `array` in this order, not fold it into what reads it."""
    flat = jax.lax.platform_dependent(
        array.reshape(-1), cpu=jax.lax.optimization_barrier, default=lambda same: same
    )
    return flat.reshape(array.shape)


@jax.custom_vjp
def column_product(kernel: jax.Array, columns: jax.Array) -> jax.Array:
    """Return kernelᵀ · columns."""
    return laid_out(kernel.T) @ columns


def _column_product_backward(
    saved: tuple[jax.Array, jax.Array], slope: jax.Array
) -> tuple[jax.Array, jax.Array]:
    kernel, columns = saved
    if len(slope) <= _NARROW:  # Else the whole loss is recomputed for every input of the layer.
        slope = laid_out(slope)
    return jax.lax.dot_general(columns, slope, (((1,), (1,)), ((), ()))), kernel @ slope


column_product.defvjp(lambda *inputs: (column_product(*inputs), inputs), _column_product_backward)


def column_means(columns: jax.Array) -> jax.Array:
    """Return each column's mean in all of its rows. As products, it and its gradient are fast."""

    def as_products(columns: jax.Array) -> jax.Array:
        ones = jnp.ones((len(columns), 1), columns.dtype)
        return column_product(ones.T, column_product(ones / len(columns), columns))

    def plainly(columns: jax.Array) -> jax.Array:
        return jnp.broadcast_to(columns.mean(axis=0, keepdims=True), columns.shape)

    return jax.lax.platform_dependent(columns, cpu=as_products, default=plainly)


def native_conv(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """XLA's own convolution of [channels, height, width, batch]: the choice on accelerators."""
    layout = ("CHWN", "HWIO", "CHWN")
    return jax.lax.conv_general_dilated(images, kernel, (1, 1), "VALID", dimension_numbers=layout)


def conv_as_product(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """The same as shifted slices and one product: on a CPU, XLA's own is slow inside loops."""
    height, width = (size - KERNEL_SIZE + 1 for size in images.shape[1:3])
    # From examples as rows, this order is one plain transpose; channels first is far slower.
    cells, offsets = laid_out(images.transpose(1, 2, 0, 3)), range(KERNEL_SIZE)
    slices = [
        cells[i : i + height, j : j + width].transpose(2, 0, 1, 3) for i in offsets for j in offsets
    ]
    kernel = kernel.reshape(-1, kernel.shape[-1])
    patches = jnp.concatenate(slices).reshape(len(kernel), -1)
    return column_product(kernel, patches).reshape(-1, height, width, images.shape[-1])
