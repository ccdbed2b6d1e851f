"""Run the papers' experiments, and find what their records say of each claim."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from dglib.data.catalog import load
from dglib.data.domains import Domains
from dglib.errors import DglibError, note, unknown
from dglib.reproduction import hull, views
from dglib.reproduction.claims import ANSWERS, CLAIMS, Comparison, verdict
from dglib.reproduction.experiments import experiments
from dglib.reproduction.plans import Plan, plans
from dglib.study import records, statistics
from dglib.study.records import Key, Record, Target
from dglib.study.results import Choice, Rivals, training_domain
from dglib.study.sweep import Study, sweep
from dglib.training.config import OPERATIONAL, find_preset

Strength = float | None  # None where a row has no grid
Cell = tuple[int, Target]  # a seed and a target
NOT_TESTED, CHECKED = "not tested", "checked numerically"


@dataclass
class Evidence:
    plan: Plan
    out: Path

    def load_data(self) -> Domains:
        return load(self.plan.dataset, angles=self.plan.angles)

    def run(self, data: Domains, **how: Any) -> None:
        """Run what the folder lacks. `how` has further keywords of `sweep`."""
        plan = self.plan
        for row in plan.rows.values():
            if row.as_chosen and not self._other(row.as_chosen[0]).complete:
                raise DglibError(
                    f"{plan.name} takes its strengths from {row.as_chosen[0]}. Run that first."
                )
        options: dict[str, Any] = plan.recipe | how | {"targets": plan.targets, "seeds": plan.seeds}
        out = plan.path(self.out)
        sweep(data, self.labels, out=out, preset=plan.preset, keep_weights=False, **options)

    def _other(self, name: str) -> "Evidence":
        return Evidence(plans(smoke=self.plan.preset == "smoke")[name], self.out)

    @cached_property
    def grids(self) -> dict[str, tuple[Strength, ...]]:
        """Each row's strengths. It is empty for a row that waits for another plan."""
        grids: dict[str, tuple[Strength, ...]] = {}
        for name, row in self.plan.rows.items():
            if row.as_chosen:
                other, chosen_row = self._other(row.as_chosen[0]), row.as_chosen[1]
                grids[name] = (other.commonest(chosen_row),) if other.complete else ()
            else:
                grids[name] = row.grid or (None,)
        return grids

    @property
    def labels(self) -> list[str]:
        return [self.plan.rows[name].label(s) for name, grid in self.grids.items() for s in grid]

    @cached_property
    def study(self) -> Study | None:
        folder = self.plan.path(self.out)
        return Study.open(folder) if (folder / records.SWEEP).exists() else None

    @cached_property
    def _records(self) -> dict[Key, Record]:
        """This plan's runs that have ended. Its folder may hold those of other plans too."""
        found = self.study.records if self.study else {}
        own = {Key(label, target, seed, 0) for label in self.labels for seed, target in self.cells}
        return {key: run for key, run in found.items() if key in own and run.status != "failed"}

    @cached_property
    def cells(self) -> list[Cell]:
        return [(seed, target) for seed in range(self.plan.seeds) for target in self.plan.held_out]

    def own_study(self) -> Study:
        """The folder's sweep, without the rows and runs that only other plans have."""
        assert self.study
        return replace(self.study.with_rows(self.labels), records=self._records)

    @cached_property
    def progress(self) -> tuple[int, int]:
        """The runs that have ended, and all that are planned."""
        per_cell = sum(max(1, len(grid)) for grid in self.grids.values())
        return len(self._records), per_cell * len(self.cells)

    @property
    def complete(self) -> bool:
        """Nothing is read from a plan before this."""
        done, planned = self.progress
        return done == planned

    def record(self, row: str, strength: Strength, cell: Cell) -> Record:
        seed, target = cell
        return self._records[Key(self.plan.rows[row].label(strength), target, seed, 0)]

    def _scored(self, row: str, strength: Strength, cell: Cell) -> Choice | None:
        """The run at the step that source validation selects. None if it diverged."""
        return training_domain(self.record(row, strength, cell), Rivals({}, [], 1))

    def chosen(self, row: str, cell: Cell) -> Strength:
        def validation(strength: Strength) -> float:
            scored = self._scored(row, strength, cell)
            return scored.merit if scored else -1

        return max(self.grids[row], key=validation)  # max keeps the first of equals

    def times_chosen(self, row: str) -> dict[Strength, int]:
        counts = Counter(self.chosen(row, cell) for cell in self.cells)
        return {strength: counts[strength] for strength in self.grids[row]}

    def commonest(self, row: str) -> Strength:
        counts = self.times_chosen(row)
        return max(counts, key=counts.__getitem__)

    def _value(self, row: str, strength: Strength, cell: Cell, quantity: str, domain: str) -> Any:
        """A run that diverged has the accuracy of a constant prediction, and no other figure."""
        scored = self._scored(row, strength, cell)
        if quantity == "accuracy":
            assert self.study
            accuracies: Any = scored.values if scored else self.study.about["constant"]
            return 100 * accuracies[domain]
        if not scored:
            return None
        if quantity == "validation":
            return 100 * scored.merit
        if quantity == "gradient":  # in the part of the network that the method acts on
            return max(scored.record.gradient.values(), default=None)
        return scored.record.discrepancy.get(quantity)

    def by_seed(
        self,
        row: str,
        quantity: str = "accuracy",
        domain: str | None = None,
        strength: Strength = None,
    ) -> dict[int, float]:
        """A row's mean over the targets, or its value on `domain`.

        `quantity` is "accuracy", "validation", "gradient", or a discrepancy: "sources", "target"
        or "floor". Without `strength`, source validation chooses one for each seed and target.
        """
        values: dict[int, list[Any]] = {seed: [] for seed in range(self.plan.seeds)}
        for cell in self.cells:
            used = self.chosen(row, cell) if strength is None else strength
            for name in cell[1]:
                if domain in (None, name):
                    values[cell[0]].append(self._value(row, used, cell, quantity, name))
        return {seed: fmean(each) for seed, each in values.items() if None not in each}

    def differences(self, comparison: Comparison) -> list[float]:
        a, b = (
            self.by_seed(row, comparison.quantity, comparison.domain)
            for row in (comparison.a, comparison.b)
        )
        return statistics.paired(a, b)


