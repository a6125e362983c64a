"""Holding back Ctrl-C and SIGTERM until a checkpoint is written."""

import signal
import threading
from typing import Any, NoReturn, Self


class StopRequest:
    """Notes the first signal in `number`. A second one takes its usual course at once."""

    def __init__(self, *, listen: bool):
        self.number = 0
        self._listen = listen and threading.current_thread() is threading.main_thread()
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._listen else ():
            # A signal that is ignored, as in a background job, stays ignored.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def _note(self, number: int, _: Any) -> None:
        self.number = number
        self.__exit__()


def stop_as(number: int) -> NoReturn:
    """End the way that the signal would have."""
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)
