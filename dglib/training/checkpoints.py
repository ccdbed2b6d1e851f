"""Checkpoints: when one is written, its file, and what it keeps of an algorithm."""

import json
import pickle
import time
import zipfile
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dglib.algorithms import Algorithm
from dglib.data.cache import digest
from dglib.errors import DglibError, Stopped, note, some
from dglib.storage.files import atomic
from dglib.storage.formats import check_format

FORMAT = 2
NEWEST, PREVIOUS = "checkpoint.pt", "checkpoint-previous.pt"
_KEPT_ELSEWHERE = {*vars(nn.Module()), "step", "rng", "hp"}  # by torch, or by the trainer
_SEQUENCES = list, tuple, deque
_DEEPEST = 4  # levels of collections and objects that are looked into
_TENSOR = "dglib tensor"  # marks one in plain data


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

    def save(
        self, state: dict[str, Any], precision: str, seconds_trained: float, steps_done: int
    ) -> None:
        """Write the trainer's state. Raises `Stopped` if a stop was asked for."""
        about = {"request": self.request, "precision": precision, "seconds": seconds_trained}
        save(self.folder, about | {"trainer": state})
        self._saved_at = time.perf_counter()
        if self._stopping:
            note(f"Saved {self.folder} after step {steps_done}. The same command resumes it.")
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


class Unresumable(Exception):
    """Training had changed something that a checkpoint cannot hold."""