@dataclass
class Answer:
    """What one complete plan says of a claim."""

    evidence: Evidence
    intervals: dict[Comparison, statistics.Interval]  # of A - B, for the rows that the plan has
    verdict: str
    scale: str


@dataclass
class Finding:
    verdict: str
    answers: list[Answer] = field(default_factory=list)  # the one that gives `verdict` is first
    unfinished: list[Evidence] = field(default_factory=list)

    @property
    def sentence(self) -> str:
        """Each verdict with its scale."""
        return "; ".join(f"{each.verdict} {each.scale}" for each in self.answers) or self.verdict


def readable_rows(study: Study, out: Path) -> list[str]:
    """A sweep's algorithms, without those that only its unfinished plans have. ERM stays."""
    here = [Evidence(plan, out) for plan in plans().values() if plan.path(out) == study.folder]
    waiting = {label for each in here if not each.complete for label in each.labels}
    read = {label for each in here if each.complete for label in each.labels} | {"erm"}
    return [label for label in study.about["algorithms"] if label in read or label not in waiting]


def reproduce(
    out: Path, preset: str, only: list[str] | None, workers: int, ray: str | None, **config: Any
) -> None:
    """Run a preset's plans and experiments, or those that `only` names.

    Asked for everything, it passes over one whose data is absent, and says so.
    """
    preset = find_preset(preset)
    known, planned, choices = experiments(preset), plans(preset == "smoke"), _choices(preset)
    if strange := [item for item in only or [] if item not in choices]:
        raise unknown(f"claim, plan or experiment of the {preset} preset:", strange[0], choices)
    # At `desktop` an experiment takes days, so only the plans run unless more is asked for.
    everything = [name for name in choices if name in planned] if preset == "desktop" else choices
    names = list(dict.fromkeys(name for item in only or everything for name in choices[item]))
    fixed = config.keys() - {*OPERATIONAL, "precision"}
    if fixed and (plan_name := next((name for name in names if name in planned), None)):
        raise DglibError(
            f"The plan {plan_name} fixes its settings, so {min(fixed)} cannot be set. "
            "Name other experiments with --only."
        )
    how: dict[str, Any] = {"workers": workers, "ray": ray} | config
    for name in names:
        evidence = Evidence(planned[name], out) if name in planned else None
        try:
            data = evidence.load_data() if evidence else known.get(name, known["pacs"]).load()
        except DglibError as error:
            if only:
                raise
            note(f"Not running {name}: {error}")
            continue
        if evidence:
            evidence.run(data, **how)
        elif name == "hull":
            hull.run(data, out / preset / name, preset, **config)
        elif name in views.VIEWS:
            views.record(name, data, out / preset / name, preset, **config)
        else:
            known[name].run(data, out / preset / name, preset, **how)


