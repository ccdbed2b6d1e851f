"""The records of a sweep, and the three rules that pick one trial and step for a repetition.

Among equals, the earliest step and the latest trial win, as they do in DomainBed.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from dglib.errors import DglibError, unknown
from dglib.study import domainbed, records
from dglib.study.records import Columns, Grid, Key, Record, Target, seeds_of, with_one_more
from dglib.tasks import Scale, stored_scale

if TYPE_CHECKING:
    import pandas as pd

    from dglib.algorithms import Algorithm
    from dglib.training.run import Run
CAPTIONS = {
    "training-domain": "selected by training-domain validation",
    "leave-one-domain-out": "selected by leave-one-domain-out validation over the sources",
    "oracle": "ORACLE selection, which looks at the target and is no fair test",
}


class Choice(NamedTuple):
    merit: float  # what the rule maximised: its score, negated if lower is better
    values: dict[str, float | None]  # of the metric, on each target domain
    record: Record


class Rivals(NamedTuple):
    """What a rule may need besides the run that it scores."""

    records: Mapping[Key, Record]
    domains: list[str]
    sign: int  # of the metric


Rule = Callable[[Record, Rivals], Choice | None]


def _best_step(record: Record, scores: Mapping[int, float | None], sign: int) -> Choice | None:
    merits = {step: sign * score for step, score in scores.items() if score is not None}
    if not merits:
        return None
    step = max(merits, key=merits.__getitem__)
    at = record.steps.index(step)
    return Choice(merits[step], {name: curve[at] for name, curve in record.test.items()}, record)


def _mean(scores: Iterable[float | None]) -> float | None:
    """Over the domains on which the metric is defined."""
    defined = [score for score in scores if score is not None]
    return fmean(defined) if defined else None


def training_domain(record: Record, rivals: Rivals) -> Choice | None:
    return _best_step(record, dict(zip(record.steps, record.val, strict=True)), rivals.sign)


def leave_one_domain_out(record: Record, rivals: Rivals) -> Choice | None:
    """Score a step by each source's result in the run that left that source out too."""
    curves = []
    for source, held_out in with_one_more(record.key.held_out, rivals.domains).items():
        extra = rivals.records.get(record.key._replace(held_out=held_out))
        if extra is None or not extra.steps:
            return None
        curves.append(dict(zip(extra.steps, extra.test[source], strict=True)))
    shared = [step for step in record.steps if all(step in curve for curve in curves)]
    scores = {step: _mean(curve[step] for curve in curves) for step in shared}
    return _best_step(record, scores, rivals.sign)


def oracle(record: Record, rivals: Rivals) -> Choice | None:
    """One look at the target's validation part per trial, at the last step."""
    if (score := _mean(val for val, _ in record.oracle.values())) is None:
        return None
    values = {name: test for name, (_, test) in record.oracle.items()}
    return Choice(rivals.sign * score, values, record)


RULES: dict[str, Rule] = {
    "training-domain": training_domain,
    "leave-one-domain-out": leave_one_domain_out,
    "oracle": oracle,
}


def best(choices: Iterable[Choice | None]) -> Choice | None:
    return max(filter(None, choices), key=lambda c: (c.merit, c.record.trial), default=None)


def best_trial(trials: Iterable[Record], sign: int) -> Record | None:
    choice = best(training_domain(trial, Rivals({}, [], sign)) for trial in trials)
    return choice.record if choice else None


