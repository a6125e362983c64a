import functools

import jax
import numpy as np
import pytest

import purejaxrl as rl
from purejaxrl.parts import lambda_returns, td_target
from tests.agents import equations_over_time


@functools.partial(jax.jit, static_argnames="n_step")
def _returns(batch, value, gamma, trace_lambda, n_step=None):
    step = batch.one_step(gamma)
    return lambda_returns(step, value, batch.done, trace_lambda=trace_lambda, n_step=n_step)


def steps(reward, terminated=False, truncated=False):
    reward = np.float32(reward)
    flags = (np.broadcast_to(x, reward.shape).astype(bool) for x in (terminated, truncated))
    return rl.Batch(None, None, reward, None, *flags)


def test_one_step_targets():
    batch = steps([1, 1, 1], terminated=[0, 1, 1], truncated=[1, 1, 0])
    target = jax.jit(lambda value: td_target(batch.one_step(0.9), value))
    np.testing.assert_allclose(target(np.float32([10, 10, np.nan])), [10, 1, 1])


def test_a_trace_stops_at_a_time_limit():
    batch = steps([1, 100, 0], truncated=[1, 0, 0])
    assert _returns(batch, np.float32([10, 0, 0]), 0.9, 1.0)[0] == pytest.approx(10)


def test_lambda_zero_reads_each_steps_own_next_value():
    np.testing.assert_array_equal(
        _returns(steps([0] * 3), np.float32([1, 2, 3]), 1.0, 0.0), [1, 2, 3]
    )


def test_a_terminal_value_is_never_read():
    batch = steps([1, 2, 4], terminated=[0, 1, 0])
    np.testing.assert_allclose(_returns(batch, np.float32([0, np.nan, 0]), 1.0, 0.5), [2, 2, 4])


@pytest.mark.parametrize("n_step", [None, 1, 2, 7, 8])
def test_lambda_returns_equal_the_forward_view(n_step):
    random = np.random.default_rng(0)
    reward, value = random.standard_normal((2, 8, 30), np.float32)
    batch = steps(reward, *(random.random((2, 8, 30)) < 0.12))
    for trace_lambda in (0.0, 0.7, 1.0):
        expected = equations_over_time.lambda_returns(batch, value, 0.9, trace_lambda, n_step)
        found = _returns(batch, value, 0.9, trace_lambda, n_step)
        np.testing.assert_allclose(found, expected, atol=1e-5)
