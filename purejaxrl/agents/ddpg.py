"""DDPG (Lillicrap 2016): `td3` with one critic, no delay and no smoothing.

y = r + g·Q̄(s′, μ̄(s′))
"""

import jax

from purejaxrl.agents import td3
from purejaxrl.agents.td3 import State, act, update
from purejaxrl.core.spec import Spec
from purejaxrl.parts._learning import checked_config

__all__ = ["Config", "State", "act", "init", "update"]


class Config(td3.Config):
    """The settings of DDPG."""

    critics: int = 1
    actor_period: int = 1
    target_period: int = 1
    target_noise: float = 0.0


def init(key: jax.Array, spec: Spec, config: Config | None = None) -> State:
    """Return the first state."""
    return td3.init(key, spec, checked_config(spec, config, Config))
