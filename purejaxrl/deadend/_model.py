"""A fitted model, and the values that it gives."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import numpy as np
from numpy.typing import ArrayLike

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree, Spec
from purejaxrl.data import Dataset
from purejaxrl.data._assembly import NO_ACTION
from purejaxrl.deadend._config import SIDES, Config
from purejaxrl.deadend._encoder import Encoder, Steps
from purejaxrl.deadend._features import Features
from purejaxrl.parts import Network, q_network

_ROWS_PER_CALL = 4096


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """An ensemble of D- and R-networks with all that it needs. Get one from `fit` or `load`.

    Attributes:
        feature_names: The features that it reads, in order.
        actions: The actions that it has values for: those that its training rows took.
    """

    feature_names: tuple[str, ...]
    actions: tuple[int, ...]
    _config: Config = dataclasses.field(repr=False)
    _reading: dict[str, object] = dataclasses.field(repr=False)
    _features: Features = dataclasses.field(repr=False)
    _params: dict[str, PyTree] = dataclasses.field(repr=False)

    def q_values(self, observations: Dataset | ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Give every action its two values in each state.

        Args:
            observations: A `Dataset`, or for a model without an encoder, an unscaled array
                [rows, features] in the order of `feature_names`.

        Returns:
            Q_D in [−1, 0] and Q_R in [0, 1]. Each is float32 [seeds, rows, actions], with the
            last axis in the order of `actions`.
        """
        if isinstance(observations, Dataset):
            states = self._states(observations.with_features(self.feature_names))
        else:
            states = self._features.scaled(self._checked(observations))
        q_d, q_r = np.concatenate([q for _, q in self._q_blocks(states)], axis=2)
        return q_d, q_r

    def _checked(self, observations: ArrayLike) -> np.ndarray:
        if self._encoder:
            raise UsageError("This model builds states from history, so give it a Dataset.")
        array, width = np.asarray(observations, np.float32), len(self.feature_names)
        if array.shape[1:] != (width,) or not len(array) or not np.isfinite(array).all():
            raise UsageError(
                f"The observations must be finite and shaped [rows, {width}]; "
                f"their shape is {array.shape}."
            )
        return array

    @property
    def _encoder(self) -> Encoder | None:
        if self._config.encoder == "none":
            return None
        return Encoder(len(self.feature_names), len(self.actions), self._config.encoder_size)

    @property
    def _spec(self) -> Spec:
        width = self._encoder.size if self._encoder else len(self.feature_names)
        return Spec.discrete(jax.ShapeDtypeStruct((width,), np.float32), len(self.actions))

    @property
    def _network(self) -> Network:
        return q_network(self._spec, self._config.agent("d"))

    def _action_index(self, action: np.ndarray) -> np.ndarray:
        """Map each action to its output of the networks, or to NO_ACTION if they have none."""
        known = np.array(self.actions)
        index = np.minimum(np.searchsorted(known, action), len(known) - 1)
        return np.where(known[index] == action, index, NO_ACTION).astype(np.int32)

    def _steps(self, dataset: Dataset) -> Steps:
        observation = self._features.scaled(dataset.observation)
        return Steps(observation, self._action_index(dataset.action), dataset._last)

    def _states(self, dataset: Dataset) -> np.ndarray:
        steps, encoder = self._steps(dataset), self._encoder
        return encoder.states(self._params["encoder"], steps) if encoder else steps.observation

    def _q_blocks(self, states: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some rows and their values, [D and R, seeds, rows, actions]. All blocks are padded
        to one size, so there is one compilation and no row's values depend on the others."""
        network, params = self._network, jax.device_put([self._params[side] for side in SIDES])
        for start in range(0, len(states), _ROWS_PER_CALL):
            rows = slice(start, start + _ROWS_PER_CALL)
            count = len(states[rows])
            block = np.pad(states[rows], ((0, _ROWS_PER_CALL - count), (0, 0)))
            yield rows, np.stack(_q_values(network, params, block))[:, :, :count]


@functools.partial(jax.jit, static_argnums=0)
def _q_values(network: Network, params: list[PyTree], states: jax.Array) -> list[jax.Array]:
    q_d, q_r = (jax.vmap(network, (0, None))(side, states) for side in params)
    return [q_d.clip(-1, 0), q_r.clip(0, 1)]