class AlgorithmState:
    """Make it after `setup`, so that it can tell what training has changed since."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self._paths = {path for path, _ in algorithm.named_modules()}
        self._watched: list[object] = []  # alive, so that no new tensor can take the id of one
        self._after_setup = self._summaries(self._watched)
        self._changed: set[str] = set()  # in an earlier process, before a checkpoint was loaded

    def save(self) -> dict[str, Any]:
        now = self._summaries([])
        changed = {name for name, each in now.items() if each != self._after_setup.get(name, ())}
        plain, held, not_kept = {}, {}, set()
        for path, name, value in self._attributes():
            if (key := f"{path}.{name}".lstrip(".")) in changed | self._changed:
                try:
                    plain[key] = self._copied(value)
                except TypeError:
                    not_kept.add(key)
        for key, (name, holder) in self._holders().items():
            try:
                held[key] = _plain_data(holder.state_dict())
            except TypeError:
                not_kept.add(name)
        weights = self.algorithm.state_dict()
        return {
            "algorithm": weights,
            "optimizers": held,
            "plain": plain,
            "not_kept": sorted(not_kept),
        }

    def load(self, state: dict[str, Any]) -> None:
        """Refuses a checkpoint that lacks anything, since the run would not be the same."""
        self.algorithm.load_state_dict(state["algorithm"])
        held, not_kept = dict(state["optimizers"]), set(state.get("not_kept", []))
        for key, (name, holder) in self._holders().items():
            if key in held:
                holder.load_state_dict(held.pop(key))
                if isinstance(holder, torch.optim.Optimizer):
                    _match_layouts(holder)
            elif isinstance(holder, torch.optim.Optimizer) and name not in not_kept:
                raise KeyError(name)
            else:
                not_kept.add(name)
        not_kept |= {key.rpartition(".")[0].lstrip(".") for key in held}  # made after `setup`
        if not_kept:
            raise Unresumable(
                f"its checkpoint could not keep {type(self.algorithm).__name__}'s "
                f"{some((f'self.{name}' for name in sorted(not_kept)), 9)}"
            )
        for key, value in state.get("plain", {}).items():
            path, _, name = key.rpartition(".")
            owner = self.algorithm.get_submodule(path)
            setattr(owner, name, self._restored(value, getattr(owner, name, None)))
            self._changed.add(key)

    def _copied(self, value: Any) -> Any:
        """Numbers, text and tensors, alone or in plain collections. Any other is a TypeError."""
        if isinstance(value, Tensor):
            if any(value is each for each in self.algorithm.state_dict(keep_vars=True).values()):
                raise TypeError("a copy would no longer be the module's own tensor")
            return {_TENSOR: value.detach().clone(), "on_host": value.device.type == "cpu"}
        if type(value) in (list, tuple):
            return type(value)(map(self._copied, value))
        if type(value) is dict:
            return {_plain_data(key): self._copied(item) for key, item in value.items()}
        if isinstance(value, dict):  # a defaultdict or the like would come back as another type
            raise TypeError(type(value))
        return _plain_data(value)

    def _restored(self, value: Any, after_setup: Any = None) -> Any:
        if isinstance(value, dict) and _TENSOR in value:
            device = "cpu" if value["on_host"] else next(self.algorithm.parameters()).device
            if isinstance(after_setup, Tensor) and after_setup.requires_grad:
                after_setup.data = value[_TENSOR].to(device)  # an optimiser holds this very tensor
                return after_setup
            return value[_TENSOR].to(device)
        if isinstance(value, dict):
            before = after_setup if isinstance(after_setup, dict) else {}
            return {key: self._restored(item, before.get(key)) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = chain(
                after_setup if isinstance(after_setup, list | tuple) else (), repeat(None)
            )
            return type(value)(map(self._restored, value, items))
        return value

    def optimizers(self) -> list[torch.optim.Optimizer]:
        holders = (holder for _, holder in self._holders().values())
        return [holder for holder in holders if isinstance(holder, torch.optim.Optimizer)]

    def _attributes(self) -> Iterator[tuple[str, str, Any]]:
        for path, module in self.algorithm.named_modules():
            for name, value in vars(module).items():
                if name not in _KEPT_ELSEWHERE:
                    yield path, name, value

    def _holders(self) -> dict[str, tuple[str, Any]]:
        """Optimisers, schedulers and their like, alone or in a collection, with their names."""
        registered = set(map(id, self.algorithm.modules()))
        found = {}

        def look_at(value: Any, key: str, name: str, depth: int) -> None:
            if _has_state_dict(value):
                if id(value) not in registered:
                    found[key if depth else f"{key}.0"] = name, value
            elif isinstance(value, (dict, *_SEQUENCES)) and depth < _DEEPEST:
                for i, item in enumerate(value.values() if isinstance(value, dict) else value):
                    look_at(item, f"{key}.{i}", name, depth + 1)

        for path, name, value in self._attributes():
            look_at(value, f"{path}.{name}", f"{path}.{name}".lstrip("."), 0)
        return found

    def _summaries(self, watched: list[object]) -> dict[str, object]:
        """For each attribute, a value that changes when it does. What is kept anyway is ()."""
        kept = {*map(id, self.algorithm.parameters()), *map(id, self.algorithm.buffers())}
        kept.add(id(self.algorithm.rng))

        def summary(value: Any, depth: int) -> object:
            if id(value) in kept or _has_state_dict(value) or callable(value) or depth > _DEEPEST:
                return ()
            if isinstance(value, Tensor):
                watched.append(value)
                is_host = value.device.type == "cpu"  # a write to `.data` counts no version
                contents = digest(value.detach().double().numpy()) if is_host else None
                return id(value), value._version, contents
            if isinstance(value, np.ndarray):
                return digest(value)
            if isinstance(value, np.random.Generator):
                return repr(value.bit_generator.state)
            if isinstance(value, torch.Generator):
                return digest(value.get_state().numpy())
            if isinstance(value, _SEQUENCES):
                return [summary(item, depth + 1) for item in value]
            if isinstance(value, dict) or getattr(value, "__dict__", None):
                parts = value if isinstance(value, dict) else vars(value)
                return {key: summary(item, depth + 1) for key, item in parts.items()}
            return repr(value)

        attributes = (each for each in self._attributes() if each[0] in self._paths)
        return {f"{path}.{name}".lstrip("."): summary(value, 0) for path, name, value in attributes}


def _match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """Fused Adam pairs a weight with its state by memory order, and that differs by device."""
    for weight, state in optimizer.state.items():
        for name, value in state.items():
            if isinstance(value, Tensor) and value.ndim > 1 and value.shape == weight.shape:
                state[name] = torch.empty_like(weight, dtype=value.dtype).copy_(value)


def _has_state_dict(value: object) -> bool:
    has_both = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    return has_both and not isinstance(value, type)


def _plain_data(value: Any) -> Any:
    """In the types that `torch.load` accepts without running code. Any other is a TypeError."""
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, Tensor) or type(value) in (bool, int, float, str, bytes):
        return value
    if type(value) in (list, tuple, set):
        return type(value)(map(_plain_data, value))
    if isinstance(value, dict):
        kind = type(value) if type(value) in (Counter, OrderedDict) else dict
        return kind({_plain_data(key): _plain_data(item) for key, item in value.items()})
    raise TypeError(type(value))
