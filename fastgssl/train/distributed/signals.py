"""SIGINT and SIGTERM, put off until the step in progress has ended."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from fastgssl.train.reports import Interrupted

STOPS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def deferred(enabled: bool) -> Iterator[set[int]]:
    """Yield a set that collects the signals received. A second Ctrl-C raises at once."""
    received: set[int] = set()

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in received:
            raise Interrupted("interrupted twice; the last checkpoint, if any, is intact", number)
        received.add(number)

    enabled = enabled and threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in STOPS} if enabled else {}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
