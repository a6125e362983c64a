"""Checksums of the user's code, so that `resume` can tell when it is no longer the same.

A module counts whole, with the modules that it imports. Of the script that is run, only what the
job uses counts, because the rest is edited just to call `resume`. Comments and layout never count.
"""

import ast
import contextlib
import dataclasses
import dis
import functools
import importlib.metadata
import inspect
import sys
import zlib
from collections.abc import Container, Iterator, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, jaxprs_in_params

from purejaxrl.core.errors import CannotShare, UsageError
from purejaxrl.core.random_keys import unwrap_keys
from purejaxrl.core.settings import values_of
from purejaxrl.envs.adapter import Env
from purejaxrl.runs import hosts, source_files
from purejaxrl.runs.job import Job
from purejaxrl.storage.position import AS_TEXT

_DEEPEST = 24
_WRAPPED = ("__func__", "__wrapped__", "fget")
_PLAIN = (bool, int, float, complex, str, bytes, np.dtype, type(None))
# These follow from a function's layout, or from what else was compiled with it.
_IDLE_OPERATIONS = ("NOP", "PUSH_NULL", "EXTENDED_ARG", "RESUME", "NOT_TAKEN")
_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"


def checksums(job: Job, also: Container[str] = ()) -> dict[str, int]:
    """Return a checksum of each module of the job's own code, and of its objects in no module.

    The objects that `also` names get one even if they are in a module.
    """
    walk, found = _Walk(), {}
    for number, point in enumerate(job.points):
        parts: dict[str, Any] = {"agent": point.module}
        walk.text(type(point.agent))
        if env := point.env:
            source = env.origin.source
            parts["env"] = source if env.host else env.definition.inner
            walk.text((env.params, source, env.origin.options, _named(source)))
        for prefix, group in (("agent", point.agent), ("curiosity", point.curiosity)):
            values = values_of(group) if group else {}
            parts |= {
                f"{prefix}.{name}": x for name, x in values.items() if not isinstance(x, _PLAIN)
            }
        for key, part in parts.items():
            own = _Walk(values="." in key, modules=walk.modules)
            text = own.text(part)
            # Only these are passed to `resume` again, and a sweep cannot vary them.
            if number == 0 and (own.has_no_path or f"{key} ({_PYTHON})" in also):
                found[f"{key} ({_PYTHON})"] = _crc(text)
    first = job.points[0].env
    if first and not _is_built_in(first):
        versions = ", ".join(f"{x} {importlib.metadata.version(x)}" for x in ("purejaxrl", "jax"))
        found[f"the numbers in env ({versions})"] = _numbers_in(first)
    return dict(sorted((source_files.checksums(walk.modules) | found).items()))


def refuse_differences(job: Job) -> None:
    """Refuse a job that the processes, which each build it, have built differently."""
    if hosts.is_alone():
        return
    first, *others = hosts.gather(checksums(job))
    if names := [name for x in others for name, own in x.items() if first.get(name, own) != own]:
        raise CannotShare(
            f"The processes differ in {names[0]}, so they would train on different tasks. Seed "
            "whatever your code draws when it is built, or train in one process."
        )


def checksum_of(target: object) -> int:
    """Return a checksum that tells a function or a network from others of the same name."""
    return _crc(_Walk(values=True).text(target))


def refuse_edits(job: Job, recorded: Mapping[str, int], replaced: Sequence[str] = ()) -> None:
    """Refuse to go on with other code than that with which the run began.

    `replaced` are the settings for which something else has been passed.
    """
    now = checksums(job, recorded) if recorded else {}
    now |= {
        x: _of_text(x.removesuffix(AS_TEXT)) or then
        for x, then in recorded.items()
        if x.endswith(AS_TEXT)
    }
    edited = [x.removesuffix(AS_TEXT) for x, then in recorded.items() if now.get(x, then) != then]
    if edited := [*replaced, *edited]:
        raise UsageError(
            f"Changed since the run began: {', '.join(edited)}. Going on would join two "
            "experiments. Put it back, or start a new run. If the change alters no result, pass "
            "--same-code (in Python, same_code=True)."
        )


