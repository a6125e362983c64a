"""Users' objects by import path, `module:name`, and what a file may name in this way.

People pass files round, so whoever builds something from one does so inside `named_in`.
"""

import contextlib
import contextvars
import hashlib
import importlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from purejaxrl.core.errors import UsageError, unknown_name

# The packages that hold the built-in agents, networks and environments.
_OPEN_PACKAGES = ("purejaxrl", "flax.linen", "gymnax")
_PUBLIC_MODULES = ("purejaxrl", "optax", "optax.contrib")
_ENV_FACTORIES = ("gymnax.registration:make", "purejaxrl.envs.lifegate:make")


class Role(NamedTuple):
    """What an import path is loaded as. Any file may name a built-in object that `fits`."""

    argument: str  # By which Python code can pass the object instead.
    kind: str  # What fits, for a message.
    fits: Callable[[Any], bool]
    packages: tuple[str, ...] = _OPEN_PACKAGES  # Those that hold the built-in ones.


ENVIRONMENT = Role("env", "environment factory", lambda x: import_path(x) in _ENV_FACTORIES)


class _Source(NamedTuple):
    file: Path
    texts: frozenset[str]


_source: contextvars.ContextVar[_Source | None] = contextvars.ContextVar("source", default=None)
_trusting = contextvars.ContextVar("trusting", default=False)


@contextlib.contextmanager
def trusting(trust: bool) -> Iterator[None]:
    """With `trust`, let every file that is read within this block run the code that it names."""
    token = _trusting.set(trust is True or _trusting.get())
    try:
        yield
    finally:
        _trusting.reset(token)


def is_trusting() -> bool:
    """Tell whether this is within such a block."""
    return _trusting.get()


@contextlib.contextmanager
def named_in(file: Path, content: Mapping[str, object]) -> Iterator[None]:
    """Within this block, a file that is not trusted may import only what is built in.

    A path that is not in the file's `content` is the caller's own choice, and is not restricted.
    """
    is_trusted = _trusting.get()
    with contextlib.suppress(OSError, RuntimeError):  # The user has no home.
        is_trusted = is_trusted or _record(content).is_file()
    token = _source.set(None if is_trusted else _Source(file, frozenset(_texts(content))))
    try:
        yield
    finally:
        _source.reset(token)


def made_here(content: Mapping[str, object]) -> None:
    """Trust a file that is being written with this content, if it has any import path."""
    if any(re.fullmatch(r"[\w.]+:\w*", text) for text in _texts(content)):
        with contextlib.suppress(OSError, RuntimeError):  # Without a home, it takes `trust`.
            record = _record(content)
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            record.touch()


def load_object(path: str, role: Role = ENVIRONMENT) -> Any:
    """Import `module:name`, looking in the current folder too. The caller may then call it."""
    module_name, _, name = path.partition(":")
    if not name.isidentifier():
        raise _not_a_path(path)
    module = load_module(path, role)
    if not hasattr(module, name):
        public = [option for option in vars(module) if not option.startswith("_")]
        raise unknown_name(f"name in {module_name}", name, public)
    target = getattr(module, name)
    if (source := _source_of(path)) and not role.fits(target):
        raise _refusal(source, path, role)
    return target


def load_module(path: str, role: Role) -> ModuleType:
    """Import the module of a path, looking in the current folder too.

    That folder stays on `sys.path` only if the module is there, for it to import its neighbours.
    """
    name = path.partition(":")[0]
    if not all(part.isidentifier() for part in name.split(".")):
        raise _not_a_path(path)
    # Importing runs code too, so this comes first.
    is_built_in = any(f"{name}.".startswith(f"{package}.") for package in role.packages)
    if (source := _source_of(path)) and ("__main__" in name.split(".") or not is_built_in):
        raise _refusal(source, path, role)
    folder = os.getcwd()
    is_added = folder not in sys.path and "" not in sys.path
    if is_added:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(name)
        top = Path(folder, name.partition(".")[0])
        is_added &= not (top.is_dir() or top.with_suffix(".py").is_file())
        return module
    except ModuleNotFoundError as error:
        raise UsageError(
            f"Cannot import {name!r}: {error}. Run from the folder that holds it, or install it."
        ) from error
    finally:
        if is_added and folder in sys.path:
            sys.path.remove(folder)


def import_path(target: object) -> str:
    """Return `module:name` for a class or function, or `<name>` if no other process can load it."""
    module = getattr(target, "__module__", None)
    name = getattr(target, "__qualname__", type(target).__name__)
    # These libraries may move a name between their inner modules, but not out of the public one.
    for public in _PUBLIC_MODULES:
        if f"{module}.".startswith(f"{public}.") and _holds(public, name, target):
            return f"{public}:{name}"
    if module != "__main__" and _holds(module or "", name, target):
        return f"{module}:{name}"
    return f"<{name}>"


def is_rule(text: str | os.PathLike[str]) -> bool:
    """Tell whether a policy is given as `module:function`, and not as a file or a folder."""
    return bool(re.fullmatch(r"[\w.]+:\w+", str(text))) and not Path(text).exists()


def is_placeholder(value: object) -> bool:
    """Tell whether a stored value is only the `<name>` of an object that text cannot hold."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


def require_path(path: str, argument: str) -> None:
    """Ask for the object again if it was stored without an import path."""
    if is_placeholder(path):
        raise UsageError(
            f"The {argument} {path} has no import path, so it cannot be rebuilt from a file. "
            f"Load this from Python and pass the object again as {argument}=..."
        )


def _record(content: Mapping[str, object]) -> Path:
    """The file's path is no part of its digest, so it may move, also to another host."""
    text = json.dumps({**content, "format": None}, sort_keys=True, default=str)
    home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(home, "purejaxrl", "trusted", hashlib.sha256(text.encode()).hexdigest())


def _holds(module: str, name: str, target: object) -> bool:
    return getattr(sys.modules.get(module), name, None) is target


def _source_of(path: str) -> _Source | None:
    source = _source.get()
    return source if source and path in source.texts else None


def _refusal(source: _Source, path: str, role: Role) -> UsageError:
    return UsageError(
        f"{source.file} names {path}, which is no built-in {role.kind}, and there is no record "
        "that you made this file. If you trust it to run that code, pass --trust "
        "(in Python, trust=True)."
    )


def _not_a_path(path: str) -> UsageError:
    return UsageError(f"{path!r} is not an import path. Write module:name, without '.py'.")


def _texts(content: object) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, Mapping | list | tuple):
        for item in content.values() if isinstance(content, Mapping) else content:
            yield from _texts(item)
