"""Writing to disk so that a kill or a second process never finds half a file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock, Timeout

from dglib.errors import DglibError, note


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only once it is whole."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that the system releases if this process dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(timeout=1)
    except Timeout:
        note(f"Waiting for another process that holds {path}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as file:
        file.write(json.dumps(value, indent=1, default=str).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise DglibError(f"{path} is damaged: {error}") from None


def check_format(stored: dict[str, Any], newest: int, path: Path) -> None:
    if not isinstance(stored, dict) or not isinstance(stored.get("format"), int):
        raise DglibError(f"{path} was not written by dglib. Choose another folder.")
    if stored["format"] > newest:
        raise DglibError(
            f"{path} has format {stored['format']}, and this dglib reads up to {newest}. Upgrade."
        )


def refuse_another(stored: dict[str, Any], asked: dict[str, Any], folder: Path | str) -> None:
    """Refuse to continue in a folder that was started for something else."""
    asked = json.loads(json.dumps(asked, default=str))
    changes = [
        f"{key} is {stored.get(key)!r} there and {value!r} here"
        for key, value in asked.items()
        if stored.get(key) != value
    ]
    if changes:
        raise DglibError(
            f"{folder} holds work with other settings: {'; '.join(changes[:3])}. "
            "Choose another folder."
        )
