"""The optimiser that a config asks for. Its step can itself be differentiated, at zero too."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax

from purejaxrl.core.spec import Params
from purejaxrl.networks import cpu
from purejaxrl.parts._config import LearningConfig

# Where a gradient has always been 0, the root of Adam's second moment would have no derivative.
# The smallest float32 under that root gives it one, and is too small to change a step.
_UNDER_THE_ROOT = float(jnp.finfo(jnp.float32).tiny)


def optimizer_for(config: LearningConfig, rate: float | jax.Array) -> optax.GradientTransformation:
    """Build the optimiser from the config's leaves, on each use, so that they can be traced."""
    if config.optimizer == "rmsprop":
        scale = optax.scale_by_rms(eps=config.optimizer_epsilon)
    else:
        adam: Callable[..., optax.GradientTransformation]
        adam = optax.scale_by_amsgrad if config.optimizer == "amsgrad" else optax.scale_by_adam
        scale = adam(eps=config.optimizer_epsilon, eps_root=_UNDER_THE_ROOT)
    steps = [_clip_by_global_norm(config.max_grad_norm), scale]
    if config.optimizer == "adamw":
        steps.append(optax.add_decayed_weights(config.weight_decay))
    chain = optax.chain(*steps)

    # Not a last link of the chain, which would change the structure of `State.opt_state`.
    def update(
        grads: Params, state: optax.OptState, params: Params = None
    ) -> tuple[Params, optax.OptState]:
        direction, state = chain.update(grads, state, params)
        return optax.tree.scale(-rate, direction), state

    return cpu.flatten(optax.GradientTransformation(chain.init, update))


def _clip_by_global_norm(limit: float | jax.Array) -> optax.GradientTransformation:
    """As optax's, whose derivative is NaN for a gradient of zeros and for an infinite limit."""

    def clip(grads: Params, _: Params | None) -> Params:
        squares = optax.tree.norm(grads, squared=True)
        within = jnp.sqrt(squares) < limit
        norm, new_norm = jnp.sqrt(jnp.where(within, 1, squares)), jnp.where(within, 1, limit)
        return jax.tree.map(lambda g: (g / norm * new_norm).astype(g.dtype), grads)

    return optax.stateless(clip)
