"""What the loop asks of an agent. Any module with these names runs in it."""

import dataclasses
from typing import Any, Literal, Protocol, get_args

import jax

from purejaxrl.core.errors import UsageError, unknown_name
from purejaxrl.core.spec import PyTree, Spec, is_bounded
from purejaxrl.core.transition import Transition

Metrics = dict[str, jax.Array]
PRIORITY = "priority"
"""The one entry of an update's metrics that is per sample: the size of each TD error."""
_Actions = Literal["discrete", "continuous", "any"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """What an agent can take. Whatever it does not claim here is refused, never ignored.

    Attributes:
        actions: The kind of action space that it works with.
        on_policy: It takes each fresh rollout, shaped [time, environments], in place of replay.
        overlap: Each rollout starts with this many last steps of the one before.
        sequences: It replays sequences, shaped [time, batch].
        n_step: It builds its targets from `Batch.lookahead`.
        priorities: It applies `Batch.weight` and reports the metric `priority`.
        demonstrations: It learns from demonstrations, and needs them.
    """

    actions: _Actions
    on_policy: bool = False
    overlap: int = 0
    sequences: bool = False
    n_step: bool = False
    priorities: bool = False
    demonstrations: bool = False

    def __post_init__(self) -> None:
        if self.actions not in get_args(_Actions):
            raise unknown_name("kind of actions", self.actions, get_args(_Actions))
        if self.overlap and not self.on_policy:
            raise UsageError("The trait overlap is for rollouts, so it needs on_policy.")
        if self.on_policy and (self.sequences or self.demonstrations):
            raise UsageError("The traits sequences and demonstrations need replay, not on_policy.")


class Agent(Protocol):
    """An agent module. `Config` is a dataclass pytree that has `gamma` and `traits`."""

    Config: Any

    def init(self, key: jax.Array, spec: Spec, config: Any) -> Any:
        """Return the first state, which holds everything that `update` needs."""

    def act(
        self,
        state: Any,
        observation: PyTree,
        key: jax.Array,
        carry: PyTree = None,
        *,
        explore: bool = True,
    ) -> tuple[jax.Array, PyTree, dict[str, PyTree]]:
        """Return actions for a batch of observations, the next carry, and extras to store.

        The carry of a new episode is all zeros; None stands for that in every row.
        """

    def update(self, state: Any, batch: Transition) -> tuple[Any, Metrics]:
        """Learn from one batch."""


def check_actions(name: str, traits: Traits, spec: Spec) -> None:
    """Refuse a task whose actions the agent cannot produce."""
    if traits.actions == "discrete" and not spec.num_actions:
        raise UsageError(
            f"{name} needs discrete actions, but this environment's are continuous. "
            "Use sac, td3 or ppo."
        )
    if traits.actions == "continuous" and spec.num_actions:
        raise UsageError(
            f"{name} needs continuous actions, but this environment's are discrete. "
            "Use dqn, sac_discrete or ppo."
        )
    if traits.actions == "continuous" and not is_bounded(spec):
        raise UsageError(f"{name} needs finite action bounds. Declare them, or use ppo.")
