"""The fixed atoms of a categorical critic, and the warning when returns fall outside them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxrl.core.agent import Metrics
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import setting
from purejaxrl.core.transition import Lookahead
from purejaxrl.parts._losses import project
from purejaxrl.parts._returns import bootstrap

_TOLERATED_CLIPPED_MASS = 0.1


def atoms_setting() -> Any:
    return setting(51, "Atoms in the support.", low=2)


def min_return_setting() -> Any:
    return setting(-100.0, "The lowest atom. Discounted returns must lie above it.")


def max_return_setting() -> Any:
    return setting(100.0, "The highest atom. Discounted returns must lie below it.")


def check_support(config: Any, prefix: str) -> None:
    """Refuse an empty support."""
    low, high = config.min_return, config.max_return
    if not any(isinstance(x, jax.core.Tracer) for x in (low, high)) and np.any(low >= high):
        raise UsageError(f"{prefix}min_return ({low}) must be below {prefix}max_return ({high}).")


def support(config: Any) -> jax.Array:
    """Return the atoms z."""
    return jnp.linspace(config.min_return, config.max_return, config.atoms)


def categorical_target(
    ahead: Lookahead, next_atoms: jax.Array, probabilities: jax.Array, atoms: jax.Array
) -> tuple[jax.Array, Metrics]:
    """Project r + g·`next_atoms` onto `atoms`, and report the mass at and beyond their edges."""
    moved = bootstrap(ahead.reward[:, None], ahead.discount[:, None], next_atoms)
    # After termination all atoms coincide, and their probabilities are not to be read.
    probabilities = jnp.where(ahead.discount[:, None] == 0, 1 / len(atoms), probabilities)
    target = jax.lax.stop_gradient(project(moved, probabilities, atoms))
    rounding = 1e-4 * (atoms[1] - atoms[0])
    return target, {
        "edge_mass": jnp.mean(target[:, 0] + target[:, -1]),
        "mass_below": jnp.sum(probabilities * (moved < atoms[0] - rounding), axis=-1).mean(),
        "mass_above": jnp.sum(probabilities * (moved > atoms[-1] + rounding), axis=-1).mean(),
    }


def support_warnings(config: Any, metrics: dict[str, float]) -> list[str]:
    """Say which end of the support is cutting targets off."""
    ends = [("below", "Lower", "min_return"), ("above", "Raise", "max_return")]
    return [
        f"{metrics[f'mass_{side}']:.0%} of the targets' mass lies {side} the support, so values "
        f"are clipped. {change} agent.{name} (now {float(getattr(config, name)):g})."
        for side, change, name in ends
        if metrics[f"mass_{side}"] > _TOLERATED_CLIPPED_MASS
    ]
