"""The `Spec` of a gymnax environment, from what it really emits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import ArraySpec, PyTree, Spec

# These emit only 0 and 1, as float32, so they are stored as uint8. They are listed by name
# because declared bounds of 0 and 1 would not rule out fractions.
_BINARY_GRIDS = {
    *(
        f"{game}-MinAtar"
        for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
    ),
    "Catch-bsuite",
    "DeepSea-bsuite",
}
_STEPS_TO_CHECK_A_DECLARATION = 64


def describe(name: str, env: Any, params: PyTree) -> tuple[Spec, tuple[int, ...]]:
    """Return the spec, and the shape in which the environment takes an action."""
    # Only the spaces are built here: in this context, tracing a reset would also run it.
    with jax.ensure_compile_time_eval():
        actions, space = env.action_space(params), _observation_space(env, params)
    if not hasattr(actions, "n") and not hasattr(actions, "low"):
        raise UsageError(f"{name} has {type(actions).__name__} actions; use Discrete or Box.")
    # Declared shapes and dtypes are wrong for several of gymnax's own environments.
    observation, _ = jax.eval_shape(lambda: env.reset(jax.random.key(0), params))

    _check_step(name, env, params)
    declared = getattr(env, "observation_dtype", np.uint8 if name in _BINARY_GRIDS else None)
    arrays = _arrays(observation, space, declared)
    if hasattr(env, "observation_dtype"):
        with jax.ensure_compile_time_eval():
            _check_declaration(name, env, params, arrays)
    if hasattr(actions, "n"):
        return Spec.discrete(arrays, int(actions.n)), ()
    shape = tuple(int(size) for size in np.atleast_1d(actions.shape))
    low, high = (np.broadcast_to(np.asarray(x), shape) for x in (actions.low, actions.high))
    return Spec.continuous(arrays, low, high), shape


def _observation_space(env: Any, params: PyTree) -> Any:
    try:
        return env.observation_space(params)
    except (AttributeError, NotImplementedError):
        return None  # It would only tell which observations are indices.


def _arrays(observation: PyTree, space: Any, dtype: Any) -> PyTree:
    parts = getattr(space, "spaces", None)
    if parts is not None and isinstance(observation, dict):
        items = ((key, _arrays(x, parts.get(key), dtype)) for key, x in observation.items())
        return type(observation)(items)
    if parts is not None and type(observation) in (tuple, list):
        pairs = zip(observation, parts, strict=True)
        return type(observation)(_arrays(x, part, dtype) for x, part in pairs)
    categories = int(space.n) if hasattr(space, "n") else None
    return jax.tree.map(
        lambda x: ArraySpec(x.shape, np.dtype(dtype or x.dtype), categories), observation
    )


def _random_step(env: Any, params: PyTree, key: jax.Array, state: PyTree) -> Any:
    return env.step(key, state, env.action_space(params).sample(key), params)


def _check_step(name: str, env: Any, params: PyTree) -> None:
    from gymnax.environments.environment import Environment

    if type(env).step is Environment.step:
        return

    def first_step(key: jax.Array) -> Any:
        return _random_step(env, params, key, env.reset(key, params)[1])

    results = jax.eval_shape(first_step, jax.random.key(0))
    if len(results) != 6 or "final_observation" not in results[5]:
        raise UsageError(
            f"{name}.step must return (observation, state, reward, terminated, truncated, info) "
            "with info['final_observation'], as in gymnax 1.1. Implement step_env and inherit step."
        )


def _check_declaration(name: str, env: Any, params: PyTree, arrays: PyTree) -> None:
    def step(state: PyTree, key: jax.Array) -> tuple[PyTree, PyTree]:
        observation, state, *_, info = _random_step(env, params, key, state)
        return state, (observation, info["final_observation"])

    keys = jax.random.split(jax.random.key(0), _STEPS_TO_CHECK_A_DECLARATION)
    first, state = env.reset(keys[0], params)
    # A short episode may never reach an index that would wrap around.
    indices = [np.arange(array.categories or 0) for array in jax.tree.leaves(arrays)]
    for leaf in jax.tree.leaves((first, jax.lax.scan(step, state, keys)[1], indices)):
        if not np.array_equal(leaf, jnp.asarray(leaf).astype(env.observation_dtype)):
            raise UsageError(
                f"{name} declares observation_dtype {np.dtype(env.observation_dtype)}, but emits "
                "values that it cannot hold. The declaration covers every array of the "
                "observation: widen it, or remove it and emit only some arrays in that type."
            )