def _of_text(name: str) -> int | None:
    """Return a checksum of the text of a module, or of `module:name`, if that can be found."""
    module, _, inner = name.partition(":")
    with contextlib.suppress(AttributeError, KeyError, OSError, TypeError):
        target = functools.reduce(getattr, inner.split(".") if inner else (), sys.modules[module])
        text = inspect.getsource(target)
        return _crc(text if inner else text.removesuffix("\n"))
    return None


class _Walk:
    """Describes objects in text that is the same in every process, and notes their modules.

    Attributes:
        values: Whether the content of lists, dicts and instances counts. A simulator's does not,
            because it changes as the simulator runs.
        has_no_path: Whether something was met that no module's checksum stands for.
    """

    def __init__(self, values: bool = False, modules: set[str] | None = None):
        self.values, self.has_no_path = values, False
        self.modules = set() if modules is None else modules
        self._seen: dict[object, object] = {}

    def text(self, target: Any, depth: int = 0) -> str:
        if isinstance(target, _PLAIN):
            return repr(target)
        if isinstance(target, jax.Array | np.ndarray | np.generic):
            return str(zlib.crc32(np.asarray(jax.tree.map(unwrap_keys, target)).tobytes()))
        if isinstance(target, ModuleType):
            self.modules.add(target.__name__)
            return ""
        if not isinstance(target, tuple) and (id(target) in self._seen or depth > _DEEPEST):
            return ""
        self._seen[id(target)] = target  # Kept alive, so that its id is not used again.
        parts = list(self._parts(target))
        name = getattr(target, "__name__", "") if isinstance(target, type | FunctionType) else ""
        return f"{name}({','.join(self.text(part, depth + 1) for part in parts)})"

    def _parts(self, target: Any) -> Iterator[object]:
        if isinstance(target, tuple):
            yield from target
        elif isinstance(target, frozenset):
            yield from sorted(map(repr, target))
        elif isinstance(target, list | dict):
            yield from self._changeable(target.items() if isinstance(target, dict) else target)
        elif isinstance(target, functools.partial):
            yield from (target.func, target.args, *sorted(target.keywords.items()))
        elif isinstance(target, CodeType):
            yield from _operations(target)
        elif isinstance(target, type):
            for base in target.__mro__:
                yield from self._definition(base)
        elif isinstance(target, FunctionType):
            yield from self._definition(inspect.unwrap(target))
        elif inner := [getattr(target, x) for x in _WRAPPED if _has(target, x)]:
            yield inner[0]
        else:
            yield type(target)
            if dataclasses.is_dataclass(target):
                names = [x.name for x in dataclasses.fields(target) if x.name != "parent"]
                yield from self._changeable((x, getattr(target, x, None)) for x in names)
            else:
                yield from self._changeable(getattr(target, "__dict__", {}).items())

    def _changeable(self, items: Any) -> Iterator[object]:
        """Without `values`, only the code among the items counts."""
        for item in items:
            value = item[-1] if isinstance(item, tuple) and item else item
            if self.values:
                yield item
            elif isinstance(value, FunctionType | type | functools.partial):
                yield value
            elif not isinstance(value, (*_PLAIN, jax.Array, np.ndarray, np.generic)):
                self._held(value)

    def _held(self, value: object) -> None:
        """Note the module of an object that another holds, and of what that wraps in turn."""
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self.modules.update(base.__module__ for base in type(value).__mro__)
            for name in ("env", "_env"):
                self._held(getattr(value, "__dict__", {}).get(name))

    def _definition(self, target: Any) -> Iterator[object]:
        module, name = getattr(target, "__module__", None) or "", target.__qualname__
        self.modules.add(module)
        if module != "__main__" and "<" not in name:
            return
        if source_files.is_library(module) and (isinstance(target, type) or not self.values):
            return
        self.has_no_path = True
        if module == "__main__" and name in source_files.script():
            yield from self._global(name, {})
        elif isinstance(target, type):
            for key, value in vars(target).items():
                if not key.startswith("_") or isinstance(value, FunctionType):
                    yield key, value
        elif isinstance(target, FunctionType):
            yield from (target.__code__, target.__defaults__)
            yield from sorted((target.__kwdefaults__ or {}).items())
            for cell in target.__closure__ or ():
                with contextlib.suppress(ValueError):  # It is empty.
                    yield cell.cell_contents
            if module == "__main__":
                yield from self._used_by(target.__code__, target.__globals__)

    def _used_by(self, code: CodeType, live: Mapping[str, Any]) -> Iterator[object]:
        for operation in dis.get_instructions(code):
            if operation.opname == "IMPORT_NAME":
                self.modules.add(operation.argval)
            elif operation.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield from self._global(operation.argval, live)
            elif isinstance(operation.argval, CodeType):
                yield from self._used_by(operation.argval, live)

    def _global(self, name: str, live: Mapping[str, Any]) -> Iterator[object]:
        """A script's names count as they are written. A notebook has only their values."""
        if name in self._seen:
            return
        self._seen[name] = name
        if not source_files.script():
            yield live.get(name)
        for statement in source_files.script().get(name, ()):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                self.modules.update(source_files.imported_by(statement, ""))
            else:
                yield ast.unparse(statement)
                code = compile(ast.Module([statement], []), "<script>", "exec")
                yield from self._used_by(code, live)


