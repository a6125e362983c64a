"""Everything that defines a training run, but for its seed."""

from collections.abc import Mapping
from typing import Any

from flax import struct

from purejaxrl.core.agent import Traits
from purejaxrl.core.transition import Transition
from purejaxrl.envs.adapter import Env
from purejaxrl.training.config import EvaluationConfig, LoopConfig, MemoryConfig


class Experiment(struct.PyTreeNode):
    """A pytree whose leaves are its float settings, environment parameters and demonstrations.

    Get one from `preset`. `agent` is the agent's `Config`, and `curiosity` that of the curiosity
    module or None. `steps` counts environment steps per seed, warm-up included.
    """

    agent: Any
    env: Env
    loop: LoopConfig
    memory: MemoryConfig
    evaluation: EvaluationConfig
    curiosity: Any
    demos: Transition | None
    steps: int = struct.field(pytree_node=False)
    _module: Any = struct.field(pytree_node=False)

    def settings(self) -> dict[str, Any]:
        """Return every setting that has an effect, by its dotted key."""
        from purejaxrl.experiments import keys  # It builds on this module.

        return keys.read_settings(self)

    def with_settings(self, settings: Mapping[str, Any]) -> "Experiment":
        """Return a checked copy with some settings changed. Float values may be traced."""
        from purejaxrl.experiments import keys

        return keys.finish(keys.write_settings(self, settings), given=settings)

    @property
    def _traits(self) -> Traits:
        return self.agent.traits
