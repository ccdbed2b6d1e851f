"""Stopping a sweep that has workers: each saves its run, and none outlives the sweep.

The sweep's process alone heeds Ctrl-C and SIGTERM. It tells the workers through a file in the
folder, which also reaches those on other machines. A new worker imports this file first, so it
must import quickly.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dglib.storage.signals import deferred_signals

STOP = ".stop"
LOOK_EVERY = 0.2  # seconds
_orphaned, _idle = threading.Event(), threading.Event()
_idle.set()


@contextmanager
def relayed_signals(out: Path) -> Iterator[list[int]]:
    """In the sweep's process: pass a signal on to the workers, and take it only on leaving."""
    (out / STOP).unlink(missing_ok=True)
    with deferred_signals((out / STOP).touch) as signals:
        yield signals
        (out / STOP).unlink(missing_ok=True)


def watch(out: Path) -> Callable[[], bool]:
    """In a worker: whether to stop. It is cheap enough to ask after every step."""
    next_look = 0.0

    def stop_asked() -> bool:
        nonlocal next_look
        if time.monotonic() < next_look:
            return False
        next_look = time.monotonic() + LOOK_EVERY
        return _orphaned.is_set() or (out / STOP).exists()

    return stop_asked


@contextmanager
def busy() -> Iterator[None]:
    _idle.clear()
    try:
        yield
    finally:
        _idle.set()


def start_worker(parent: int) -> None:
    """Ignore the signals, and if the parent is killed outright, save and end."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(LOOK_EVERY)
        _orphaned.set()
        _idle.wait()
        os._exit(1)

    if os.name == "posix":  # elsewhere the parent's id is no sign of its life
        threading.Thread(target=end_with_parent, daemon=True).start()
