"""Munchausen SAC: `sac` with 0.9·clip(α ln π(a|s), −1, 0) added to the reward (Vieillard 2020)."""

import jax

from purejaxrl.agents import sac
from purejaxrl.agents.sac import State, act, update
from purejaxrl.core.spec import Spec
from purejaxrl.parts._learning import checked_config

__all__ = ["Config", "State", "act", "init", "update"]


class Config(sac.Config):
    """The settings of Munchausen SAC."""

    munchausen: bool = True


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    return sac.init(key, spec, checked_config(spec, config, Config))
