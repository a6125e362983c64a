"""Ending a run at Ctrl-C or SIGTERM, within seconds and with a sound checkpoint."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Self, TypeVar

import jax

from purejaxrl.envs.adapter import Env
from purejaxrl.runs import hosts

T = TypeVar("T")
GRACE_SECONDS = 3.0
"""How long a call that is under way may still take after a signal."""
_POLL_SECONDS = 0.1


class Stopped(Exception):
    """A process got the signal with this number, and all have saved."""

    def __init__(self, number: int):
        self.number = number


class Abandoned(Exception):
    """A call outlasted its grace. Its state is lost, so the last checkpoint stands."""


def _leave_running(call: Future[Any], status: int) -> None:
    """Python cannot shut down round a thread that is still in XLA."""
    if not call.done():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


class StopRequest:
    """Holds back Ctrl-C and SIGTERM, so that a checkpoint can be written first.

    The first signal is only noted, in `number`. A second takes its usual course at once, except in
    a worker, which may get the first both from the sender and from the command.

    Attributes:
        halted: Whether simulators outside JAX were halted, which spoils what a call returns.
    """

    def __init__(self, *, listen: bool):
        self.number, self.halted = 0, False
        self._listen = listen and threading.current_thread() is threading.main_thread()
        self._before: dict[int, Any] = {}
        self._deadline = float("inf")
        self._simulating: tuple[Env, float] | None = None
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._listen else ():
            # A signal that is ignored, as in a background job, stays ignored.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def call(self, env: Env | None, program: Callable[[], T], *, grace: bool = True) -> T:
        """Wait for a compiled program. Without `grace`, a signal halts its simulators at once."""
        if not self._listen:
            return jax.block_until_ready(program())
        if env and env.host:
            return self._simulate(env, program, GRACE_SECONDS if grace else 0.0)
        # Nothing can interrupt XLA, so another thread waits for it.
        future: Future[T] = Future()

        def work() -> None:
            try:
                future.set_result(jax.block_until_ready(program()))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        while not wait([future], _POLL_SECONDS).done:
            if time.monotonic() > self._deadline:
                atexit.register(_leave_running, future, 128 + self.number)
                raise Abandoned
        return future.result()

    def _simulate(self, env: Env, program: Callable[[], T], grace: float) -> T:
        self._simulating = env, grace
        try:
            if self.number:
                self._plan_halt(env, grace)
            return jax.block_until_ready(program())
        finally:
            self._simulating = None
            if self._timer:
                self._timer.cancel()

    def _plan_halt(self, env: Env, grace: float) -> None:
        def halt() -> None:
            self.halted = True
            env.halt()

        if grace:
            self._timer = threading.Timer(grace, halt)
            self._timer.start()
        else:
            halt()

    def _note(self, number: int, _: object) -> None:
        if not hosts.is_worker():
            self.__exit__()
        elif self.number:
            return
        self.number, self._deadline = number, time.monotonic() + GRACE_SECONDS
        if self._simulating:
            self._plan_halt(*self._simulating)
