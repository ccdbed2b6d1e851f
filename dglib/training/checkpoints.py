"""Checkpoints in a run folder, and the signals that ask for one."""

import pickle
import signal
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from dglib.errors import DglibError, note
from dglib.storage import atomic, check_format

FORMAT = 1
NEWEST, PREVIOUS = "checkpoint.pt", "checkpoint-previous.pt"


def save(folder: Path, state: dict[str, Any]) -> None:
    """The last checkpoint stays, in case this one is damaged after it is written."""
    try:
        if (folder / NEWEST).exists():
            (folder / NEWEST).replace(folder / PREVIOUS)
        with atomic(folder / NEWEST) as file:
            torch.save({"format": FORMAT, **state}, file)
    except (OSError, RuntimeError) as error:  # torch wraps a failed write in a RuntimeError
        cause = error.__context__ if isinstance(error.__context__, OSError) else error
        raise DglibError(
            f"Cannot write a checkpoint in {folder}: {cause}. "
            "Make room, then repeat the command to go on from the last one."
        ) from None


def load(folder: Path) -> dict[str, Any] | None:
    for path in (folder / NEWEST, folder / PREVIOUS):
        if path.exists():
            with path.open("rb") as file:
                try:
                    whole = zipfile.ZipFile(file).testzip() is None  # torch checks no checksum
                    file.seek(0)
                    state = torch.load(file, "cpu", weights_only=True) if whole else None
                except (zipfile.BadZipFile, RuntimeError, EOFError, pickle.UnpicklingError):
                    state = None
            if state is not None:
                check_format(state, FORMAT, path)
                return state
            note(f"{path} is damaged: setting it aside, and going on from what came before.")
            path.replace(path.with_suffix(".damaged"))
    return None


def remove(folder: Path) -> None:
    for name in (NEWEST, PREVIOUS, f"{NEWEST}.partial"):
        (folder / name).unlink(missing_ok=True)


@contextmanager
def deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM, and deliver them on leaving. A second Ctrl-C acts at once."""
    received: list[int] = []
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield received
        return

    def collect(number: int, _: object) -> None:
        if number == signal.SIGINT and received:
            raise KeyboardInterrupt
        received.append(number)

    heeded = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, collect) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        signal.raise_signal(received[0])
