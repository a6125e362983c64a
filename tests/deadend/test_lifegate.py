import jax
import numpy as np
import pytest
from matplotlib import pyplot

import purejaxrl as rl
from purejaxrl.envs import lifegate
from purejaxrl.envs.lifegate import GRID, exact_q_values


def play(policy, episodes, steps, **options):
    """Return [episodes, steps] transitions, and which belong to the first episode."""
    env = rl.make_env("LifeGate", **options)

    def step(state, keys):
        state, moved = env.step(keys[0], state, policy(keys[1], state.inner.position))
        return state, moved.replace(extras={"position": state.inner.position})

    keys = jax.random.split(jax.random.key(0), (episodes, steps + 1, 2))
    run = jax.jit(jax.vmap(lambda keys: jax.lax.scan(step, env.reset(keys[0, 0]), keys[1:])[1]))
    moved = jax.device_get(run(keys))
    done = moved.terminated | moved.truncated
    return moved, np.cumsum(done, axis=1) == done


def test_exact_values_are_the_known_ones():
    values = np.max(exact_q_values(), axis=-1)
    known = {(2, 9): (-0.3347, 0.6367), (4, 9): (-0.6848, 0.3016), (0, 5): (0, 0.9569)}
    for (x, y), pair in known.items():
        np.testing.assert_allclose(values[:, y, x], pair, atol=5e-5)
    np.testing.assert_allclose(values[:, GRID == "d"].T, [[-1, 0]] * 20, atol=1e-9)


def test_the_best_policy_wins_as_often_as_value_iteration_says():
    # Without discounting, waiting for ever in a safe cell ties with going on, so "up" wins ties.
    values = np.nan_to_num(exact_q_values()[1]) + np.array([0, 1e-5, 0, 0, 0])
    best = jax.numpy.argmax(values, axis=-1)
    moved, first = play(lambda _, position: best[position[1], position[0]], 3000, 100)
    assert np.all(moved.observation[:, 0] == [2, 9])
    assert np.sum(first & (moved.reward == 1)) / 3000 == pytest.approx(0.6367, abs=0.03)
    np.testing.assert_array_equal(moved.terminated, moved.reward != 0)


def test_spread_starts_cover_the_grid_and_history_gives_back_a_hidden_position():
    options = {"spread_starts": True, "changes_only": True}
    moved, first = play(lambda key, _: jax.random.randint(key, (), 0, 5), 1500, 8, **options)
    position = moved.observation[:, 0].copy()
    starts = {GRID[y, x] + f"{x}{y}" for x, y in position.astype(int)}
    assert len(starts) == 77 and {start[0] for start in starts} == set(".Sd")
    for step in range(1, 8):
        alive = first[:, step]
        seen = moved.observation[alive, step]
        assert np.all((seen == -1).any(1))
        position[alive] = np.where(seen == -1, position[alive], seen)
        np.testing.assert_array_equal(position[alive], moved.extras["position"][alive, step - 1])


def test_render_marks_the_agent():
    env, params = lifegate.make()
    figure, axes = env.render(lifegate.State(0, np.array([3, 7]), np.ones(2, bool)), params)
    assert axes.lines[0].get_xydata().tolist() == [[3, 7]]
    pyplot.close(figure)


def test_a_drift_that_is_no_chance_is_refused():
    with pytest.raises(rl.UsageError, match=r"env.drift is a chance"):
        rl.make_env("LifeGate", drift=40)
