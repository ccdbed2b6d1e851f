"""Which runs of a sweep keep their weights."""

import shutil
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from dglib.study.records import Key, Record, run_folder
from dglib.study.request import Request
from dglib.study.selection import best_trial


class Keeper:
    """Keeps each repetition's best by source validation, or with `keep=False` nothing new.

    Weights from an earlier call are deleted only if this call keeps better ones in their place.
    """

    def __init__(self, request: Request, keep: bool, earlier: Iterable[Record]) -> None:
        self.request = request
        self.targets = {tuple(target) for target in request.grid["targets"]} if keep else set()
        self.made: set[Key] = set()  # by this call
        self.trials: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        for record in earlier:
            self.trials[record.key[:3]].append(record)

    def add(self, record: Record) -> None:
        if record.status == "failed":  # its checkpoint serves the next try
            return
        self.made.add(record.key)
        if self.request.grid.get("ensemble"):  # which needs every trial
            return
        sign, group = self.request.scale.sign, record.key[:3]
        if record.key.held_out not in self.targets:
            self._drop([record.key])
            return
        before = best_trial(self.trials[group], sign)
        best = best_trial([before, record] if before else [record], sign)
        self.trials[group] = [best] if best else []
        self._drop(each.key for each in (before, record) if each and each is not best)

    def add_ensemble(self, key: Key, members: list[Key], superseded: list[Key]) -> None:
        if key.held_out in self.targets:
            self._drop(superseded)
        else:
            self._drop([key, *self.made.intersection(members)])

    def _drop(self, keys: Iterable[Key]) -> None:
        for key in keys:
            shutil.rmtree(run_folder(self.request.out, key), ignore_errors=True)
