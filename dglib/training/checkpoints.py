"""Checkpoints in a run folder."""

import json
import pickle
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from dglib.errors import DglibError, Stopped, note
from dglib.storage.files import atomic
from dglib.storage.formats import check_format

FORMAT = 2
NEWEST, PREVIOUS = "checkpoint.pt", "checkpoint-previous.pt"


class Checkpointer:
    """Saves a run every so many seconds, and once more when it is asked to stop."""

    def __init__(
        self, folder: Path, request: dict[str, Any], seconds: float, stop_asked: Callable[[], bool]
    ) -> None:
        self.folder, self.request = folder, json.dumps(request, default=str)
        self.seconds, self.stop_asked = seconds, stop_asked
        self._saved_at, self._stopping = time.perf_counter(), False

    def is_due(self) -> bool:
        self._stopping = self.stop_asked()
        return self._stopping or time.perf_counter() - self._saved_at >= self.seconds

    def save(self, state: dict[str, Any], precision: str, seconds_trained: float) -> None:
        """Write the trainer's state. Raises `Stopped` if a stop was asked for."""
        about = {"request": self.request, "precision": precision, "seconds": seconds_trained}
        save(self.folder, about | {"trainer": state})
        self._saved_at = time.perf_counter()
        if self._stopping:
            note(f"Saved {self.folder} after step {state['step']}. The same command resumes it.")
            raise Stopped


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


def load(folder: Path) -> tuple[Path, dict[str, Any]] | None:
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
                return path, state
            note(f"{path} is damaged: setting it aside, and going on from what came before.")
            path.replace(path.with_suffix(".damaged"))
    return None


def remove(folder: Path) -> None:
    for name in (NEWEST, PREVIOUS, f"{NEWEST}.partial"):
        (folder / name).unlink(missing_ok=True)
