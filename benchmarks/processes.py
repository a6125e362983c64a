"""Running the timed scripts, each in a process of its own whose last line is its result."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers.measure import WAITING, usable_cores

Command = list[str]
# No figure may profit from a program that an earlier one compiled.
COLD = {name: value for name, value in os.environ.items() if "JAX_COMPILATION_CACHE" not in name}
# Several scripts share one accelerator, so none may take most of its memory at the start.
COLD["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def script(name: str, *arguments: Any, python: str = sys.executable) -> Command:
    return [python, str(Path(__file__).parent / name), *map(str, arguments)]


def measured(command: Command) -> dict[str, Any]:
    """Run one script to its end."""
    return next(figures for figures in _steps(command) if figures)


@functools.cache
def device() -> dict[str, Any]:
    """Name the default device, and measure its rate of matrix products."""
    return measured(script("speed_cases.py", "matrix_rate"))


def in_turns(commands: Mapping[str, Command]) -> Iterator[tuple[str, Any]]:
    """Run a repeat of each script in turn; on an accelerator, which one process takes, all."""
    if device()["backend"] != "cpu":
        yield from ((key, measured(command)) for key, command in commands.items())
        return
    running = {key: _steps([*command, "--turns"]) for key, command in commands.items()}
    while running:
        for key, steps in list(running.items()):
            if figures := next(steps):
                del running[key]
                yield key, figures


def compiled_together(commands: Mapping[str, Command]) -> Iterator[tuple[str, Any]]:
    """Let the scripts compile side by side, a core each, and then time each one alone.

    One that fails, most likely for lack of memory, is reported and left out.
    """

    def until_its_turn(steps: Iterator[Any]) -> Iterator[Any]:
        try:
            next(steps)
        except SystemExit as failure:
            print(failure)
        return steps

    scripts = [_steps([*command, "--turns"]) for command in commands.values()]
    with ThreadPoolExecutor(len(usable_cores())) as pool:
        waiting = list(pool.map(until_its_turn, scripts))
    for key, steps in zip(commands, waiting, strict=True):
        try:
            yield from ((key, figures) for figures in steps if figures)
        except SystemExit as failure:
            print(failure)


def _steps(command: Command) -> Iterator[dict[str, Any] | None]:
    """Yield None whenever the script waits for its turn, and at last its result."""
    with contextlib.ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        process = stack.enter_context(subprocess.Popen(command, text=True, env=COLD, **pipes))
        line = ""
        for line in process.stdout:
            if line.strip() == WAITING:
                yield None
                print(file=process.stdin, flush=True)
        if process.wait():
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-2000:]}")
    yield json.loads(line)
