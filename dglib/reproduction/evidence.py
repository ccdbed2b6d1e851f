"""A plan's runs, and what source validation chooses among them for each seed and target."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from dglib.data.catalog import load
from dglib.data.domains import Domains
from dglib.errors import DglibError
from dglib.reproduction.claims import Comparison
from dglib.reproduction.plans import Plan, plans
from dglib.study import records, statistics
from dglib.study.records import Key, Record, Target
from dglib.study.selection import Choice, Rivals, training_domain
from dglib.sweeps import Study, sweep

Strength = float | None  # None where a row has no grid
Cell = tuple[int, Target]  # a seed and a target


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
        found = self.study._records if self.study else {}
        return {key: run for key, run in found.items() if run.status != "failed"}

    @cached_property
    def cells(self) -> list[Cell]:
        return [(seed, target) for seed in range(self.plan.seeds) for target in self.plan.held_out]

    @cached_property
    def progress(self) -> tuple[int, int]:
        """The runs that have ended, and all that are planned."""
        keys = [Key(label, target, seed, 0) for label in self.labels for seed, target in self.cells]
        per_cell = sum(max(1, len(grid)) for grid in self.grids.values())
        return sum(key in self._records for key in keys), per_cell * len(self.cells)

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

        `quantity` is "accuracy", "validation", "gradient", or a discrepancy: "sources" or
        "target". Without `strength`, source validation chooses one for each seed and target.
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
