"""States from history: a GRU over (observation, previous action).

It is trained to predict the next observation and the reward of the action taken, then frozen.
The reward is a departure from the paper: without it, what shows only in the outcome is forgotten.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxrl.core.agent import Metrics
from purejaxrl.core.settings import as_arrays
from purejaxrl.core.spec import ArraySpec, PyTree, Spec
from purejaxrl.core.trees import take
from purejaxrl.data._assembly import NO_ACTION
from purejaxrl.deadend._config import Config
from purejaxrl.deadend._offline import advance, checkpoints, random_key
from purejaxrl.networks.torso import Torso
from purejaxrl.parts import LearningConfig, LinearHead, Network, State

_LEARNING_RATE = 5e-3
_WINDOWS_PER_BATCH = 32
_WINDOWS_PER_CHECK = 128
_MOST_LANES, _STEPS_PER_CALL = 256, 64


class Steps(NamedTuple):
    """Whole trajectories, one after another, with scaled features."""

    observation: Any
    action: Any
    last: Any
    reward: Any = None
    next_observation: Any = None  # NaN where it is unknown.

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what the GRU reads at each row."""
        previous = np.roll(np.where(self.last, NO_ACTION, self.action), 1)
        return self.observation, previous.astype(np.int32)


class _NoHead(nn.Module):
    def __call__(self, carry: jax.Array) -> jax.Array:
        return carry


@dataclasses.dataclass(frozen=True)
class Encoder:
    """Functions of the GRU's parameters. The predictor is only for training, and is not kept."""

    features: int
    actions: int
    size: int

    @property
    def gru(self) -> Network:
        observation = ArraySpec((self.features,), np.dtype(np.float32))
        previous_action = ArraySpec((), np.dtype(np.int32), self.actions)
        spec = Spec.discrete((observation, previous_action), self.actions)
        return Network(spec, Torso(hidden_sizes=(self.size,)), _NoHead(), self.size)

    @property
    def predictor(self) -> Network:
        return Network.mlp(self.size + self.actions, self.features + 1)

    def init(self, key: jax.Array) -> PyTree:
        """Return new parameters."""
        params = dataclasses.replace(self.gru, head=LinearHead()).init(key)
        return {part: params[part] for part in ("torso", "cell")}

    def states(self, params: PyTree, steps: Steps) -> np.ndarray:
        """Return the state at each row, which depends on that row and earlier ones only.

        Whole trajectories are laid end to end in lanes, so that none is padded to the longest.
        """
        count, inputs = len(steps.last), steps.inputs()
        starts: Any = np.flatnonzero(np.roll(steps.last, 1))
        lanes = min(_MOST_LANES, 2 ** (len(starts).bit_length() - 1))
        wanted = np.arange(lanes + 1) * count // lanes
        bounds = np.append(starts, count)[np.searchsorted(starts, wanted)]
        states = np.empty((count, self.size), np.float32)
        carry = np.zeros((lanes, self.size), np.float32)
        for offset in range(0, np.diff(bounds).max(), _STEPS_PER_CALL):
            rows = bounds[:-1] + offset + np.arange(_STEPS_PER_CALL)[:, None]
            real, rows = rows < bounds[1:], np.minimum(rows, count - 1)
            last = steps.last[rows]
            carries = np.asarray(self._unroll(params, take(inputs, rows), carry, last))
            states[rows[real]] = carries[real]
            carry = carries[-1] * ~last[-1, :, None]
        return states

    @functools.partial(jax.jit, static_argnums=0)
    def next_states(
        self, params: PyTree, states: jax.Array, action: jax.Array, following: jax.Array
    ) -> jax.Array:
        """Return the states after one more action and observation."""
        return self.gru.step(params | {"head": {}}, (following, action), states)[1]

    @functools.partial(jax.jit, static_argnums=0)
    def _unroll(self, params: PyTree, inputs: PyTree, carry: jax.Array, last: jax.Array) -> Any:
        return self.gru.unroll(params | {"head": {}}, inputs, carry, last)[1]

    def loss(self, params: PyTree, _: State, batch: tuple[PyTree, Steps]) -> tuple[Any, Metrics]:
        """Return the squared errors of the predictions over windows, [time, batch]."""
        inputs, steps = batch
        blank = self.gru.initial_carry(steps.last.shape[1])
        states = self._unroll(params["gru"], inputs, blank, steps.last)
        action = jax.nn.one_hot(steps.action, self.actions)
        predicted = self.predictor(params["predictor"], jnp.concatenate([states, action], -1))
        known = ~jnp.isnan(steps.next_observation)
        errors = jnp.where(known, predicted[..., :-1] - jnp.nan_to_num(steps.next_observation), 0)
        return jnp.mean(errors**2) + jnp.mean((predicted[..., -1] - steps.reward) ** 2), {}


