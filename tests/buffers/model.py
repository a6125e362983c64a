"""A replay in plain Python. Every step carries an id, by which a drawn row is looked up."""

import dataclasses

import jax
import numpy as np

import purejaxrl as rl


def observation(ids):
    """One leaf for each way in which the buffer stores them."""
    ids = np.asarray(ids)
    return {
        "id": np.int32(ids),
        "bytes": np.uint8((ids[..., None, None] + np.arange(6).reshape(2, 3)) % 256),
        "wide": np.float32(ids[..., None] / 7 + np.arange(40)),
    }


def transitions(ids, reward=0.0, terminated=False, truncated=False):
    ids = np.asarray(ids)

    def full(value, dtype):
        return np.broadcast_to(value, ids.shape).astype(dtype)

    return rl.Transition(
        observation=observation(ids),
        action=np.int32(ids % 3),
        reward=full(reward, np.float32),
        next_observation=observation(ids + 10_000),
        terminated=full(terminated, bool),
        truncated=full(truncated, bool),
        extras={"carry": np.float32(-ids[..., None] * np.ones(2))},
    )


EXAMPLE = transitions(0)


@dataclasses.dataclass
class Model:
    """Ids count up from 0 in the order of writing; those of demonstrations are negative."""

    random: np.random.Generator
    capacity: int
    num_envs: int
    n_step: int = 1
    sequence_length: int | None = None
    combined: int = 0
    written: int = 0
    steps: dict = dataclasses.field(default_factory=dict)

    def _record(self, ids):
        reward = self.random.standard_normal(ids.shape, np.float32)
        terminated, truncated = self.random.random((2, *ids.shape)) < 0.15
        for id, *step in zip(ids.flat, reward.flat, terminated.flat, truncated.flat, strict=True):
            self.steps[id] = step
        return transitions(ids, reward, terminated, truncated)

    def demonstrate(self, count):
        return self._record(np.arange(-count, 0))

    def add(self, *time):
        ids = self.written + np.arange(np.prod([*time, self.num_envs]))
        self.written += len(ids)
        return self._record(ids.reshape(*time, self.num_envs))

    def run_from(self, id, length):
        """The ids of the same environment from `id` on, as far as they have been written."""
        later = range(id, 0) if id < 0 else range(id, self.written, self.num_envs)
        return list(later[:length])

    def drawable(self):
        """Oldest first."""
        held = [id for id in self.steps if id < 0 or id >= self.written - self.capacity]
        length = self.sequence_length or 1
        return [id for id in held if len(self.run_from(id, length)) == length]

    def lookahead(self, id, most, gamma):
        total = 0.0
        for k, last in enumerate(self.run_from(id, most), 1):
            reward, terminated, truncated = self.steps[last]
            total += gamma ** (k - 1) * reward
            if terminated or truncated:
                break
        return total, 0.0 if terminated else gamma**k, last, k

    def check(self, batch, gamma):
        """Check every field of every row, and return the ids that were drawn."""
        ids = batch.observation["id"]
        first = ids[0] if self.sequence_length else ids
        if self.sequence_length:
            assert ids.T.tolist() == [self.run_from(id, self.sequence_length) for id in first]
        fields = np.array([self.steps[id] for id in ids.flat]).T.reshape(3, *ids.shape)
        stored = rl.Transition(*(getattr(batch, f.name) for f in dataclasses.fields(EXAMPLE)))
        assert_same(stored, transitions(ids, *fields))
        assert_same(batch.is_demo, ids < 0 if -1 in self.steps else None)
        assert (batch.n_step is None) == (self.n_step == 1)
        view = batch.n_step
        for index, id in np.ndenumerate(ids if view else []):
            left = self.sequence_length - index[0] if self.sequence_length else self.n_step
            reward, discount, last, steps = self.lookahead(id, min(self.n_step, left), gamma)
            assert abs(view.reward[index] - reward) < 1e-5
            assert abs(view.discount[index] - discount) < 1e-6
            assert (view.next_observation["id"][index], view.steps[index]) == (last + 10_000, steps)
        newest = [id for id in self.drawable() if id >= 0][::-1][: self.combined]
        assert first[: len(newest)].tolist() == newest
        return first[self.combined :]


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)