def _choices(preset: str) -> dict[str, list[str]]:
    """What `only` may name, and the work that each name stands for.

    A claim's number stands for its plans, or for related experiments if this preset has no plan.
    """
    own = [plan for plan in plans(preset == "smoke").values() if plan.preset == preset]
    choices = {}
    for plan in own:
        needed = [row.as_chosen[0] for row in plan.rows.values() if row.as_chosen]
        choices[plan.name] = [*needed, plan.name]
    choices |= {name: [name] for name in [*experiments(preset), "hull", *views.VIEWS]}
    for number, claim in CLAIMS.items():
        work = [name for plan in own if number in plan.claims for name in choices[plan.name]]
        choices[str(number)] = work or list(claim.related)
    return choices


def findings(
    out: Path, numbers: Iterable[int] = CLAIMS, preset: str = "laptop"
) -> dict[int, Finding]:
    """What the plans in `out` say of each claim, at every scale. `smoke` has plans of its own."""
    everything = [Evidence(plan, out) for plan in plans(preset == "smoke").values()]
    found = {}
    for number in numbers:
        own = [evidence for evidence in everything if number in evidence.plan.claims]
        answers = [_answer(number, evidence) for evidence in reversed(own) if evidence.complete]
        answers.sort(key=_weight_of_evidence, reverse=True)  # of equals, the largest scale leads
        unfinished = [evidence for evidence in own if not evidence.complete]
        found[number] = Finding(answers[0].verdict if answers else NOT_TESTED, answers, unfinished)
        if "hull" in CLAIMS[number].related and (runs := hull.whole(out, preset)):
            found[number].verdict = CHECKED if hull.holds(runs) else "contradicted"
    return found


def _weight_of_evidence(answer: Answer) -> float:
    """Any plan that settles a claim counts for more than one that leaves it open."""
    return math.inf if answer.verdict in ANSWERS else answer.evidence.plan.seeds


def _answer(number: int, evidence: Evidence) -> Answer:
    rows, claimed = evidence.plan.rows, CLAIMS[number].comparisons
    differences = {c: evidence.differences(c) for c in claimed if c.a in rows and c.b in rows}
    scale = evidence.plan.scale
    if len(differences) < len(claimed):
        rivals = " and ".join(c.b.upper() for c in differences)
        were = "rival was" if len(differences) == 1 else "rivals were"
        scale += f", where the only {were} {rivals}"
    margins = [c.margins(values) for c, values in differences.items()]
    intervals = {c: statistics.interval(values) for c, values in differences.items()}
    return Answer(evidence, intervals, verdict(margins, [c.matters for c in differences]), scale)
