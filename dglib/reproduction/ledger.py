"""Run the claims' experiments, and find what their records say of each claim."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dglib.errors import DglibError, note, unknown
from dglib.reports import captions
from dglib.reports.formats import markdown_grid, markdown_text, number
from dglib.reproduction import confirmation, hull, views
from dglib.reproduction.claims import CLAIMS, Claim, verdict
from dglib.reproduction.confirmation import Confirmation
from dglib.reproduction.evidence import Evidence, gather
from dglib.reproduction.experiments import experiments
from dglib.study import records, statistics
from dglib.sweeps import Study
from dglib.training.presets import find_preset

CONFIRM = "confirm-"  # before an experiment's name
ON_DESKTOP = ["rotated-mnist", "pacs"]  # all that this preset runs unless it is asked for more


class Finding(NamedTuple):
    verdict: str
    evidence: str = ""
    intervals: tuple[statistics.Interval, ...] = ()  # of A - B, for each comparison
    confirmed: bool = False  # by a plan, on fresh seeds


def reproduce(
    out: Path,
    preset: str,
    only: list[str] | None,
    workers: int,
    ray: str | None,
    plans_only: bool = False,
    **config: Any,
) -> None:
    """Asked for everything, it passes over an experiment whose data is absent, and says so."""
    preset = find_preset(preset)
    known, choices, root = experiments(preset), _choices(preset), out / preset
    if strange := [item for item in only or [] if item not in choices]:
        raise unknown("claim or experiment", strange[0], choices)
    asked = only or (ON_DESKTOP if preset == "desktop" else choices)
    how: dict[str, Any] = {"workers": workers, "ray": ray} | config
    for name in dict.fromkeys(name for item in asked for name in choices[item]):
        try:
            data = known.get(name.removeprefix(CONFIRM), known["pacs"]).load()
        except DglibError as error:
            if only:
                raise
            note(f"Not running {name}: {error}")
            continue
        if name == "hull":
            hull.run(data, root / name, preset, **config)
        elif name in views.VIEWS:
            views.record(name, data, root / name, preset, **config)
        elif name in known:
            known[name].run(data, root / name, preset, **how)
        else:
            stages = Confirmation(name.removeprefix(CONFIRM), root, preset)
            stages.write_plan(data, **how)
            if not plans_only:
                stages.confirm(data, **how)


def _choices(preset: str) -> dict[str, list[str]]:
    """What `only` may name, and the work that each name stands for."""
    names = [*experiments(preset), "hull", *views.VIEWS]
    if preset in confirmation.PRESETS:
        names += [CONFIRM + name for name in names if confirmation.comparisons(name)]
    choices = {name: [name] for name in names}
    for n, claim in CLAIMS.items():
        work = [start + name for start in ("", CONFIRM) for name in claim.experiments]
        choices[str(n)] = [name for name in work if name in names]
    return choices


def findings(folder: Path, numbers: Iterable[int] = CLAIMS) -> dict[int, Finding]:
    """What the experiments in `folder` say of each claim. A confirmation has the last word."""
    whole = cache(whole_study)

    def finding(claim: Claim) -> Finding:
        if not claim.comparisons:
            return _check_hull(folder)
        if confirmed := _confirmed(claim, folder):
            return confirmed
        searches = {name: study for name in claim.experiments if (study := whole(folder / name))}
        return _from_searches(claim, searches)

    return {n: finding(CLAIMS[n]) for n in numbers}


def whole_study(folder: Path) -> Study | None:
    if not (folder / records.SWEEP).exists():
        return None
    study = Study.open(folder)
    gaps = study.table().frame[["missing_runs", "failed_runs"]]
    return None if gaps.to_numpy().any() else study


def _confirmed(claim: Claim, folder: Path) -> Finding | None:
    stages = {name: Confirmation(name, folder, folder.name) for name in claim.experiments}
    studies = {name: study for name, each in stages.items() if (study := each.finished())}
    if len(studies) < len(stages):
        return None
    found, controls = (
        [gather(studies[c.experiment], *stages[c.experiment].as_planned(c)) for c in each]
        for each in (claim.comparisons, claim.controls)
    )
    gains = [each.comparison.matters if each.comparison.under is None else None for each in found]
    text = f"**Confirmed:** {sources(studies, folder)}.\n\n{evidence_grid(found, controls)}"
    return Finding(verdict(_margins(found), gains), text, _intervals(found), confirmed=True)


def _from_searches(claim: Claim, studies: dict[str, Study]) -> Finding:
    if len(studies) < len(claim.experiments):
        return Finding("not run")
    found = [gather(studies[c.experiment], c) for c in claim.comparisons]
    root = next(iter(studies.values())).folder.parent
    text = f"**Measured, with no plan:** {sources(studies, root)}.\n\n{evidence_grid(found, [])}"
    return Finding(verdict(_margins(found)), text, _intervals(found))


def _margins(found: list[Evidence]) -> list[list[float]]:
    return [each.comparison.margins(each.differences) for each in found]


def _intervals(found: list[Evidence]) -> tuple[statistics.Interval, ...]:
    return tuple(statistics.interval(each.differences) for each in found)


def sources(studies: dict[str, Study], root: Path) -> str:
    """Each sweep's place, from the folder above `root` on, and what it trained."""
    return "; ".join(
        f"`{root.parent.name}/{root.name}/{study.folder.relative_to(root).as_posix()}` "
        f"({markdown_text(captions.what_was_trained(study))})"
        for study in studies.values()
    )


