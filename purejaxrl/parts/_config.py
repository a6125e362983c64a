"""The settings that families of agents have in common."""

from typing import Any

import flax.linen as nn

from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import Settings, setting
from purejaxrl.networks.torso import Torso


class LearningConfig(Settings):
    """Whatever learns by gradient descent."""

    network: nn.Module = setting(Torso(), "A Flax module from observations to features.")
    learning_rate: float = setting(1e-3, "The step size at the start.", low=0)
    learning_rate_decay: float = setting(
        0.0, "The share of the step size that is lost, linearly, by the end.", low=0, high=1
    )
    schedule_updates: float | None = setting(
        None, "Updates that schedules span. auto: the whole run; 10,000 in your own loop.", above=0
    )
    optimizer: str = setting(
        "adam", "The optimiser.", choices=("adam", "adamw", "amsgrad", "rmsprop")
    )
    optimizer_epsilon: float = setting(1e-8, "Added to the optimiser's denominator.", above=0)
    weight_decay: float = setting(0.01, "Decoupled decay.", low=0, needs=("optimizer", "adamw"))
    max_grad_norm: float = setting(10.0, "Clip on the global norm.", above=0, infinite=True)

    def check(self, prefix: str) -> None:
        """Refuse settings that are wrong only together."""
        if not isinstance(self.network, nn.Module):
            raise UsageError(f"{prefix}network must be a Flax Linen module, not {self.network!r}.")
        try:
            hash(self.network)
        except TypeError as error:
            raise UsageError(f"{prefix}network must be hashable: use tuples, not lists.") from error


class AgentConfig(LearningConfig):
    """Every agent."""

    gamma: float = setting(0.99, "The discount.", low=0, high=1)


class GreedyConfig(AgentConfig):
    """Agents that explore ε-greedily."""

    epsilon_start: float = setting(1.0, "The chance of a random action at first.", low=0, high=1)
    epsilon_end: float = setting(0.05, "The chance of a random action at last.", low=0, high=1)
    epsilon_fraction: float = setting(0.2, "The share of the schedule over which ε falls.", above=0)


class QConfig(GreedyConfig):
    """Q-learners with a target network."""

    target_period: int = setting(50, "Updates between moves of the target network.", low=1)
    target_rate: float = setting(
        1.0, "How far it moves: 1 copies, less is Polyak.", above=0, high=1
    )
    dueling: bool = setting(False, "Split Q into a value and centred advantages.")


class ActorCriticConfig(AgentConfig):
    """Off-policy actors with critics."""

    actor_learning_rate: float | None = setting(None, "auto: the same as learning_rate.", low=0)
    actor_period: int = setting(1, "Updates of the critics for each of the actor.", low=1)
    target_period: int = setting(1, "Updates between moves of the target networks.", low=1)
    target_rate: float = setting(0.01, "How far they move: 1 copies.", above=0, high=1)


def loss_setting(default: str = "squared") -> Any:
    return setting(default, "The loss on a TD error.", choices=("squared", "huber"))


def double_setting(default: bool) -> Any:
    return setting(default, "Choose the next action with the online network.")


def recurrent_setting() -> Any:
    return setting(False, "Put a GRU between the torso and the head.")


def carry_size_setting() -> Any:
    return setting(64, "Units in the GRU.", low=1, needs=("recurrent", True))


def lambda_setting(default: float) -> Any:
    return setting(default, "λ: 0 is the one-step target, 1 the n-step return.", low=0, high=1)


def n_step_setting() -> Any:
    return setting(None, "The most steps in a return. auto: to the end of the rollout.", low=1)
