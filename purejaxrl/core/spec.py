"""What an agent needs to know about a task: its observations and its actions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from purejaxrl.core.errors import UsageError

PyTree = Any


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One array of an observation. With `categories` it is an index, shown one-hot to networks."""

    shape: tuple[int, ...]
    dtype: np.dtype
    categories: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Spec:
    """The observations and actions of a task. Build one with `discrete` or `continuous`."""

    _structure: Any
    _arrays: tuple[ArraySpec, ...]
    num_actions: int | None = None
    action_low: tuple[float, ...] = ()
    action_high: tuple[float, ...] = ()

    @classmethod
    def discrete(cls, observation: PyTree, num_actions: int) -> "Spec":
        """Describe a task with actions 0 to `num_actions` − 1, from one example observation."""
        if num_actions < 1:
            raise UsageError(f"num_actions must be at least 1, not {num_actions}.")
        return cls(**_describe(observation), num_actions=int(num_actions))

    @classmethod
    def continuous(cls, observation: PyTree, low: ArrayLike, high: ArrayLike) -> "Spec":
        """Describe a task whose action is a vector between `low` and `high`."""
        low, high = np.broadcast_arrays(np.ravel(low), np.ravel(high))
        if not np.all(low < high):
            raise UsageError(f"Each action bound needs low < high, but they are {low} and {high}.")
        return cls(
            **_describe(observation),
            action_low=tuple(map(float, low)),
            action_high=tuple(map(float, high)),
        )

    @property
    def observation(self) -> PyTree:
        """The observation's pytree, whose leaves have a `shape` and a `dtype`."""
        return jax.tree.unflatten(self._structure, self._arrays)

    @property
    def action_shape(self) -> tuple[int, ...]:
        """The shape of one action."""
        return () if self.num_actions else (len(self.action_low),)


def _describe(observation: PyTree) -> dict[str, Any]:
    def describe(leaf: Any) -> ArraySpec:
        if isinstance(leaf, ArraySpec):
            return leaf
        leaf = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        return ArraySpec(tuple(leaf.shape), np.dtype(jax.dtypes.canonicalize_dtype(leaf.dtype)))

    leaves, structure = jax.tree.flatten(observation)
    return {"_structure": structure, "_arrays": tuple(map(describe, leaves))}


def blank_observation(spec: Spec, *leading: int) -> PyTree:
    """Return zeros in the form of an observation, behind the `leading` axes."""
    return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), spec.observation)


def leading_shape(spec: Spec, observation: PyTree, name: str = "observation") -> tuple[int, ...]:
    """Return the batch axes of `observation`, after checking the rest of it against `spec`."""
    leaves, structure = jax.tree.flatten(observation)
    if structure != spec._structure:
        raise UsageError(f"{name} has the structure {structure}, but must have {spec._structure}.")
    found = set()
    for leaf, array in zip(leaves, spec._arrays, strict=True):
        shape = jnp.shape(leaf)
        rank = len(shape) - len(array.shape)
        if rank < 0 or shape[rank:] != array.shape:
            raise UsageError(
                f"{name} has shape {shape}, but one observation has shape {array.shape}."
            )
        found.add(shape[:rank])
    if len(found) > 1:
        raise UsageError(f"The arrays of {name} disagree on their batch axes: {sorted(found)}.")
    return found.pop()


def is_bounded(spec: Spec) -> bool:
    """Tell whether every action bound is finite."""
    return bool(np.all(np.isfinite(spec.action_low + spec.action_high)))


def _centre_and_radius(spec: Spec, like: jax.Array) -> tuple[jax.Array, jax.Array]:
    """An unbounded dimension keeps its own units."""
    low, high = np.asarray(spec.action_low), np.asarray(spec.action_high)
    finite = np.isfinite(low) & np.isfinite(high)
    low, high = np.where(finite, low, -1.0), np.where(finite, high, 1.0)
    return _row((high + low) / 2, like), _row((high - low) / 2, like)


def _row(values: Any, like: jax.Array) -> jax.Array:
    return jnp.broadcast_to(np.asarray(values, np.float32), jnp.shape(like))


def clip_action(spec: Spec, action: jax.Array) -> jax.Array:
    """Clip each dimension to its own bounds."""
    return jnp.clip(action, _row(spec.action_low, action), _row(spec.action_high, action))


def action_from_unit(spec: Spec, unit: jax.Array) -> jax.Array:
    """Map [−1, 1] onto each dimension's own bounds, and clip to them."""
    centre, radius = _centre_and_radius(spec, unit)
    return clip_action(spec, centre + radius * unit)


def action_to_unit(spec: Spec, action: jax.Array) -> jax.Array:
    """Map each dimension's own bounds onto [−1, 1]."""
    centre, radius = _centre_and_radius(spec, action)
    return (action - centre) / radius


def random_action(spec: Spec, key: jax.Array, count: int) -> jax.Array:
    """Draw `count` actions uniformly."""
    if spec.num_actions:
        return jax.random.randint(key, (count,), 0, spec.num_actions, jnp.int32)
    unit = jax.random.uniform(key, (count, *spec.action_shape), jnp.float32, -1.0, 1.0)
    return action_from_unit(spec, unit)
