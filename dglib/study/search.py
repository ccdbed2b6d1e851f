"""What a sweep compares, and the settings that each of its trials draws."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from dglib import algorithms
from dglib.algorithms import Algorithm
from dglib.hparams import assignments
from dglib.seeding import stream
from dglib.training.config import Config, load_user_references
from dglib.training.plan import Plan

_SEPARATOR = re.compile(r"(?<!\.py):(?![\\/])")  # not the colon of file.py:Class, or of a drive


@dataclass(frozen=True)
class Entry:
    """A row of the table: an algorithm, with any settings that are fixed for it."""

    label: str
    algorithm: type[Algorithm]
    own: dict[str, Any]  # the settings in its label
    shared: dict[str, Any] = field(default_factory=dict)  # those of the whole sweep

    @property
    def fixed(self) -> dict[str, Any]:
        return self.shared | self.own

    @property
    def keys(self) -> set[str]:
        return {*Config.fields(), *self.algorithm.Hparams.fields()}

    @classmethod
    def parse(cls, spec: str | type[Algorithm]) -> "Entry":
        """A class, a name, or a name with settings such as "doml:inner=task:outer=task"."""
        name, *pairs = _SEPARATOR.split(spec) if isinstance(spec, str) else [spec]
        method, fixed = algorithms.find(name), assignments(map(str, pairs))
        label = ":".join([algorithms.name_of(method), *(f"{k}={v}" for k, v in fixed.items())])
        return cls(label, method, load_user_references(fixed, method))


def draw(defaults: Plan, fixed: Mapping[str, Any], seed: int, trial: int) -> dict[str, Any]:
    """Trial 0 is the defaults. Each repetition draws its own other trials.

    A draw depends on the key's name and not on the algorithm. So in one trial all algorithms
    share a learning rate and a batch size, which is what makes their comparison paired.
    """
    searches = defaults.config._searches() | defaults.hp._searches()
    return {
        key: search(stream(seed, "trial", trial, key), defaults.hp.rate(defaults.settings[key]))
        for key, search in searches.items()
        if trial and key not in fixed
    }
