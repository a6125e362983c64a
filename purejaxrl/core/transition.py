"""Experience: as it is collected, and as an update receives it."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec, leading_shape


class Transition(struct.PyTreeNode):
    """Steps of experience, with the same leading axes on every array.

    `next_observation` is the one from before any reset. `terminated` cuts the bootstrap;
    either ending cuts traces and windows and resets recurrent state. `extras` holds what the
    agent's `act` returned beside the action.
    """

    observation: PyTree
    action: jax.Array
    reward: jax.Array
    next_observation: PyTree
    terminated: jax.Array
    truncated: jax.Array
    extras: dict[str, PyTree] = struct.field(default_factory=dict)

    @property
    def done(self) -> jax.Array:
        """Whether the episode ended here, in either way."""
        return jnp.logical_or(self.terminated, self.truncated)


class Lookahead(struct.PyTreeNode):
    """What a target is built from: `reward` + `discount` · V(`next_observation`).

    `steps` is the number of steps k really taken, and `discount` is γᵏ, or 0 after termination.
    """

    reward: jax.Array
    discount: jax.Array
    next_observation: PyTree
    steps: jax.Array


class Batch(Transition):
    """Transitions drawn from a memory. The inherited fields always describe a single step.

    `n_step` is the view over several steps, `weight` the importance weight, and `is_demo` marks
    demonstrations. Each is None where the memory has none.
    """

    n_step: Lookahead | None = None
    weight: jax.Array | None = None
    is_demo: jax.Array | None = None

    def one_step(self, gamma: float | jax.Array) -> Lookahead:
        """Return the view over a single step."""
        discount = jnp.where(self.terminated, 0.0, gamma).astype(jnp.float32)
        steps = jnp.ones(discount.shape, jnp.int32)
        return Lookahead(self.reward, discount, self.next_observation, steps)

    def lookahead(self, gamma: float | jax.Array) -> Lookahead:
        """Return the n-step view if there is one, else the one-step view."""
        return self.one_step(gamma) if self.n_step is None else self.n_step

    def mean(self, losses: jax.Array) -> jax.Array:
        """Average per-sample losses, each times its importance weight."""
        # Any other shape could broadcast against the weights, and so undo them.
        if self.weight is not None and jnp.shape(losses) != jnp.shape(self.weight):
            raise UsageError(
                f"batch.mean takes one loss a sample, shaped {jnp.shape(self.weight)}, "
                f"not {jnp.shape(losses)}. Sum over any other axes first."
            )
        return jnp.mean(losses if self.weight is None else self.weight * losses)


def as_batch(transitions: Transition) -> Batch:
    """View plain transitions as a batch."""
    if isinstance(transitions, Batch):
        return transitions
    return Batch(*(getattr(transitions, f.name) for f in dataclasses.fields(Transition)))


def checked_batch(spec: Spec, transitions: Transition, *, over_time: bool = False) -> Batch:
    """Return `transitions` as a batch in the library's dtypes, or say what is wrong with it.

    A stray axis would broadcast into a wrong target without any error, so none is let through.
    """
    if not isinstance(transitions, Transition):
        raise UsageError(
            f"The batch must be a Transition or a Batch, not {type(transitions).__name__}."
        )
    batch = as_batch(transitions)
    leading = leading_shape(spec, batch.observation, "batch.observation")
    if len(leading) != 1 + over_time or 0 in leading:
        axes = "[time, environments, ...]" if over_time else "[batch, ...]"
        raise UsageError(
            f"This agent takes batches shaped {axes}, but batch.observation has the leading "
            f"axes {leading}."
        )
    for name, shape in _shapes(spec, batch).items():
        expected = (*leading, *spec.action_shape) if name == "action" else leading
        if shape != expected:
            raise UsageError(
                f"batch.{name} has shape {shape}, but must have {expected} to match "
                "batch.observation."
            )
    if spec.num_actions and not jnp.issubdtype(jnp.result_type(batch.action), jnp.integer):
        raise UsageError("batch.action must hold integers, because the actions are discrete.")
    return batch.replace(
        action=jnp.asarray(batch.action, jnp.int32 if spec.num_actions else jnp.float32),
        reward=jnp.asarray(batch.reward, jnp.float32),
        terminated=jnp.asarray(batch.terminated, bool),
        truncated=jnp.asarray(batch.truncated, bool),
    )


def _shapes(spec: Spec, batch: Batch) -> dict[str, tuple[int, ...]]:
    names = ("action", "reward", "terminated", "truncated", "weight", "is_demo")
    arrays = {name: getattr(batch, name) for name in names}
    observations = {"next_observation": batch.next_observation}
    if batch.n_step is not None:
        arrays |= {f"n_step.{n}": getattr(batch.n_step, n) for n in ("reward", "discount", "steps")}
        observations["n_step.next_observation"] = batch.n_step.next_observation
    return {name: jnp.shape(x) for name, x in arrays.items() if x is not None} | {
        name: leading_shape(spec, x, f"batch.{name}") for name, x in observations.items()
    }
