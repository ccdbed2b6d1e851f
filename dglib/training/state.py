"""An algorithm's part of a checkpoint: all that has a `state_dict`, and the names of the rest."""

import warnings
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dglib.algorithms import Algorithm
from dglib.data.cache import digest
from dglib.errors import some

_KEPT_ELSEWHERE = {*vars(nn.Module()), "step", "rng", "hp"}  # by torch, or by the trainer
_SEQUENCES = list, tuple, deque
_DEEPEST = 4  # levels of collections and objects that are looked into


class AlgorithmState:
    """Make it after `setup`, so that it can tell what training has changed since."""

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm
        self._paths = {path for path, _ in algorithm.named_modules()}
        self._watched: list[object] = []  # alive, so that no new tensor can take the id of one
        self._after_setup = self._summaries(self._watched)
        self._named: set[str] = set()

    def save(self) -> dict[str, Any]:
        now = self._summaries([])
        not_kept = {name for name, each in now.items() if each != self._after_setup.get(name, ())}
        held = {}
        for key, (name, holder) in self._holders().items():
            try:
                held[key] = _plain_data(holder.state_dict())
            except TypeError:
                not_kept.add(name)
        self._name(not_kept)
        weights = self.algorithm.state_dict()
        return {"algorithm": weights, "optimizers": held, "not_kept": sorted(self._named)}

    def load(self, state: dict[str, Any]) -> None:
        self.algorithm.load_state_dict(state["algorithm"])
        held, not_kept = dict(state["optimizers"]), set(state.get("not_kept", []))
        for key, (name, holder) in self._holders().items():
            if key in held:
                holder.load_state_dict(held.pop(key))
            elif isinstance(holder, torch.optim.Optimizer) and name not in not_kept:
                raise KeyError(name)
            else:  # format 1 kept optimisers alone
                not_kept.add(name)
        made_after_setup = {key.rpartition(".")[0].lstrip(".") for key in held}
        self._name(not_kept | made_after_setup)

    def optimizers(self) -> list[torch.optim.Optimizer]:
        holders = (holder for _, holder in self._holders().values())
        return [holder for holder in holders if isinstance(holder, torch.optim.Optimizer)]

    def _name(self, names: set[str]) -> None:
        if new := names - self._named:
            self._named |= new
            warnings.warn(
                f"A checkpoint cannot keep {type(self.algorithm).__name__}'s "
                f"{some((f'self.{name}' for name in sorted(new)), 9)}, so a resumed run has it as "
                "after setup. Make it there, as a buffer or with a state_dict of plain data.",
                stacklevel=1,
            )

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
                return id(value), value._version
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
