"""Targets from rewards and values. Time is the first axis."""

import chex
import jax
import jax.numpy as jnp

from purejaxrl.core.transition import Lookahead


def bootstrap(reward: jax.Array, discount: jax.Array, value: jax.Array) -> jax.Array:
    """Return r + g·v. Where g is 0 the value is not read, so a NaN there does no harm."""
    chex.assert_equal_shape([reward, discount])
    return reward + jnp.where(discount == 0, 0.0, discount * value)


def td_target(ahead: Lookahead, next_value: jax.Array) -> jax.Array:
    """Return the target of a lookahead, as a constant."""
    chex.assert_equal_shape([ahead.reward, next_value])
    return jax.lax.stop_gradient(bootstrap(ahead.reward, ahead.discount, next_value))


def lambda_returns(
    step: Lookahead,
    next_value: jax.Array,
    done: jax.Array,
    *,
    trace_lambda: float | jax.Array,
    n_step: int | None = None,
) -> jax.Array:
    """Return Gₜ = rₜ + gₜ·((1 − λ)·v′ₜ + λ·Gₜ₊₁), as a constant.

    `next_value[t]` is the value of step t's own next observation. The trace stops at either
    ending, at the end of the rollout, and after `n_step` steps if that is given.
    """
    chex.assert_equal_shape([step.reward, next_value, done])
    stops = done.at[-1].set(True)
    steps = (step.reward, step.discount, next_value, stops)

    def extend(later: jax.Array, now: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        reward, discount, value, stop = now
        mixed = jnp.where(stop, value, (1 - trace_lambda) * value + trace_lambda * later)
        return (bootstrap(reward, discount, mixed),) * 2

    if n_step is None or n_step >= len(done):
        _, returns = jax.lax.scan(extend, jnp.zeros_like(next_value[0]), steps, reverse=True)
    else:
        returns = jax.lax.fori_loop(
            1,
            n_step,
            lambda _, shorter: extend(jnp.roll(shorter, -1, axis=0), steps)[0],
            td_target(step, next_value),
        )
    return jax.lax.stop_gradient(returns)


def window_return(
    reward: jax.Array,
    terminated: jax.Array,
    done: jax.Array,
    available: jax.Array,
    gamma: float | jax.Array,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Sum windows of steps, up to the first ending or the number of steps `available`.

    Returns the discounted reward, the discount of the bootstrap, and the steps taken.
    """
    total = jnp.zeros(available.shape, jnp.float32)
    discount = jnp.ones_like(total)
    steps = jnp.zeros(available.shape, jnp.int32)
    running = jnp.ones(available.shape, bool)
    for k in range(len(reward)):
        total = jnp.where(running, total + discount * reward[k], total)
        discount = jnp.where(running, jnp.where(terminated[k], 0.0, discount * gamma), discount)
        steps += running
        running &= ~done[k] & (k + 1 < available)
    return total, discount, steps
