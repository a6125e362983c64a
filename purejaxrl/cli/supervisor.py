"""Running a command's work in worker processes, which keep in step through pipes to this one."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

from purejaxrl.cli import startup
from purejaxrl.core.errors import (
    CannotShare,
    LostContact,
    RunError,
    UsageError,
    is_disk_full,
    is_out_of_memory,
    own_errors,
)
from purejaxrl.core.imports import is_trusting, trusting

_SIGNALS = signal.SIGINT, signal.SIGTERM
_POLL_SECONDS = 1.0
_SHOW_CURSOR = "\x1b[?25h"
_REPORTED = UsageError, CannotShare, RunError, LostContact, SystemExit, KeyboardInterrupt


class _Shared(NamedTuple):
    """A worker's part of an exchange, and its new warnings, which the first one prints."""

    message: bytes
    warnings: list[str]


class _Ended(NamedTuple):
    error: BaseException | None
    warnings: list[str]  # Those that came after its last exchange.


class _Place(NamedTuple):
    """What a worker is told. The work is pickled, as loading it imports JAX."""

    work: bytes
    pipe: Connection
    rank: int
    size: int
    threads: int
    trust: bool
    said: set[str]
    start_method: str | None


def supervise(work: Callable[[], None], count: int, cores: int) -> None:
    """Call `work` in `count` processes that share so many `cores`, and end as they do."""
    context, threads = multiprocessing.get_context("spawn"), max(1, cores // count)
    common = threads, is_trusting(), startup.shown_warnings, multiprocessing.get_start_method(True)
    os.environ.setdefault("PYTHONHASHSEED", "0")  # Or each would order a set in its own way.
    pipes: list[Connection] = []
    processes: list[BaseProcess] = []
    with _passing_signals_on(processes) as received, contextlib.ExitStack() as stack:
        for rank in range(count):
            ours, theirs = context.Pipe()
            place = _Place(pickle.dumps(work), theirs, rank, count, *common)
            process = context.Process(target=_serve, args=(place,))
            with theirs:
                process.start()
            stack.callback(process.join)
            pipes.append(stack.enter_context(ours))
            processes.append(process)
        if received:  # It came while they were starting.
            _kill(processes)
        ends = _relay(pipes, processes)
    if ends[0] is None and sys.stderr.isatty():  # It died behind its progress bar.
        print(_SHOW_CURSOR, file=sys.stderr)
    for text in (text for end in ends if end for text in end.warnings):
        startup.say_once(text)
    errors = [end.error for end in ends if end and end.error]
    if received and (errors or None in ends):
        raise SystemExit(128 + received[0])
    if own := [error for error in errors if not isinstance(error, LostContact)]:
        raise own[0]
    if errors or None in ends:
        statuses = [x.exitcode or 0 for x, end in zip(processes, ends, strict=True) if not end]
        if (status := max(statuses, default=0)) - 128 in _SIGNALS:
            raise SystemExit(status)
        raise RunError(
            "A worker process died, perhaps for lack of memory. Continue from the last "
            "checkpoint with `purejaxrl resume`."
        )


def _relay(pipes: Sequence[Connection], processes: Sequence[BaseProcess]) -> list[_Ended | None]:
    """Give every worker the messages of all, until all have ended. None stands for a death."""
    ends: dict[Any, _Ended | None] = {}
    waiting: dict[Any, _Shared] = {}
    while len(ends) < len(pipes):
        running = {x: own for x, own in zip(pipes, processes, strict=True) if x not in ends}
        # A process that a dead worker had forked may hold its pipe open.
        ready = wait(running, _POLL_SECONDS)
        for pipe in (x for x, process in running.items() if x in ready or not process.is_alive()):
            sent = None
            with contextlib.suppress(EOFError, OSError):
                sent = pipe.recv() if pipe.poll() else None
            if sent is None:
                _kill(processes)  # They might not notice before the end of a long call.
            if isinstance(sent, _Shared):
                waiting[pipe] = sent
            else:
                ends[pipe] = sent
        if ends or len(waiting) == len(pipes):
            answer = None if ends else [waiting[pipe] for pipe in pipes]
            while waiting:
                with contextlib.suppress(OSError):  # Its death shows in the next round.
                    waiting.popitem()[0].send(answer)
    return [ends[pipe] for pipe in pipes]


def _kill(processes: Sequence[BaseProcess]) -> None:
    for process in processes:
        process.kill()


@contextlib.contextmanager
def _passing_signals_on(processes: Sequence[BaseProcess]) -> Iterator[list[int]]:
    """The first signal asks the workers to stop, and a second kills them."""
    received: list[int] = []

    def pass_on(number: int, _: object) -> None:
        received.append(number)
        if len(received) > 1:
            _kill(processes)
        elif os.name == "posix":  # Elsewhere only Ctrl-C arrives, and it reaches them too.
            for process in processes:
                if process.pid and process.is_alive():
                    os.kill(process.pid, number)

    is_main = threading.current_thread() is threading.main_thread()
    heeded = [x for x in _SIGNALS if is_main and signal.getsignal(x) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _serve(place: _Place) -> None:
    """Be one of the workers."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for number in _SIGNALS:  # Until training holds them back, there is nothing to save.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: os._exit(128 + number))
    unsaid: list[str] = []
    failure = None
    try:
        multiprocessing.set_start_method(place.start_method, force=True)
        startup.prepare_worker(place.threads, place.said, unsaid.append if place.rank else None)

        from purejaxrl.runs import hosts

        hosts.join(hosts.Link(place.rank, place.size, functools.partial(_exchange, place, unsaid)))
        with own_errors(), trusting(place.trust):
            pickle.loads(place.work)()
    except BaseException as error:
        failure = _portable(error)
    with contextlib.suppress(OSError):
        place.pipe.send(_Ended(failure, unsaid))


def _exchange(place: _Place, unsaid: list[str], message: bytes) -> list[bytes]:
    answer, warnings = None, list(unsaid)
    with contextlib.suppress(EOFError, OSError):
        place.pipe.send(_Shared(message, warnings))
        answer = place.pipe.recv()
    if answer is None:
        raise LostContact
    del unsaid[: len(warnings)]
    for text in () if place.rank else (text for shared in answer for text in shared.warnings):
        startup.say_once(text)
    return [shared.message for shared in answer]


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _portable(error: BaseException) -> BaseException:
    """Return what the command would report alike, and that is sure to pass through a pipe."""
    if is_out_of_memory(error):
        return MemoryError()
    if type(error) in _REPORTED or is_disk_full(error):
        return error
    return SystemExit("".join(traceback.format_exception(error)).rstrip())