class Windows(struct.PyTreeNode):
    """A fixed memory of windows. One that outlasts its trajectory runs on into the next, with the
    carry reset, so no work goes into padding. A long trajectory has several starts."""

    rows: tuple[PyTree, Steps]
    starts: jax.Array
    length: int = struct.field(pytree_node=False)

    @classmethod
    def create(cls, steps: Steps, window: int) -> "Windows":
        lengths = np.diff(np.flatnonzero(steps.last), prepend=-1)
        age = np.arange(len(steps.last)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        starts = jnp.asarray(np.flatnonzero(age % window == 0), jnp.int32)
        return jax.device_put(cls((steps.inputs(), steps), starts, int(min(window, lengths.max()))))

    def sample(self, key: jax.Array, count: int) -> tuple[PyTree, Steps]:
        starts = jax.random.choice(key, self.starts, (1, count))
        return take(self.rows, (starts + jnp.arange(self.length)[:, None]) % len(self.rows[1].last))

    def draw(self, key: jax.Array, gamma: jax.Array, progress: jax.Array) -> tuple[Any, None]:
        return self.sample(key, _WINDOWS_PER_BATCH), None

    def feed_back(self, drawn: None, metrics: Metrics) -> "Windows":
        return self


@functools.partial(jax.jit, static_argnums=0)
def _first_state(encoder: Encoder, key: jax.Array, config: LearningConfig) -> State:
    key, gru_key, predictor_key = jax.random.split(key, 3)
    params = {"gru": encoder.init(gru_key), "predictor": encoder.predictor.init(predictor_key)}
    return State.create(key, encoder.gru.spec, as_arrays(config), params)


@functools.partial(jax.jit, static_argnums=0)
def _train_until(
    encoder: Encoder, state: State, memories: dict[str, Windows], stop: jax.Array
) -> tuple[State, Metrics]:
    def update(state: State, batch: Any) -> tuple[State, Metrics]:
        state, metrics = state.minimize(encoder.loss, batch)
        return state.replace(updates=state.updates + 1), metrics

    state = advance(update, state, memories["training"], state.key, state.updates, stop)
    return state, {
        part: encoder.loss(state.params, state, memory.sample(state.key, _WINDOWS_PER_CHECK))[0]
        for part, memory in memories.items()
    }


def train_encoder(
    encoder: Encoder, parts: dict[str, Steps], config: Config, tell: Callable[[int], None]
) -> tuple[PyTree, dict[str, np.ndarray]]:
    """Return the final parameters, and each part's loss at every one of `checkpoints`."""
    learning = LearningConfig(
        learning_rate=_LEARNING_RATE,
        learning_rate_decay=1.0,
        schedule_updates=float(config.encoder_updates),
        max_grad_norm=1.0,
    )
    state = _first_state(encoder, random_key(config.seed, "encoder"), learning)
    memories = {part: Windows.create(steps, config.encoder_window) for part, steps in parts.items()}
    history = []
    for stop in checkpoints(config.encoder_updates):
        state, losses = _train_until(encoder, state, memories, stop)
        history.append(jax.device_get(losses))
        tell(int(stop))
    return jax.device_get(state.params["gru"]), jax.tree.map(lambda *xs: np.stack(xs), *history)
