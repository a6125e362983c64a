"""A torso and a head, with an optional GRU between them."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec, blank_observation, leading_shape
from purejaxrl.core.trees import merge_leading, reset_where, take
from purejaxrl.networks.layers import Dense
from purejaxrl.networks.torso import Torso, as_floats
from purejaxrl.parts.heads import Linear


@dataclasses.dataclass(frozen=True)
class Network:
    """Functions of parameters and observations. With a `carry_size` it is recurrent.

    Torsos and heads always see one batch axis; any others are merged for them.
    """

    spec: Spec
    torso: nn.Module
    head: nn.Module
    carry_size: int = 0

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: jax.Array) -> PyTree:
        """Return new parameters."""
        keys = jax.random.split(key, 3)
        observation = as_floats(self.spec, blank_observation(self.spec, 1))
        x, torso = init_torso(self.torso, keys[0], observation)
        params = {"torso": torso}
        if self.carry_size:
            (x, _), cell = self._cell.init_with_output(keys[1], self.blank_carry(1), x)
            params["cell"] = cell["params"]
        return params | {"head": self.head.init(keys[2], x)["params"]}

    def __call__(self, params: PyTree, observation: PyTree, noise: jax.Array | None = None) -> Any:
        """Return the outputs of a feed-forward network. A `noise` key drives noisy layers."""
        return self._head(params, self._features(params, observation), noise)

    def step(self, params: PyTree, observation: PyTree, carry: PyTree) -> tuple[Any, PyTree]:
        """Return the outputs and the next carry, which is () for a feed-forward network."""
        if not self.carry_size:
            return self(params, observation), ()
        carry = self._advance(params, carry, self._features(params, observation))
        return self._head(params, carry), carry

    def unroll(
        self, params: PyTree, observation: PyTree, carry: PyTree, done: jax.Array
    ) -> tuple[Any, PyTree]:
        """Run over [time, batch], starting afresh after each `done`.

        Also returns the carry after every step, from before any reset: the one with which that
        step's next observation must be read.
        """
        if not self.carry_size:
            return self(params, observation), ()

        def advance(carry: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
            features, ended = step
            carry = self._advance(params, carry, features)
            return reset_where(ended, carry), carry

        _, carries = jax.lax.scan(advance, carry, (self._features(params, observation), done))
        return self._head(params, carries), carries

    def blank_carry(self, rows: int) -> PyTree:
        """Return the carry of new episodes."""
        return jnp.zeros((rows, self.carry_size), jnp.float32) if self.carry_size else ()

    @property
    def _cell(self) -> nn.Module:
        return nn.GRUCell(self.carry_size, parent=None)

    def _advance(self, params: PyTree, carry: jax.Array, features: jax.Array) -> Any:
        return self._cell.apply({"params": params["cell"]}, carry, features)[0]

    def _features(self, params: PyTree, observation: PyTree) -> jax.Array:
        leading = leading_shape(self.spec, observation)
        rows = merge_leading(as_floats(self.spec, observation), len(leading))
        return _split_leading(self.torso.apply({"params": params["torso"]}, rows), leading)

    def _head(self, params: PyTree, features: jax.Array, noise: jax.Array | None = None) -> Any:
        rows = merge_leading(features, features.ndim - 1)
        streams = None if noise is None else {"noise": noise}
        outputs = self.head.apply({"params": params["head"]}, rows, rngs=streams)
        return _split_leading(outputs, features.shape[:-1])


def vector_network(inputs: int, outputs: int) -> Network:
    """Return a small MLP between vectors, for the auxiliary models of an agent."""
    spec = Spec.discrete(jax.ShapeDtypeStruct((inputs,), jnp.float32), 1)
    return Network(spec, Torso(hidden_sizes=(64,)), Linear(outputs))


class _ActionValue(nn.Module):
    torso: nn.Module
    head: nn.Module

    @nn.compact
    def __call__(self, observation: PyTree, action: jax.Array) -> jax.Array:
        if isinstance(self.torso, Torso):
            return self.head(self.torso((observation, action)))
        # A user's torso sees only the observation, so the action joins in a layer of ours.
        features = self.torso(observation)
        joined = Dense(max(64, features.shape[-1]))(jnp.concatenate([features, action], axis=-1))
        return self.head(nn.relu(joined))


@dataclasses.dataclass(frozen=True)
class Critics:
    """`count` independent functions of an observation and a continuous action on [−1, 1]."""

    spec: Spec
    torso: nn.Module
    head: nn.Module
    count: int = 2

    @functools.partial(jax.jit, static_argnums=0)
    def init(self, key: jax.Array) -> PyTree:
        """Return new parameters."""
        observation = as_floats(self.spec, blank_observation(self.spec, 1))
        action = jnp.zeros((1, *self.spec.action_shape), jnp.float32)
        keys = jax.random.split(key, self.count)
        return jax.vmap(lambda key: self._module.init(key, observation, action)["params"])(keys)

    def __call__(self, params: PyTree, observation: PyTree, action: jax.Array) -> jax.Array:
        """Return outputs shaped [critics, batch, ...]."""
        floats = as_floats(self.spec, observation)
        # One after another: on a CPU that stays in cache, where a batched product does not.
        count = len(jax.tree.leaves(params)[0])
        each = ({"params": take(params, index)} for index in range(count))
        return jnp.stack([self._module.apply(one, floats, action) for one in each])

    @property
    def _module(self) -> Any:
        return _ActionValue(self.torso, self.head, parent=None)


def init_torso(torso: nn.Module, key: jax.Array, observation: PyTree) -> tuple[jax.Array, PyTree]:
    """Initialise a torso on a batch of one, and check that it is one that agents can use."""
    features, variables = torso.init_with_output(key, observation)
    name = type(torso).__name__
    if others := sorted(set(variables) - {"params"}):
        raise UsageError(
            f"The network {name} keeps state in {others}, which agents do not update. "
            "Use layers that have parameters only, such as LayerNorm in place of BatchNorm."
        )
    if not isinstance(features, jax.Array) or features.shape[:-1] != (1,):
        raise UsageError(
            f"The network {name} must map a batch of observations to one array shaped "
            f"[batch, features]; for a batch of 1 it gave {jax.tree.map(jnp.shape, features)}."
        )
    return features, variables.get("params", {})


def _split_leading(tree: PyTree, leading: tuple[int, ...]) -> PyTree:
    return jax.tree.map(lambda leaf: leaf.reshape(*leading, *leaf.shape[1:]), tree)
