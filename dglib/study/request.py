"""One call of `sweep`, checked and resolved against what its folder holds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from dglib.algorithms import Algorithm
from dglib.data.domains import Domains
from dglib.errors import DglibError
from dglib.models.architecture import MOST_MEMBERS
from dglib.models.factories import is_user_backbone, own_featurizer
from dglib.study import ensembles, grids, search
from dglib.study.grids import Grid
from dglib.study.jobs import Job
from dglib.study.records import Key, Record, run_folder
from dglib.study.search import Entry
from dglib.tasks import METRICS, Scale
from dglib.tracking import Callback
from dglib.training.config import load_user_references, newer_keys
from dglib.training.plan import Plan, make_plan
from dglib.training.presets import values_in_folder
from dglib.training.run import RESULT


@dataclass(frozen=True)
class Request:
    data: Domains
    out: Path
    preset: str
    entries: dict[str, Entry]
    budget: Grid  # the grid, but for its algorithms
    earlier: dict[str, Any] | None  # the folder's description, if it has any work
    callback: Callback | None = None

    @cached_property
    def grid(self) -> Grid:
        return {"algorithms": list(self.entries)} | self.budget

    @cached_property
    def keys(self) -> list[Key]:
        return list(grids.planned(self.grid, self.data.domains))

    @cached_property
    def preset_values(self) -> dict[str, Any]:
        return values_in_folder(self.earlier, self.preset, self.data)

    @cached_property
    def plans(self) -> dict[str, Plan]:
        """Each entry's trial 0, on the first target."""
        return {label: self._plan(label, self.budget["targets"][0], 0) for label in self.entries}

    @property
    def scale(self) -> Scale:
        return next(iter(self.plans.values())).metric.scale

    def check(self) -> None:
        """Refuse, before any run, all that can be known to fail."""
        grids.check_size(self.grid, self.data.domains)
        if self.grid.get("ensemble") and not 2 <= self.grid["trials"] <= MOST_MEMBERS:
            raise DglibError(
                "An ensemble is made of a repetition's trials, so it needs 2 or more, "
                f"and at most {MOST_MEMBERS:,}."
            )
        if len({plan.config.metric for plan in self.plans.values()}) > 1:
            raise DglibError("A sweep has one metric. Set it for the sweep, not for an algorithm.")
        for label, held_out, seed in dict.fromkeys(key[:3] for key in self.keys):
            self._plan(label, held_out, seed)
        for plan in self.plans.values():
            if is_user_backbone(plan.config.backbone):
                with torch.random.fork_rng(devices=[]):
                    own_featurizer(plan.config.backbone, plan.preprocessor.shape, 0.0)

    def with_equal_compute(self, config: dict[str, Any]) -> "Request":
        """With ERM, and an ERM that makes as many featurizer passes as the costliest entry."""
        more = replace(self, entries=self.entries | parse_entries(["erm"], config, strict=False))
        plans = more.plans.values()
        steps = max(round(p.config.steps * p.algorithm.cost(p.hp, len(p.sources))) for p in plans)
        if steps <= more.plans["erm"].config.steps:
            return more
        longer = parse_entries([f"erm:steps={steps}"], config, strict=False)
        return replace(self, entries=more.entries | longer)

    def drawn(self, label: str, seed: int, trial: int) -> dict[str, Any]:
        """A key that is newer than the folder is not searched, as it was not in earlier runs."""
        fixed = self.entries[label].fixed | self._newer_keys(label)
        return search.draw(self.plans[label], fixed, seed, trial)

    def job(self, key: Key) -> Job:
        entry, inherited = self.entries[key.algorithm], self.plans[key.algorithm].preset_values
        drawn = self.drawn(key.algorithm, key.seed, key.trial)
        settings = inherited, entry.fixed, drawn
        users = self.plans[key.algorithm].code, self.callback
        return Job(key, entry.algorithm, self.preset, *settings, self.scale.name, METRICS, *users)

    def jobs_left(self, done: dict[Key, Record]) -> list[Job]:
        """The runs with no record, the failed ones, and those whose weights an ensemble lacks."""
        left = {key for key in self.keys if key not in done or done[key].status == "failed"}
        for members in self.ensembles_left(done).values():
            finished = [key for key in members if key in done and done[key].status == "ok"]
            left |= {key for key in finished if not (run_folder(self.out, key) / RESULT).exists()}
        return [self.job(key) for key in self.keys if key in left]

    def ensembles_left(self, done: dict[Key, Record]) -> dict[Key, list[Key]]:
        return ensembles.unbuilt(self.keys, done) if self.grid.get("ensemble") else {}

    def _newer_keys(self, label: str) -> dict[str, Any]:
        stored = self.earlier["algorithms"].get(label) if self.earlier else None
        return newer_keys(stored, self.entries[label].algorithm) if stored else {}

    def _plan(self, label: str, held_out: Sequence[str], seed: int) -> Plan:
        entry, values = self.entries[label], self.preset_values | self._newer_keys(label)
        return make_plan(
            self.data, held_out, entry.algorithm, self.preset, seed, entry.fixed, values
        )


def target_groups(data: Domains, targets: Sequence[Any] | None) -> list[list[str]]:
    """An item of `targets` is a domain, or a list of domains that are held out together."""
    asked = data.domains if targets is None else targets
    groups = []
    for item in [asked] if isinstance(asked, str | int | float) else asked:
        names = {data.find(name) for name in (item if isinstance(item, list | tuple) else [item])}
        groups.append([name for name in data.domains if name in names])
    if not groups or not all(groups):
        raise DglibError("A sweep needs a target. Leave `targets` out to take each domain in turn.")
    return groups


def parse_entries(
    specs: Iterable[str | type[Algorithm]], config: dict[str, Any], strict: bool = True
) -> dict[str, Entry]:
    """Each entry takes the shared keys that it has. If `strict`, a key of none is an error."""
    parsed = [Entry.parse(spec) for spec in specs]
    if not parsed:
        raise DglibError("A sweep needs at least one algorithm.")
    known = {key for entry in parsed for key in entry.keys}
    entries: dict[str, Entry] = {}
    for entry in parsed:
        shared = {k: v for k, v in config.items() if k in entry.keys or (strict and k not in known)}
        shared = {k: v for k, v in shared.items() if k not in entry.own}
        whole = replace(entry, shared=load_user_references(shared, entry.algorithm))
        if entries.setdefault(entry.label, whole) != whole:
            raise DglibError(f"Two different algorithms are named {entry.label}. Rename one.")
    return entries
