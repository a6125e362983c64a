"""Rainbow (Hessel 2018): `c51` with double Q, a dueling head and noisy layers.

Prioritized replay and 3-step returns belong to the memory; its presets turn them on.
"""

import jax

from purejaxrl.agents import c51
from purejaxrl.agents.c51 import State, act, update
from purejaxrl.core.spec import Spec
from purejaxrl.parts._learning import checked_config

__all__ = ["Config", "State", "act", "init", "update"]


class Config(c51.Config):
    """The settings of Rainbow."""

    double: bool = True
    dueling: bool = True
    noisy: bool = True
    epsilon_start: float = 0.0
    epsilon_end: float = 0.0


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    return c51.init(key, spec, checked_config(spec, config, Config))
