import jax
import numpy as np
import pytest

import purejaxrl as rl

KEY = jax.random.key(0)


def speeds_after_a_push(env):
    """Push an upright pole at rest to the right, for one step."""
    state = env.reset(KEY)
    still = dict.fromkeys(("x", "x_dot", "theta", "theta_dot"), 0.0)
    state = state.replace(inner=state.inner.replace(**still))
    return env.step(KEY, state, 1)[1].next_observation[1::2]


def by_barto(masscart=1.0, masspole=0.1, length=0.5):
    total = masscart + masspole
    angular = -10 / total / (length * (4 / 3 - masspole / total))
    return 0.02 * np.array([(10 - masspole * length * angular) / total, angular])


@pytest.mark.parametrize("name", ["masscart", "masspole", "length"])
def test_cartpole_follows_its_masses_and_length(name):
    def traced(value):
        changed = rl.preset("dqn", "CartPole-v1").with_settings({f"env.{name}": value})
        return speeds_after_a_push(changed.env)

    wanted = by_barto(**{name: 2.0})
    made = rl.make_env("CartPole-v1", **{name: 2.0})
    np.testing.assert_allclose(speeds_after_a_push(made), wanted, rtol=1e-5)
    np.testing.assert_allclose(jax.jit(traced)(2.0), wanted, rtol=1e-5)


def test_a_later_change_keeps_the_earlier_one():
    def changed_twice(masspole):
        first = rl.preset("dqn", "CartPole-v1").with_settings({"env.masspole": masspole})
        return speeds_after_a_push(first.with_settings({"env.length": 3.0}).env)

    for function in (changed_twice, jax.jit(changed_twice)):
        np.testing.assert_allclose(function(0.7), by_barto(1.0, 0.7, 3.0), rtol=1e-5)


def test_parameters_replaced_by_hand_count_too():
    env = rl.make_env("CartPole-v1")
    longer = env.replace(params=env.params.replace(length=1.0))
    np.testing.assert_allclose(speeds_after_a_push(longer), by_barto(length=1.0), rtol=1e-5)
    heavier = env.replace(params=env.params.replace(total_mass=2.0))
    with pytest.raises(rl.UsageError, match=r"follows from env\.masscart"):
        rl.run(rl.preset("dqn", heavier))


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("CartPole-v1", {"total_mass": 3.0}),
        ("Acrobot-v1", {"link_length_2": 2.0}),
        ("Asterix-MinAtar", {"shot_cool_down": 2}),
        ("Seaquest-MinAtar", {"ramp_interval": 2}),
    ],
)
def test_a_parameter_without_effect_is_refused(env, options):
    with pytest.raises(rl.UsageError, match=f"env.{next(iter(options))} .* no effect"):
        rl.make_env(env, **options)
