"""The mechanics of acting: carries, and the two ways in which agents pick actions."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec, leading_shape
from purejaxrl.core.transition import Batch
from purejaxrl.core.trees import take
from purejaxrl.parts._distributions import Categorical, epsilon_greedy
from purejaxrl.parts._learning import State, epsilon
from purejaxrl.parts._networks import Network

Decision = tuple[jax.Array, PyTree, dict[str, PyTree]]
"""Actions, the next carry, and the extras to store with the transition."""

jit_act: Callable[..., Any] = functools.partial(jax.jit, static_argnames="explore")


def batch_rows(spec: Spec, observation: PyTree) -> int:
    """Return how many observations `act` was given."""
    leading = leading_shape(spec, observation)
    if len(leading) != 1:
        raise UsageError(
            f"act takes observations with one batch axis, not {len(leading)}. "
            "For a single one, pass observation[None]."
        )
    return leading[0]


def carry_size(config: Any) -> int:
    """Return the size of the GRU, or 0 without one."""
    return config.carry_size if config.recurrent else 0


def forward(
    network: Network, params: PyTree, observation: PyTree, carry: PyTree
) -> tuple[Any, PyTree, dict[str, PyTree]]:
    """Run one step. A recurrent network's extras hold the carry that the step began with."""
    rows = batch_rows(network.spec, observation)
    carry = network.blank_carry(rows) if carry is None else carry
    outputs, next_carry = network.step(params, observation, carry)
    return outputs, next_carry, {"carry": carry} if network.carry_size else {}


def choose(state: State, values: jax.Array, key: jax.Array, explore: bool) -> jax.Array:
    """Pick from Q-values: ε-greedily when exploring, else the best."""
    return epsilon_greedy(key, values, epsilon(state)) if explore else Categorical(values).mode()


def stored(batch: Batch, name: str, like: jax.Array | None = None) -> PyTree:
    """Return one of the extras that `act` gave. Any shape but that of `like` would broadcast."""
    if name not in batch.extras:
        raise UsageError(f"batch.extras lacks {name!r}: store the extras that act returns.")
    if like is not None and batch.extras[name].shape != like.shape:
        raise UsageError(
            f"batch.extras[{name!r}] has the wrong shape: store it as act returns it, "
            "behind the same leading axes as the rest of the batch."
        )
    return batch.extras[name]


def first_carry(config: Any, batch: Batch) -> PyTree:
    """Return the stored carry from which a batch over time starts."""
    return take(stored(batch, "carry"), 0) if config.recurrent else ()
