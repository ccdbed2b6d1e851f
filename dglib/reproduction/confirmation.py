"""An experiment in stages: tune, measure the spread, write the plan, and confirm on fresh seeds.

Each stage is a folder or a file in `OUT/PRESET/confirmations/EXPERIMENT`.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev, variance
from typing import Any

from dglib.data.cache import digest
from dglib.data.domains import Domains
from dglib.errors import DglibError
from dglib.reproduction import evidence
from dglib.reproduction import experiments as e
from dglib.reproduction.claims import CLAIMS, Comparison
from dglib.storage import write_json
from dglib.stored import read_stored
from dglib.study import records, statistics
from dglib.study.search import Draws
from dglib.sweeps import Study, sweep

FORMAT, FOLDER, PLAN = 1, "confirmations", "plan.json"
PRESETS = "smoke", "laptop"  # a run of the others is too long to repeat this often
FIRST_PILOT_SEED, FIRST_FRESH_SEED = 100, 1000
# A row that changes one thing in another takes that row's tuned settings.
TUNED_AS = dict.fromkeys([*e.UNROLLED.values(), e.ALL_BUT_ONE], e.UNROLLED[3])
TUNED_AS |= dict.fromkeys(e.SET_SIZES, e.SET_SIZES[-1])
_COMPARISON_SHAPE = dict.fromkeys(("experiment", "a", "b", "quantity"), str) | {
    "under": float | None,
    "domain": str | None,
    "matters": float,
    "seeds": int,
}
_SHAPE = {"settings": {str: {str: dict}}, "comparisons": [_COMPARISON_SHAPE]}

Settings = dict[str, dict[str, dict[str, Any]]]  # by row, then by target


@dataclass(frozen=True)
class Budget:
    trials: int = 8
    tuning_seeds: int = 2
    pilot_runs: int = 16  # of each row, over all its targets
    fewest_seeds: int = 5
    most_seeds: int = 60


def comparisons(name: str) -> list[Comparison]:
    every = (c for claim in CLAIMS.values() for c in claim.comparisons + claim.controls)
    return [c for c in every if c.experiment == name]


def tuned_settings(study: Study) -> Settings:
    """For each row and target, the trial with the best source validation over the seeds."""
    scores: dict[Any, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    drawn, scored = {}, study._scored("training-domain")
    for key, run in sorted(study._records.items()):
        merit = scored[key].merit if key in scored else -math.inf  # it diverged
        scores[key.algorithm, key.held_out][key.trial].append(merit)
        drawn[key.algorithm, key.trial] = run.drawn
    settings: Settings = defaultdict(dict)
    for (label, target), trials in scores.items():
        means = {trial: fmean(merits) for trial, merits in trials.items()}
        settings[label][",".join(target)] = drawn[label, max(means, key=means.__getitem__)]
    return settings


def spread(study: Study, comparison: Comparison) -> float:
    """The standard deviation of one seed's difference.

    Few seeds estimate it poorly, so it is at least what the targets' own spreads would give if
    they were independent.
    """
    differences = evidence.gather(study, comparison).differences
    if len(differences) < 2:
        raise DglibError(f"Too few runs of {comparison.a} and {comparison.b} ended to plan with.")
    a, b = (evidence.by_target(study, label, comparison) for label in comparison[1:3])
    variances = [variance(statistics.paired(a[target], b[target])) for target in a]
    return max(stdev(differences), math.sqrt(fmean(variances) / len(variances)))


def seeds_needed(difference: float, deviation: float, budget: Budget) -> int:
    counts = range(budget.fewest_seeds, budget.most_seeds)
    return statistics.fewest_with_power(difference, deviation, counts) or budget.most_seeds


def fresh_seeds(count: int) -> range:
    return range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + count)


@dataclass(frozen=True)
class Confirmation:
    name: str
    root: Path  # OUT/PRESET
    preset: str

    @property
    def folder(self) -> Path:
        return self.root / FOLDER / self.name

    @property
    def budget(self) -> Budget:
        return Budget(2, 2, 2, 2, 3) if self.preset == "smoke" else Budget()

    def plan(self) -> dict[str, Any] | None:
        path = self.folder / PLAN
        return read_stored(path, FORMAT, _SHAPE) if path.exists() else None

    def write_plan(self, data: Domains, **how: Any) -> None:
        """A plan that exists is never written again."""
        if self.plan():
            return
        wanted, budget = comparisons(self.name), self.budget
        rows = list(dict.fromkeys(label for c in wanted for label in (c.a, c.b)))
        tuned_rows = list(dict.fromkeys(TUNED_AS.get(label, label) for label in rows))
        search = {"trials": budget.trials, "_draws": Draws("the same in every repetition")}
        tuning = self._sweep(data, "tuning", tuned_rows, budget.tuning_seeds, **search | how)
        tuned = tuned_settings(tuning)
        settings = {label: tuned[TUNED_AS.get(label, label)] for label in rows}

        count = max(budget.fewest_seeds - 1, 2, budget.pilot_runs // len(tuning._targets))
        seeds = range(FIRST_PILOT_SEED, FIRST_PILOT_SEED + count)
        draws = Draws(f"tuned settings {digest(settings)}", settings)
        pilot = self._sweep(data, "pilot", rows, seeds, _draws=draws, **how)
        planned = []
        for c in wanted:
            n = seeds_needed(c.matters, deviation := spread(pilot, c), budget)
            chance = round(statistics.power(c.matters, deviation, n), 2)
            planned.append(
                c._asdict() | {"spread": round(deviation, 4), "seeds": n, "power": chance}
            )
        plan = {"format": FORMAT, "comparisons": planned, "settings": settings}
        write_json(self.folder / PLAN, plan)

    def confirm(self, data: Domains, **how: Any) -> None:
        plan = self.plan()
        assert plan, "the plan comes first"
        seeds = _seeds_by_row(plan)
        for count in sorted(set(seeds.values())):
            rows = [label for label in seeds if seeds[label] == count]
            self._sweep(data, "fresh", rows, fresh_seeds(count), _draws=_draws(plan), **how)

    def finished(self) -> Study | None:
        """The fresh runs, once all that the plan names are there. Nobody looks before that."""
        plan, folder = self.plan(), self.folder / "fresh"
        if not plan or not (folder / records.SWEEP).exists():
            return None
        study = Study.open(folder)
        if study.about.get("draws") != _draws(plan).words:
            raise DglibError(f"{self.folder / PLAN} was changed after its runs began. Put it back.")
        ended = {key[:3] for key, run in study._records.items() if run.status != "failed"}
        needed = {
            (label, target, seed)
            for label, count in _seeds_by_row(plan).items()
            for target in study._targets
            for seed in fresh_seeds(count)
        }
        return study if needed <= ended else None

    def as_planned(self, comparison: Comparison) -> tuple[Comparison, range]:
        """The plan's own version of a comparison, and its seeds."""
        for stored in (self.plan() or {})["comparisons"]:
            planned = Comparison(*(stored[key] for key in Comparison._fields))
            if planned[:4] == comparison[:4] and planned.domain == comparison.domain:
                return planned, fresh_seeds(stored["seeds"])
        raise DglibError(f"{self.folder / PLAN} does not compare {comparison.a}, {comparison.b}.")

    def _sweep(self, data: Domains, stage: str, rows: list[str], seeds: Any, **how: Any) -> Study:
        options = e.experiments(self.preset)[self.name].options | how
        options.pop("equal_compute", None)
        out = self.folder / stage
        options |= {"seeds": seeds, "preset": self.preset, "keep_weights": False}
        study = sweep(data, rows, out=out, **options)
        if any(run.status == "failed" for run in study._records.values()):
            raise DglibError(f"Some runs in {out} failed. The same command tries them again.")
        return study


def _seeds_by_row(plan: dict[str, Any]) -> dict[str, int]:
    return {
        label: max(c["seeds"] for c in plan["comparisons"] if label in (c["a"], c["b"]))
        for label in plan["settings"]
    }


def _draws(plan: dict[str, Any]) -> Draws:
    return Draws(f"the settings of plan {digest(plan)}", plan["settings"])
