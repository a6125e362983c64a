"""Whose code a module is: Python's, a library's that we use, or the user's own."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import re
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

_ROOTS = ("purejaxrl", "jax", "flax", "optax", "gymnax", "pip", "setuptools")


def library_of(module: str) -> str | None:
    """Name the library that holds a module, or return None for the user's. Nothing is imported.

    The module's place decides, since a user's `code.py` or `tests/` may have a library's name.
    """
    package = module.partition(".")[0]
    if package in _ROOTS:
        return package
    places = _places(package)
    if package in sys.builtin_module_names or any(map(_is_standard, places)):
        return "Python's standard library"
    homes = _dependencies()
    if not places or not set(places) <= set(homes.values()):
        return None
    return package if homes.keys() & _distributions().get(package, set()) else None


def source_file(module: str) -> Path | None:
    """Return an imported module's source, unless it is Python's, ours or of our main libraries."""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    is_ours = module.partition(".")[0] in _ROOTS
    return None if is_ours or file.suffix != ".py" or _is_standard(file.resolve()) else file


def defining_module(target: object) -> str:
    """Return the name of the module in which an object was defined, wherever it was found."""
    if isinstance(target, ModuleType):
        return target.__name__
    return getattr(target, "__module__", None) or type(target).__module__


def is_installed(path: Path) -> bool:
    """Tell whether a file lies where installers put packages."""
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _places(package: str) -> list[Path]:
    """Return the folders on the import path that hold a top-level package or module."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # A module that was made in memory.
        return []
    if spec is None:
        return []
    if spec.origin == "frozen":
        return [Path(sysconfig.get_path("stdlib")).resolve()]
    places = spec.submodule_search_locations or [spec.origin or ""]
    # Only the folder is resolved, because an installer may link each file to its own cache.
    return [Path(place).parent.resolve() for place in places]


def _is_standard(path: Path) -> bool:
    # Windows keeps the compiled modules beside the library.
    roots = Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, "DLLs")
    return any(path.is_relative_to(root.resolve()) for root in roots) and not is_installed(path)


@functools.cache
def _dependencies() -> dict[str, Path]:
    """Return the folder of each installed distribution that we may need, even indirectly."""
    homes: dict[str, Path] = {}
    seen, waiting = set(), list(_ROOTS)
    while waiting:
        if (name := _canonical(waiting.pop())) not in seen:
            seen.add(name)
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                distribution = importlib.metadata.distribution(name)
                homes[name] = Path(str(distribution.locate_file(""))).resolve()
                waiting += distribution.requires or ()
    homes.pop("purejaxrl", None)  # In a checkout, its folder also holds the user's files.
    return homes


@functools.cache
def _distributions() -> dict[str, set[str]]:
    """Return the distributions that provide each top-level package. This is slow."""
    found = importlib.metadata.packages_distributions()
    return {package: {_canonical(n) for n in names if n} for package, names in found.items()}


def _canonical(requirement: str) -> str:
    """Return "tomli-w" for "Tomli_W>=1"."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
