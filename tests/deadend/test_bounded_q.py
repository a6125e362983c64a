import jax
import numpy as np
import pytest

from purejaxrl import Batch, Spec, Torso
from purejaxrl.agents import bounded_q

EYE = np.eye(2, dtype=np.float32)
ONLINE = np.float32([[0.2, -0.4], [1.5, 2.0]])
TARGET = np.float32([[0.0, 0.0], [3.0, -0.5]])
# Both go from state 0 to state 1; the second is terminal and counts double.
BATCH = Batch(
    observation=EYE[[0, 0]],
    action=np.array([0, 1]),
    reward=np.float32([-0.75, 4.0]),
    next_observation=EYE[[1, 1]],
    terminated=np.array([False, True]),
    truncated=np.array([True, False]),
    weight=np.float32([1, 2]),
)


def tabular(**settings):
    """With one-hot observations and no hidden layer, the kernel is the table of values."""
    config = bounded_q.Config(network=Torso(hidden_sizes=()), **settings)
    state = bounded_q.init(jax.random.key(0), Spec.discrete(EYE[0], 2), config)

    def table(values):
        return jax.tree.map(lambda leaf: values if leaf.ndim == 2 else 0 * leaf, state.params)

    return state.replace(params=table(ONLINE), target_params=table(TARGET))


@pytest.mark.parametrize(
    ("side", "double", "errors"),
    [
        ("negative", True, [-1 - 0.2, 0 + 0.4]),  # −0.75 − 0.5 is kept in range.
        ("negative", False, [-0.75 - 0.2, 0 + 0.4]),  # The next value 3 counts as 0.
        ("positive", True, [0 - 0.2, 1 + 0.4]),
        ("both", False, [0.25 - 0.2, 1 + 0.4]),
    ],
)
def test_the_loss_matches_targets_worked_by_hand(side, double, errors):
    size = np.abs(errors)
    huber = np.where(size < 1, size**2 / 2, size - 0.5)
    loss = bounded_q.loss(tabular(side=side, double=double), BATCH)
    assert loss == pytest.approx(np.mean(huber * [1, 2]))


def test_update_reports_the_loss_from_before_its_step_and_lowers_it():
    state = tabular(side="negative")
    after, metrics = bounded_q.update(state, BATCH)
    assert metrics["loss"] == pytest.approx(bounded_q.loss(state, BATCH))
    assert bounded_q.loss(after, BATCH) < metrics["loss"]


def test_values_are_clipped_when_read_but_the_clip_makes_no_ties():
    state = tabular(side="positive")
    np.testing.assert_allclose(bounded_q.q_values(state, EYE), [[0.2, 0], [1, 1]])
    assert bounded_q.greedy_actions(state, EYE).tolist() == [0, 1]
