"""Run the claims' experiments, and write the page of verdicts from their records."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from dglib.errors import DglibError, note, unknown
from dglib.reports import captions, tables
from dglib.reports.formats import markdown_grid, markdown_text, number
from dglib.reproduction import hull, views
from dglib.reproduction.claims import CLAIMS, MARGIN, Claim, Comparison, verdict
from dglib.reproduction.experiments import experiments
from dglib.study import records, statistics
from dglib.sweeps import Study
from dglib.training.presets import find_preset

INTRODUCTION = f"""\
# The papers' claims

`make claims` writes this page from `results/`. Published figures are from the DOML paper and
MetaReg's supplement, cited in [methods.md](methods.md). Every other figure is measured.

## The rule

A claim is a set of comparisons. Each is a difference between two methods, averaged over the
targets, paired by repetition, and tested with Student's t. Models are selected by training-domain
validation. "Helps" needs a difference above 0. "Gains nothing" needs one below {MARGIN} points, the
smallest that MetaReg's supplement counts as a gain.

- **supported**: every comparison goes the claim's way, at two-sided p < 0.05.
- **contradicted**: one goes the other way, at p < 0.05 after Holm's correction within the claim.
- **inconclusive**: neither. Three or five repetitions can show only large differences.
- **not run**: a run that the claim needs is absent.

Differences that are all equal have no interval, and get the sign test instead.
Claim 7 is an inequality: it is supported if it holds in every run, and contradicted otherwise.
"""
LIMITS = {
    "smoke": "At `smoke` scale a verdict tests plumbing, and means nothing.",
    "laptop": "At `laptop` scale this does not settle the claim for a fine-tuned ResNet-50.",
    "paper": "",
}


class Finding(NamedTuple):
    verdict: str
    evidence: str = ""
    intervals: tuple[statistics.Interval, ...] = ()  # of A - B, for each comparison


def reproduce(
    out: Path, preset: str, only: list[str] | None, workers: int, ray: str | None, **config: Any
) -> None:
    """Asked for everything, it passes over an experiment whose data is absent, and says so."""
    preset = find_preset(preset)
    known = experiments(preset)
    choices = {name: [name] for name in [*known, "hull", *views.VIEWS]}
    choices |= {str(n): claim.experiments for n, claim in CLAIMS.items()}
    if strange := [item for item in only or [] if item not in choices]:
        raise unknown("claim or experiment", strange[0], choices)
    for name in dict.fromkeys(name for item in only or choices for name in choices[item]):
        try:
            data = known.get(name, known["pacs"]).load()
        except DglibError as error:
            if only:
                raise
            note(f"Not running {name}: {error}")
            continue
        if name == "hull":
            hull.run(data, out / preset / name, preset, **config)
        elif name in views.VIEWS:
            views.record(name, data, out / preset / name, preset, **config)
        else:
            known[name].run(data, out / preset / name, preset, workers=workers, ray=ray, **config)


def findings(folder: Path) -> dict[int, Finding]:
    """What the experiments in `folder` say of each claim."""
    study = cache(_whole_study)
    return {
        n: _compare(claim, folder, study) if claim.comparisons else _check_hull(folder)
        for n, claim in CLAIMS.items()
    }


def page(out: Path, preset: str) -> str:
    preset = find_preset(preset)
    summary = [["#", "Claim", f"Verdict at `{preset}` scale"]]
    sections: list[str] = []
    for n, found in findings(out / preset).items():
        claim = CLAIMS[n]
        summary.append([str(n), claim.statement, found.verdict])
        command = f"dglib claims --only {n} --out {out.name} --preset"
        parts = [f"## {n}. {claim.statement}", f"**Published:** {claim.published}."]
        if found.verdict == "not run":
            parts.append(f"**Verdict: not run.** To run it at full scale: `{command} paper`")
        else:
            parts += [found.evidence, claim.remarks(preset)]
            parts.append(f"**Verdict: {found.verdict}.** {LIMITS[preset]}".strip())
            parts.append(f"To rerun it, delete its folder and run `{command} {preset}`.")
        sections += filter(None, parts)
    return "\n\n".join([INTRODUCTION + "\n## Verdicts", markdown_grid(summary), *sections]) + "\n"


def _whole_study(folder: Path) -> Study | None:
    if not (folder / records.SWEEP).exists():
        return None
    study = Study.open(folder)
    gaps = study.table().frame[["missing_runs", "failed_runs"]]
    return None if gaps.to_numpy().any() else study


def _compare(claim: Claim, folder: Path, whole: Callable[[Path], Study | None]) -> Finding:
    studies = {name: study for name in claim.experiments if (study := whole(folder / name))}
    if len(studies) < len(claim.experiments):
        return Finding("not run")
    grid = [["Of", "A", "B", "Mean of A", "Mean of B", "A − B", "95% interval", "n", "Needs"]]
    margins, intervals = [], []
    for c in claim.comparisons:
        a, b = (_values(studies[c.experiment], label, c) for label in (c.a, c.b))
        differences = statistics.paired(a, b)
        margins.append(differences if c.under is None else [c.under - d for d in differences])
        intervals.append(found := statistics.interval(differences))
        digits = ".2f" if c.quantity == "accuracy" else ".3f"
        what = {"sources": "discrepancy among sources", "target": "discrepancy to target"}
        where = studies[c.experiment].about["dataset"] + (f" at {c.domain}°" if c.domain else "")
        grid.append(
            [
                f"{where}, {what.get(c.quantity, 'accuracy')}",
                *(f"`{label}`" for label in (c.a, c.b)),
                *(number(statistics.interval([*v.values()]).mean, digits) for v in (a, b)),
                number(found.mean, "+" + digits),
                f"{number(found.low, '+' + digits)} to {number(found.high, '+' + digits)}",
                str(found.n),
                "above 0" if c.under is None else f"below {c.under}",
            ]
        )
    scales = [
        f"`{folder.parent.name}/{folder.name}/{name}` "
        f"({markdown_text(captions.what_was_trained(study))})"
        for name, study in studies.items()
    ]
    evidence = f"**Measured:** {'; '.join(scales)}.\n\n{markdown_grid(grid)}"
    return Finding(verdict(margins), evidence, tuple(intervals))


def _values(study: Study, label: str, comparison: Comparison) -> tables.BySeed:
    measure = tables.metric(study)
    if comparison.quantity != "accuracy":
        measure = tables.discrepancy(comparison.quantity)
    row = tables.cells(study, "training-domain", measure)[label]
    return row[comparison.domain] if comparison.domain else tables.averages(row)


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