@dataclass(eq=False, repr=False)
class Results:
    about: dict[str, Any]  # what sweep.json holds
    records: dict[Key, Record]
    folder: Path

    @classmethod
    def open(cls, folder: str | os.PathLike[str], dataset: str | None = None) -> Self:
        """A sweep's folder, or DomainBed's. If that has several data sets, name one."""
        studies = {study.about["dataset"]: study for study in cls.open_all(Path(folder))}
        if dataset is None and len(studies) == 1:
            return next(iter(studies.values()))
        if dataset not in studies:
            raise unknown("data set", dataset, studies)
        return studies[dataset]

    @classmethod
    def open_all(cls, folder: Path) -> list[Self]:
        folder = folder.expanduser()
        if about := records.read_description(folder):
            return [cls(about, records.read(folder), folder)]
        if found := domainbed.read(folder):
            return [cls(about, runs, folder) for about, runs in found]
        raise DglibError(
            f"{folder} holds no sweep: neither dglib's {records.SWEEP} "
            "nor DomainBed's */results.jsonl."
        )

    def with_rows(self, labels: list[str]) -> Self:
        """Only these algorithms, in this order. Any that the sweep lacks are passed over."""
        about = dict(self.about)
        for part in "algorithms", "overrides":
            known = about.get(part, {})
            about[part] = {label: known[label] for label in labels if label in known}
        kept = {key: run for key, run in self.records.items() if key.algorithm in labels}
        return type(self)(about, kept, self.folder)

    @property
    def runs(self) -> "pd.DataFrame":
        """One row per run."""
        import pandas as pd

        return pd.DataFrame([vars(record) for record in self.records.values()])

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
        In a sweep over single sources, `target` is the source.
        """
        from dglib.algorithms import name_of
        from dglib.training.run import Run

        own = None if isinstance(algorithm, str) else algorithm
        name = name_of(own) if own else str(algorithm)
        labels = self.about["algorithms"]
        if name not in labels:
            name = next((label for label in labels if label.lower() == name.lower()), name)
        wanted = [group for header, (group, _) in self.columns.items() if header == str(target)]
        if records.has_single_sources(self.about) and str(target) in self.about["domains"]:
            wanted = [group for group in self.targets if str(target) not in group]
        for (label, held_out), by_seed in self.choices("training-domain").items():
            if label == name and held_out in wanted and seed in by_seed:
                key = by_seed[seed].record.key
                if not (folder := records.run_folder(self.folder, key)).exists():
                    raise DglibError(f"{self.folder} did not keep the weights of {key.name}.")
                return Run.open(folder, algorithm=own, backbone=backbone)
        raise DglibError(f"{self.folder} has no run of {name} on {target} with seed {seed}.")

    @property
    def scale(self) -> Scale:
        return stored_scale(self.about)

    @property
    def targets(self) -> list[Target]:
        return records.targets_of(self.about)

    @property
    def columns(self) -> Columns:
        return records.columns(self.about)

    @property
    def budget(self) -> Grid:
        """The grid that tables are held to: on each axis, all that any call has asked for."""
        grids = self.about["grids"]
        asked = {name for grid in grids for name in grid["algorithms"]}
        joined = (name for grid in grids if grid.get("ensemble") for name in grid["algorithms"])
        asked.update(map(records.ensemble_label, joined))
        return {
            "algorithms": [name for name in self.about["algorithms"] if name in asked],
            "targets": self.targets,
            "trials": max(grid["trials"] for grid in grids),
            "seeds": sorted({seed for grid in grids for seed in seeds_of(grid)}),
            "leave_one_out": False,
        }

    def within_budget(self) -> dict[Key, Record]:
        """Without the runs of a larger sweep that was given up, which some rows would lack."""
        budget = self.budget
        seeds, targets = set(budget["seeds"]), [set(target) for target in budget["targets"]]
        return {
            key: run
            for key, run in self.records.items()
            if key.algorithm in budget["algorithms"]
            and key.seed in seeds
            and key.trial < budget["trials"]
            and any(target.issubset(key.held_out) for target in targets)
        }

    def scored(self, selection: str) -> dict[Key, Choice]:
        """What the rule picks within each run that it can score."""
        if selection not in RULES:
            raise unknown("selection rule", selection, RULES)
        rule, targets = RULES[selection], self.targets
        rivals = Rivals(self.within_budget(), self.about["domains"], self.scale.sign)
        runs = (run for key, run in rivals.records.items() if key.held_out in targets)
        return {run.key: choice for run in runs if (choice := rule(run, rivals))}

    def choices(self, selection: str) -> dict[tuple[str, Target], dict[int, Choice]]:
        """For each algorithm and target, what the rule picks in each repetition."""
        trials = defaultdict(list)
        for key, scored in self.scored(selection).items():
            trials[key[:3]].append(scored)
        chosen: dict[tuple[str, Target], dict[int, Choice]] = defaultdict(dict)
        for (algorithm, target, seed), choices in sorted(trials.items()):
            if choice := best(choices):
                chosen[algorithm, target][seed] = choice
        return dict(chosen)

    def __repr__(self) -> str:
        return f"Study of {self.about['dataset']}: {len(self.records):,} runs in {self.folder}"
