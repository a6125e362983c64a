"""From a name, a function or an object to an `Env`."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from purejaxrl.core.errors import UsageError, unknown_name
from purejaxrl.core.imports import import_path, load_object, require_path
from purejaxrl.core.settings import coerce
from purejaxrl.core.spec import PyTree
from purejaxrl.envs import playground
from purejaxrl.envs.adapter import Definition, Env, Origin, Simulator
from purejaxrl.envs.fingerprint import fingerprint
from purejaxrl.envs.quirks import check_effect, has_effect, make_gymnax
from purejaxrl.envs.spaces import describe

_SCALARS = (bool, int, float, str)
Factory = Callable[..., tuple[Simulator, PyTree]]
EnvSource = str | Factory | tuple[Simulator, PyTree]

_OUR_FACTORIES: dict[str, str] = {"LifeGate": "purejaxrl.envs.lifegate:make"}
"""The environments that are not gymnax's, by import path so that they load only when used."""


def env_ids() -> list[str]:
    """Return the names that `make_env` knows."""
    import gymnax  # Slow to import, and not needed by those who bring their own loop.

    return [*gymnax.registered_envs, *_OUR_FACTORIES, *playground.IDS]


def make_env(id: EnvSource, /, **options: Any) -> Env:
    """Build an environment.

    Args:
        id: A gymnax id, a name from `purejaxrl list`, `"module:function"`, a function that
            returns `(env, params)` as `gymnax.make` does, or such a pair itself.
        **options: Arguments of the environment's constructor, or fields of its parameters.

    Returns:
        One environment, as a pytree whose leaves are its parameters.
    """
    # Under jit, an environment's constants must still be values, not tracers.
    with jax.ensure_compile_time_eval():
        name, inner, params = _make(id, options)
        identity = fingerprint(inner)
    spec, action_shape = describe(name, inner, params)
    definition = Definition(inner, identity, spec, action_shape)
    return Env(params, definition, Origin(name, options, id, params))


def _make(id: EnvSource, options: dict[str, Any]) -> tuple[str, Simulator, PyTree]:
    name, factory, arguments = _resolve(id)
    check_effect(name, options)
    given = {
        key: _like(key, arguments[key], value) for key, value in options.items() if key in arguments
    }
    rest = {key: value for key, value in options.items() if key not in arguments}
    if "**" in arguments:
        given, rest = options, {}
    inner, params = _build(name, factory, given)
    return name, inner, _with_fields(params, rest, known=list(arguments))


def env_options(env: Env) -> dict[str, Any]:
    """Return the options that make `env` again, with any parameters replaced since."""
    options = dict(env._origin.options)
    for field in dataclasses.fields(env.params):
        now, before = (getattr(params, field.name) for params in (env.params, env._origin.params))
        if isinstance(now, jax.core.Tracer):
            if has_effect(env._origin.id, field.name):
                options[field.name] = now
        elif fingerprint(now) != fingerprint(before):
            check_effect(env._origin.id, [field.name])
            options[field.name] = now
    return options


def with_options(env: Env, options: dict[str, Any]) -> Env:
    """Return `env` with some options changed."""
    if not options:
        return env
    fields = {field.name for field in dataclasses.fields(env.params)}
    if any(isinstance(x, jax.core.Tracer) for x in options.values()) and options.keys() <= fields:
        check_effect(env._origin.id, options)
        params = dataclasses.replace(env.params, **options)
        with jax.ensure_compile_time_eval():
            changed = dataclasses.replace(env._origin.params, **options)
            bounds = vars(env._definition.inner.action_space(changed)).values()
        if any(isinstance(bound, jax.core.Tracer) for bound in bounds):
            raise UsageError(
                f"env.{', env.'.join(options)} would change the action space, which cannot be "
                "traced. Sweep it with run(..., sweep=...), or build one experiment for each value."
            )
        return env.replace(params=params)
    return make_env(env._origin.source, **(env_options(env) | options))


def _resolve(source: EnvSource) -> tuple[str, Factory, dict[str, Any]]:
    """Return the name to store, the factory, and its arguments with their defaults."""
    if isinstance(source, tuple):
        return f"<{type(source[0]).__name__}>", lambda: source, {}
    if callable(source):
        return import_path(source), source, _arguments(source)
    if not isinstance(source, str):
        raise UsageError(
            f"An environment is a name, a function or an (env, params) pair, not {source!r}."
        )
    require_path(source, "env")
    if source in playground.IDS:
        return source, lambda: playground.make(source), {}
    if ":" in source or source in _OUR_FACTORIES:
        factory = load_object(_OUR_FACTORIES.get(source, source))
        if not callable(factory):
            raise UsageError(f"{source} must be a function that returns (env, params).")
        return source, factory, _arguments(factory)
    if source not in env_ids():
        raise unknown_name("environment", source, env_ids())
    constructor = type(make_gymnax(source)[0])
    return source, functools.partial(make_gymnax, source), _arguments(constructor)


def _arguments(function: Any) -> dict[str, Any]:
    if isinstance(function, type) and function.__init__ is object.__init__:  # type: ignore[misc]
        return {}
    return {
        "**" if argument.kind is argument.VAR_KEYWORD else name: argument.default
        for name, argument in inspect.signature(function).parameters.items()
    }


def _build(name: str, factory: Factory, arguments: dict[str, Any]) -> tuple[Simulator, PyTree]:
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise UsageError(f"Cannot call {name}: {error}. Set it as env.NAME=VALUE.") from error
    made = factory(**arguments)
    if not (isinstance(made, tuple) and len(made) == 2 and hasattr(made[0], "step")):
        raise UsageError(f"{name} must give the pair (env, params), as gymnax.make does.")
    if not dataclasses.is_dataclass(made[1]):
        raise UsageError(f"The parameters of {name} must be a dataclass: subclass EnvParams.")
    if not hasattr(made[1], "max_steps_in_episode"):
        raise UsageError(f"The parameters of {name} need a time limit, max_steps_in_episode.")
    return made


def _with_fields(params: PyTree, options: dict[str, Any], known: list[str]) -> PyTree:
    fields = [field.name for field in dataclasses.fields(params)]
    for key in options.keys() - set(fields):
        raise unknown_name("environment option", key, known + fields)
    changes = {key: _like(key, getattr(params, key), value) for key, value in options.items()}
    params = dataclasses.replace(params, **changes)
    limit = params.max_steps_in_episode
    if not isinstance(limit, jax.core.Tracer) and limit < 1:
        raise UsageError(f"env.max_steps_in_episode must be at least 1, not {limit}.")
    return params


def _like(key: str, default: Any, value: Any) -> Any:
    """Give an option the type of its default."""
    if isinstance(default, jax.Array | np.ndarray):
        try:
            return jnp.asarray(value, default.dtype)
        except (TypeError, ValueError) as error:
            raise UsageError(f"env.{key} must be an array of numbers, not {value!r}.") from error
    return coerce(f"env.{key}", type(default), value) if type(default) in _SCALARS else value