def _has(target: object, name: str) -> bool:
    """Unlike `hasattr`, this is not passed on by a wrapper to what it wraps."""
    return inspect.getattr_static(target, name, None) is not None


def _operations(code: CodeType) -> Iterator[object]:
    for operation in dis.get_instructions(code):
        if operation.opname not in _IDLE_OPERATIONS:
            yield operation.opname.replace("LOAD_METHOD", "LOAD_ATTR")
            yield None if operation.opcode in dis.hasjrel else operation.argval


def _named(source: object) -> object:
    """Return the code that an environment's name stands for."""
    if not isinstance(source, str):
        return None
    if source.startswith("gymnasium/"):
        import gymnasium

        spec = gymnasium.registry.get(source.partition("/")[2])
        source = spec and spec.entry_point
    return sys.modules.get(source.partition(":")[0]) if isinstance(source, str) else source


def _is_built_in(env: Env) -> bool:
    return isinstance(env.origin.source, str) and ":" not in env.origin.source


def _numbers_in(env: Env) -> int:
    """A checksum of the constants of a step, wherever they came from, as from a file of levels."""
    if env.host:  # Its attributes change as it runs, so a short seeded play stands for them.
        return env.host.checksum or 0

    def step(env: Env, key: jax.Array) -> object:
        action = np.zeros(env.spec.action_shape, "int32" if env.spec.is_discrete else "float32")
        return env.step(key, env.reset(key), jax.numpy.asarray(action))

    def constants(traced: Any) -> Iterator[Any]:
        yield from getattr(traced, "consts", ())
        for equation in traced.eqns:
            yield from (x.val for x in equation.invars if isinstance(x, Literal))
            closed = [x for x in equation.params.values() if hasattr(x, "consts")]
            yield from (value for inner in closed for value in inner.consts)
            for inner in jaxprs_in_params(equation.params):
                yield from constants(inner)

    def crc(value: Any) -> int:
        plain = unwrap_keys(value) if isinstance(value, jax.Array) else value
        return zlib.crc32(np.asarray(plain).astype(np.float32).tobytes())

    found = sorted(set(map(crc, constants(jax.make_jaxpr(step)(env, jax.random.key(0))))))
    return _crc(repr([found, list(map(crc, jax.tree.leaves(env)))]))


def _crc(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