def evidence_grid(decisive: list[Evidence], others: list[Evidence]) -> str:
    grid = [["Of", "A", "B", "Mean of A", "Mean of B", "A − B", "95% interval", "n", "Needs"]]
    for place, each in enumerate(decisive + others):
        c, found = each.comparison, statistics.interval(each.differences)
        digits = ".2f" if c.quantity == "accuracy" else ".3f"
        what = {"sources": "discrepancy among sources", "target": "discrepancy to target"}
        where = each.dataset + (f" at {c.domain}°" if c.domain else "")
        needs = f"above 0; {c.matters:g} matters" if c.under is None else f"below {c.under}"
        interval = f"{number(found.low, '+' + digits)} to {number(found.high, '+' + digits)}"
        grid.append(
            [
                f"{where}, {what.get(c.quantity, 'accuracy')}",
                *(f"`{label}`" for label in (c.a, c.b)),
                *(
                    number(statistics.interval([*v.values()]).mean, digits)
                    for v in (each.a, each.b)
                ),
                number(found.mean, "+" + digits),
                interval if found.n > 1 else "none",
                str(found.n),
                needs if place < len(decisive) else "no part of the verdict",
            ]
        )
    return markdown_grid(grid)


def _check_hull(folder: Path) -> Finding:
    runs = hull.recorded(folder / "hull")
    if len(runs) < hull.RUNS:
        return Finding("not run")
    slack = [run["outer"] + run["inner"] - run["hull"] for run in runs]
    by_seed = [
        fmean(s for s, run in zip(slack, runs, strict=True) if run["seed"] == seed)
        for seed in range(hull.SEEDS)
    ]
    found = statistics.interval(by_seed)
    means = {key: fmean(run[key] for run in runs) for key in ("hull", "outer", "inner")}
    return Finding(
        "supported" if min(slack) >= 0 else "contradicted",
        f"**Measured:** `{folder.parent.name}/{folder.name}/hull` "
        f"({markdown_text(runs[0]['backbone'])}). The "
        f"inequality holds in {sum(s >= 0 for s in slack)} of {len(runs)} runs. On average the "
        f"distance is {means['hull']:.3f}, the outer term {means['outer']:.3f} and the inner term "
        f"{means['inner']:.3f}. The slack is {found.mean:.3f} (95% interval {found.low:.3f} to "
        f"{found.high:.3f}, n = {found.n}).",
        (found,),
    )
