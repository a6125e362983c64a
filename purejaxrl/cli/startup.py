"""What every command that computes does first. Importing the library does none of it."""

import contextlib
import functools
import gc
import os
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path

from purejaxrl.core.errors import UsageError

_CACHE_ERROR = r"Error (reading|writing) persistent compilation cache entry"
shown_warnings: set[str] = set()


def collect_garbage_rarely() -> None:
    """Importing and tracing make millions of objects that stay."""
    gc.set_threshold(1_000_000)


def prepare_jax(runs: int = 1) -> None:
    """Make a CPU device for each core, keep compiled programs on disk, and print warnings plainly.

    Call it before JAX's first operation. `runs` is how many independent runs this process will
    train. Whatever the user has configured is left alone.
    """
    # JAX would take 75% of a GPU at once, and leave too little for a second command.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    from purejaxrl.envs.callbacks import keep_cpu_backend
    from purejaxrl.runs.process import split_cpu, use_compile_cache

    keep_cpu_backend()
    show_warnings_plainly()
    warnings.filterwarnings("always", _CACHE_ERROR)
    # A program that calls a command from Python has started JAX already, and keeps its devices.
    with contextlib.suppress(UsageError):
        split_cpu(None, runs=runs)
    use_compile_cache()


def prepare_worker(threads: int, said: set[str], pass_on: Callable[[str], None] | None) -> None:
    """Likewise for a worker, which has one device. Warnings that were `said` are not repeated."""
    collect_garbage_rarely()
    os.environ["PJRT_NPROC"] = str(threads)  # The size of XLA's pool of threads.
    os.environ.setdefault("OMP_NUM_THREADS", str(threads))

    import jax

    jax.config.update("jax_num_cpu_devices", 1)
    prepare_jax(runs=1 if threads == 1 else 0)
    shown_warnings.update(said)
    warnings.showwarning = functools.partial(_show_warning, pass_on or say_once)


def show_warnings_plainly() -> None:
    """Print each warning as one line, without the source that issued it."""
    shown_warnings.clear()
    warnings.showwarning = functools.partial(_show_warning, say_once)


def say_once(warning: str) -> None:
    """Print a warning, unless that has been done."""
    if warning not in shown_warnings:
        shown_warnings.add(warning)
        print("Warning:", warning, file=sys.stderr, flush=True)


def _drop_damaged_entry() -> None:
    """Delete the entry that JAX is warning of. It never replaces one, but now writes it again.

    The warning names only the function, whose entries all experiments share. The key is a
    variable of the frame that is still reading it.
    """
    import jax

    for frame, _ in traceback.walk_stack(None):
        if isinstance(key := frame.f_locals.get("cache_key"), str):
            with contextlib.suppress(OSError):
                Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink()
            return


def _show_warning(
    say: Callable[[str], None], message: Warning | str, *_: object, **__: object
) -> None:
    if failed := re.match(_CACHE_ERROR, str(message)):
        # A failed write costs only time later. If the disk is full, the run will say so.
        if failed[1] == "writing":
            return
        _drop_damaged_entry()
        message = "A program in the compile cache was damaged, and is compiled again."
    say(" ".join(str(message).split()))
