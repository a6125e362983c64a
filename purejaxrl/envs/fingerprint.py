"""Comparison of objects by value, where they define none of their own."""

import types

import jax
import numpy as np

_DEEPEST = 4
_BY_NAME = (type, types.FunctionType, types.MethodType, types.ModuleType)


class _Identity:
    """Equal only for the same object, which it keeps alive so that its id is not reused."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.target is other.target

    def __hash__(self) -> int:
        return id(self.target)


def fingerprint(value: object, depth: int = 0) -> object:
    """Return a key that is equal only for objects that behave alike; in doubt, by identity."""
    if value is None or isinstance(value, bool | int | float | str | bytes | np.dtype):
        return type(value), value
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return value.dtype, fingerprint(jax.random.key_data(value))
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return value.dtype, value.shape, np.asarray(value).tobytes()
    if depth > _DEEPEST or isinstance(value, _BY_NAME):
        return _Identity(value)
    if isinstance(value, list | tuple):
        return type(value), *(fingerprint(item, depth + 1) for item in value)
    if isinstance(value, dict):
        return dict, *((key, fingerprint(item, depth + 1)) for key, item in value.items())
    has_slots = any(vars(base).get("__slots__") for base in type(value).__mro__)
    if hasattr(value, "__dict__") and not (callable(value) or has_slots):
        return type(value), fingerprint(vars(value), depth + 1)
    return _Identity(value)
