"""The records of a sweep, and what a selection rule makes of them."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from dglib.errors import DglibError, unknown
from dglib.study import domainbed, grids, records
from dglib.study.grids import Grid, seeds_of
from dglib.study.records import Key, Record, Target
from dglib.study.selection import RULES, Choice, Rivals, best
from dglib.tasks import Scale, stored_scale

if TYPE_CHECKING:
    import pandas as pd

    from dglib.algorithms import Algorithm
    from dglib.training.run import Run


@dataclass(eq=False, repr=False)
class Results:
    about: dict[str, Any]  # what sweep.json holds
    _records: dict[Key, Record]
    folder: Path

    @classmethod
    def open(cls, folder: str | os.PathLike[str], dataset: str | None = None) -> Self:
        """A sweep's folder, or DomainBed's. If that has several data sets, name one."""
        studies = {study.about["dataset"]: study for study in cls._open_all(Path(folder))}
        if dataset is None and len(studies) == 1:
            return next(iter(studies.values()))
        if dataset not in studies:
            raise unknown("data set", dataset, studies)
        return studies[dataset]

    @classmethod
    def _open_all(cls, folder: Path) -> list[Self]:
        folder = folder.expanduser()
        if about := grids.read_description(folder):
            return [cls(about, records.read(folder), folder)]
        if found := domainbed.read(folder):
            return [cls(about, runs, folder) for about, runs in found]
        raise DglibError(
            f"{folder} holds no sweep: neither dglib's {records.SWEEP} "
            "nor DomainBed's */results.jsonl."
        )

    @property
    def runs(self) -> "pd.DataFrame":
        """One row per run."""
        import pandas as pd

        return pd.DataFrame([vars(record) for record in self._records.values()])

    def best_run(
        self,
        algorithm: "str | type[Algorithm]",
        target: object,
        seed: int = 0,
        *,
        backbone: Any = None,
    ) -> "Run":
        """The run that training-domain validation picks, with its weights.

        `algorithm` is a row's name, or your own class. `backbone` is your factory, if any.
        """
        from dglib.algorithms import name_of
        from dglib.training.run import Run

        own = None if isinstance(algorithm, str) else algorithm
        name = name_of(own) if own else str(algorithm)
        labels = self.about["algorithms"]
        if name not in labels:
            name = next((label for label in labels if label.lower() == name.lower()), name)
        for (label, held_out), by_seed in self._choices("training-domain").items():
            if label == name and str(target) in held_out and seed in by_seed:
                key = by_seed[seed].record.key
                if not (folder := records.run_folder(self.folder, key)).exists():
                    raise DglibError(f"{self.folder} did not keep the weights of {key.name}.")
                return Run.open(folder, algorithm=own, backbone=backbone)
        raise DglibError(f"{self.folder} has no run of {name} on {target} with seed {seed}.")

    @property
    def _scale(self) -> Scale:
        return stored_scale(self.about)

    @property
    def _targets(self) -> list[Target]:
        asked = {tuple(target) for grid in self.about["grids"] for target in grid["targets"]}
        return sorted(asked, key=lambda target: self.about["domains"].index(target[0]))

    @property
    def _budget(self) -> Grid:
        """The grid that tables are held to: on each axis, all that any call has asked for."""
        grids = self.about["grids"]
        asked = {name for grid in grids for name in grid["algorithms"]}
        joined = (name for grid in grids if grid.get("ensemble") for name in grid["algorithms"])
        asked.update(map(records.ensemble_label, joined))
        return {
            "algorithms": [name for name in self.about["algorithms"] if name in asked],
            "targets": self._targets,
            "trials": max(grid["trials"] for grid in grids),
            "seeds": sorted({seed for grid in grids for seed in seeds_of(grid)}),
            "leave_one_out": False,
        }

    def _within_budget(self) -> dict[Key, Record]:
        """Without the runs of a larger sweep that was given up, which some rows would lack."""
        budget = self._budget
        seeds, targets = set(budget["seeds"]), [set(target) for target in budget["targets"]]
        return {
            key: run
            for key, run in self._records.items()
            if key.algorithm in budget["algorithms"]
            and key.seed in seeds
            and key.trial < budget["trials"]
            and any(target.issubset(key.held_out) for target in targets)
        }

    def _scored(self, selection: str) -> dict[Key, Choice]:
        """What the rule picks within each run that it can score."""
        if selection not in RULES:
            raise unknown("selection rule", selection, RULES)
        rule, targets = RULES[selection], self._targets
        rivals = Rivals(self._within_budget(), self.about["domains"], self._scale.sign)
        runs = (run for key, run in rivals.records.items() if key.held_out in targets)
        return {run.key: choice for run in runs if (choice := rule(run, rivals))}

    def _choices(self, selection: str) -> dict[tuple[str, Target], dict[int, Choice]]:
        """For each algorithm and target, what the rule picks in each repetition."""
        trials = defaultdict(list)
        for key, scored in self._scored(selection).items():
            trials[key[:3]].append(scored)
        chosen: dict[tuple[str, Target], dict[int, Choice]] = defaultdict(dict)
        for (algorithm, target, seed), choices in sorted(trials.items()):
            if choice := best(choices):
                chosen[algorithm, target][seed] = choice
        return dict(chosen)

    def __repr__(self) -> str:
        return f"Study of {self.about['dataset']}: {len(self._records):,} runs in {self.folder}"
