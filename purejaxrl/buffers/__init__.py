"""Replay memories as pytrees. They work alone under `jit`, `scan` and `vmap`."""

from purejaxrl.buffers._prioritized import PrioritizedReplay
from purejaxrl.buffers._replay import Replay

__all__ = ["PrioritizedReplay", "Replay"]
