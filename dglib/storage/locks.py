"""Keeping two processes out of one folder."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from dglib.errors import DglibError, note

PATIENCE = 10  # seconds, for a lock that may have outlived its process


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock, after waiting for any process that has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        note(f"Waiting for another process that holds {path}")
        try:
            lock.acquire(timeout=-1 if _system_has_locks(path.parent) else PATIENCE)
        except Timeout:
            raise DglibError(
                f"{path} is still there, and this file system cannot tell if its process lives.\n"
                "If no other dglib is working there, delete that file and repeat the command."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _system_has_locks(folder: Path) -> bool:
    """The system's locks end with their process. Without them, filelock leaves a file behind."""
    if sys.platform == "win32":
        return True
    import fcntl

    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
    except OSError:
        return False
    return True
