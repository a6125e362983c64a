"""One interface over gymnax environments: a pytree whose leaves are their parameters."""

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from flax import struct

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec, clip_action
from purejaxrl.core.transition import Transition
from purejaxrl.core.trees import strongly_typed


class Simulator(Protocol):
    """What is used of a gymnax environment."""

    def action_space(self, params: PyTree) -> Any:
        """Return a space with `n`, or with `low`, `high` and `shape`."""

    def reset(self, key: jax.Array, params: PyTree) -> tuple[PyTree, PyTree]:
        """Return the first observation and state."""

    def step(self, key: jax.Array, state: PyTree, action: jax.Array, params: PyTree) -> tuple:
        """Return observation, state, reward, terminated, truncated and info, after any reset."""


@dataclasses.dataclass(frozen=True)
class Definition:
    """The static part of an environment. Equal ones share compiled programs.

    Two equal gymnax environments compare unequal, so `fingerprint` stands in for `inner`.
    """

    inner: Simulator = dataclasses.field(compare=False)
    fingerprint: Hashable
    spec: Spec
    action_shape: tuple[int, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Origin:
    """How an environment was asked for. It changes no program, so all origins are equal."""

    id: str
    options: dict[str, Any]
    source: Any
    params: PyTree

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origin)

    def __hash__(self) -> int:
        return 0


class EnvState(struct.PyTreeNode):
    """One running environment. `observation` is what the agent acts on next."""

    observation: PyTree
    inner: PyTree


class Env(struct.PyTreeNode):
    """One environment, from `make_env`. Use `jax.vmap` to run several."""

    params: PyTree
    _definition: Definition = struct.field(pytree_node=False)
    _origin: Origin = struct.field(pytree_node=False)

    @property
    def spec(self) -> Spec:
        """Its observations and actions."""
        return self._definition.spec

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode.

        Args:
            key: One random key.

        Returns:
            The environment's state, whose `observation` has no batch axis.
        """
        observation, inner = _with_key(self._definition.inner.reset, key, self.params)
        return EnvState(self._in_stored_form(observation), strongly_typed(inner))

    def step(
        self, key: jax.Array, state: EnvState, action: jax.Array
    ) -> tuple[EnvState, Transition]:
        """Take an action, clipped to its bounds, and start a new episode if this one ends.

        Args:
            key: One random key.
            state: From `reset` or the last `step`.
            action: One action, shaped `spec.action_shape`.

        Returns:
            The next state, and the transition. Its `next_observation` is the true one, from
            before any reset.
        """
        if jnp.shape(action) != self.spec.action_shape:
            raise UsageError(
                f"step takes one action, shaped {self.spec.action_shape}, not {jnp.shape(action)}. "
                "For a batch of environments, use jax.vmap(env.step)."
            )
        if not self.spec.num_actions:
            action = clip_action(self.spec, action)
        shaped = jnp.reshape(action, self._definition.action_shape)
        observation, inner, reward, terminated, truncated, info = _with_key(
            self._definition.inner.step, key, state.inner, shaped, self.params
        )
        transition = Transition(
            observation=state.observation,
            action=action,
            reward=jnp.asarray(reward, jnp.float32).reshape(()),
            next_observation=self._in_stored_form(info["final_observation"]),
            terminated=jnp.asarray(terminated, bool).reshape(()),
            truncated=jnp.asarray(truncated, bool).reshape(()),
        )
        return EnvState(self._in_stored_form(observation), strongly_typed(inner)), transition

    def _in_stored_form(self, observation: PyTree) -> PyTree:
        return jax.tree.map(
            lambda array, leaf: jnp.asarray(leaf).astype(array.dtype),
            self.spec.observation,
            observation,
        )


def _with_key(method: Callable[..., Any], key: jax.Array, *arguments: Any) -> Any:
    """`jax.random.poisson` takes only Threefry keys, and the loop's are of a cheaper kind."""
    try:
        return method(key, *arguments)
    except NotImplementedError:
        bits = jax.random.bits(key, (2,), jnp.uint32)
        return method(jax.random.wrap_key_data(bits, impl="threefry2x32"), *arguments)
