"""Users' objects by import path, `module:name`, so that a text file can refer to them."""

import importlib
import os
import sys
from types import ModuleType
from typing import Any

from purejaxrl.core.errors import UsageError, unknown_name


def load_object(path: str) -> Any:
    """Import `module:name`, looking in the current folder too."""
    module_name, _, name = path.partition(":")
    if not all(part.isidentifier() for part in (*module_name.split("."), name)):
        raise UsageError(f"{path!r} is not an import path. Write module:name, without '.py'.")
    module = load_module(module_name)
    if not hasattr(module, name):
        public = [option for option in vars(module) if not option.startswith("_")]
        raise unknown_name(f"name in {module_name}", name, public)
    return getattr(module, name)


def load_module(name: str) -> ModuleType:
    """Import a module, looking in the current folder too. `sys.path` is left as it was."""
    folder = os.getcwd()
    is_added = folder not in sys.path and "" not in sys.path
    if is_added:
        sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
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
    if module != "__main__" and getattr(sys.modules.get(module or ""), name, None) is target:
        return f"{module}:{name}"
    return f"<{name}>"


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
