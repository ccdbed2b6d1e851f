"""The reproduction report, written from the records."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd

from dglib.reports import captions
from dglib.reports.formats import markdown_grid, markdown_text, number
from dglib.reproduction import hull, ledger
from dglib.reproduction.claims import CLAIMS, DISCREPANCY_MARGIN, MARGIN, Comparison
from dglib.reproduction.ledger import Answer, Evidence, Finding
from dglib.reproduction.plans import plans
from dglib.study import records, statistics
from dglib.study.sweep import Study
from dglib.training.config import find_preset

KEY = """\
In the tables below, "Needs" is what the claim asks of a difference, and the gain that "matters" is
the published one, where there is one. [The rule](#the-rule) turns these into a verdict. A
discrepancy's floor is the same measurement between two halves of one domain."""
RULE = f"""\
## The rule

Every figure here is measured, unless it is marked as published. [methods.md](methods.md) cites the
papers. A verdict comes only from a plan in `dglib/reproduction/plans.py`:

1. **Rows are matched.** They share ERM's network, rate, batch size, dropout, steps, seeds and
   batches, and differ only in the method's own settings.
2. **Strengths are chosen anew for each seed and target**, from a small grid, by source validation.
   A tie goes to the default. Tuning once would [repeat its luck](results.md#why-rows-are-matched)
   in every seed.
3. **The plan is committed before its runs**, and read once, when all of them are in. Runs that it
   shares with an earlier plan are seen with that one, by when both are fixed.

A comparison is a difference between two rows, averaged over the targets, paired by seed, and tested
with Student's t at two-sided p < 0.05. The gain that matters is the published one, or else {MARGIN}
points, or {DISCREPANCY_MARGIN} of discrepancy. "Gains nothing" needs less than {MARGIN} points. A
run that diverged counts as a constant prediction. Intervals cover the seeds, and not the choice of
test images.

- **supported**: every comparison goes the claim's way.
- **contradicted**: one goes the other way, after Holm's correction within the claim.
- **not reproduced**: neither, and a gain is below the one that matters, after Holm's correction.
- **inconclusive**: none of these.
- **not tested**: no complete plan has the claim's method on its data, with a network that trains as
  the claim's does. Frozen features give [related evidence](results.md), and no verdict."""
LINK = """\
## Does a lower discrepancy go with a higher accuracy?

Rank correlations of each discrepancy with target accuracy, among the runs of one sweep and target.
The theory expects them to be negative. In brackets, source validation is held equal. Runs share
seeds, so these describe the records and test nothing. The discrepancy to the target is measured
with the target's labels, so a more accurate model tends to have less of it anyway. A sweep's own
report says which of DOML's estimators it had. A method is left out while its plan lacks runs."""
_QUANTITIES = {
    "accuracy": "accuracy",
    "sources": "discrepancy among sources",
    "target": "discrepancy to the target",
}
_COLUMNS = {  # of a plan's rows: the heading and the format of each quantity
    "validation": ("Source validation", ".2f"),
    "accuracy": ("Target", ".2f"),
    "gradient": ("Gradient beside the task's", ".2f"),
    "sources": ("Discrepancy among sources", ".3f"),
    "target": ("To the target", ".3f"),
    "floor": ("Floor", ".3f"),
}
ON_GPU = "doml-paper"  # the plan that would settle the main claim
KINDS = "sources", "target"
FEWEST_RUNS = 12


def page(out: Path, preset: str, figures: Mapping[str, str] | None = None) -> str:
    """`figures` has, by a plan's name, the Markdown that shows its plots against strength."""
    preset = find_preset(preset)
    found = ledger.findings(out, preset=preset)
    summary = [["#", "Claim", "Verdict", "Published"]]
    summary += [
        [str(n), CLAIMS[n].statement, found[n].sentence, CLAIMS[n].published] for n in found
    ]
    parts = ["# The papers' claims", opening(found), markdown_grid(summary), KEY]
    for n, finding in found.items():
        if finding.verdict != ledger.NOT_TESTED:
            parts += [f"## {n}. {CLAIMS[n].statement}", CLAIMS[n].remark]
            for answer in finding.answers:
                parts += _answer(n, answer, (figures or {}).get(answer.evidence.plan.name, ""))
            if not finding.answers:
                parts.append(_hull(finding, out, preset))
    parts += [_plans(out, preset), RULE, "" if preset == "smoke" else _link(out)]
    return "\n\n".join(filter(None, parts)) + "\n"


def opening(found: dict[int, Finding]) -> str:
    main = found[1]
    sentences = [f"The main claim, that DOML beats ERM and others on PACS, is **{main.sentence}**."]
    for answer in main.answers:
        comparison, interval = next(iter(answer.intervals.items()))
        scale, seeds = answer.evidence.plan.scale, answer.evidence.plan.seeds
        sentences.append(
            f"{scale[0].upper()}{scale[1:]} and {seeds} seeds, "
            f"DOML minus ERM is {interval.mean:+.2f} points "
            f"(95% interval {_range(interval)}), where the paper has +{comparison.matters}."
        )
    if not main.answers:
        (done, planned), scale = main.unfinished[0].progress, main.unfinished[0].plan.scale
        sentences.append(
            f"Its comparison {scale} has {done} of its {planned} runs, and is read when all are in."
        )
    others = {n: each for n, each in found.items() if n != 1}
    sentences += [
        f'Claim {n}, "{CLAIMS[n].statement}", is {each.sentence}.'
        for n, each in others.items()
        if each.answers
    ]
    if untested := sum(each.verdict == ledger.NOT_TESTED for each in found.values()):
        sentences.append(f"Of the {len(found)} claims, {untested} are not tested.")
    return "\n".join(sentences)


def _range(interval: statistics.Interval, digits: str = "+.2f") -> str:
    if np.isnan(interval.low):
        return "none, for lack of spread"
    return f"{number(interval.low, digits)} to {number(interval.high, digits)}"


def _answer(claim: int, answer: Answer, figures: str) -> list[str]:
    """A plan that tests several claims is described under its first."""
    evidence, plan = answer.evidence, answer.evidence.plan
    claimed = list(answer.intervals)
    first = claimed[0]
    each_target = [first._replace(domain=d) for target in plan.held_out for d in target]
    controls = [first._replace(a=a, b=b) for a, b in plan.controls]
    shown = controls if first.domain else each_target + controls
    verdict = f"**It is {answer.verdict} {answer.scale}.**"
    if claim != plan.claims[0]:
        return [
            f"{verdict} The runs are those of `{plan.name}`, under claim {plan.claims[0]}.",
            _comparisons(evidence, claimed, shown),
        ]
    if first.quantity != "accuracy":  # collapsed features have no discrepancy either
        shown += [Comparison(a, b) for a, b in plan.controls]
    trained = markdown_text(captions.what_was_trained(evidence.own_study()))
    return [
        f"{verdict} The plan `{plan.name}` has {plan.seeds} seeds "
        f"(`{plan.preset}/{plan.folder}`: {trained}).",
        _comparisons(evidence, claimed, shown),
        _rows(evidence, first.domain),
        _oracle(evidence, first),
        figures,
    ]


def _comparisons(evidence: Evidence, claimed: list[Comparison], shown: list[Comparison]) -> str:
    grid = [["A − B", "Of", "Mean of A", "Mean of B", "Difference", "95% interval", "Needs"]]
    for place, c in enumerate(claimed + shown):
        interval = statistics.interval(evidence.differences(c))
        digits = ".2f" if c.quantity == "accuracy" else ".3f"
        means = (_mean(evidence.by_seed(row, c.quantity, c.domain), digits) for row in (c.a, c.b))
        needs = f"above 0; {c.matters:g} matters" if c.under is None else f"below {c.under}"
        grid.append(
            [
                f"{c.a} − {c.b}",
                _QUANTITIES[c.quantity] + (f" on {markdown_text(c.domain)}" if c.domain else ""),
                *means,
                number(interval.mean, "+" + digits),
                _range(interval, "+" + digits),
                needs if place < len(claimed) else "no part of the verdict",
            ]
        )
    return markdown_grid(grid)


def _mean(by_seed: dict[int, float], digits: str) -> str:
    return format(fmean(by_seed.values()), digits) if by_seed else ""


def _rows(evidence: Evidence, domain: str | None) -> str:
    """The whole curve over each row's grid. A column with nothing in it is left out."""
    grid = [["Row", "Strength", "Times chosen", *(heading for heading, _ in _COLUMNS.values())]]
    for name, row in evidence.plan.rows.items():
        for strength, times in sorted(evidence.times_chosen(name).items()):
            setting = "" if strength is None else f"{row.key}={strength:g}"
            means = [
                _mean(evidence.by_seed(name, quantity, domain, strength), digits)
                for quantity, (_, digits) in _COLUMNS.items()
            ]
            grid.append([name, setting, str(times) if row.grid else "", *means])
    filled = [column for column in zip(*grid, strict=True) if any(column[1:])]
    return markdown_grid([list(line) for line in zip(*filled, strict=True)])


def _oracle(evidence: Evidence, first: Comparison) -> str:
    """The most that any one strength from the grid could gain."""
    grid = evidence.plan.rows[first.a].grid
    if first.quantity != "accuracy" or not grid:
        return ""
    best = max(
        fmean(evidence.by_seed(first.a, "accuracy", first.domain, strength).values())
        for strength in grid
    )
    gain = best - fmean(evidence.by_seed(first.b, "accuracy", first.domain).values())
    return (
        f"An **oracle** that took {first.a}'s best row by the target "
        f"would have {gain:+.2f} points over {first.b}."
    )


def _hull(finding: Finding, out: Path, preset: str) -> str:
    runs = hull.whole(out, preset)
    means = {key: fmean(run[key] for run in runs) for key in ("hull", "outer", "inner")}
    return (
        f"**It is {finding.verdict}, on features that were learnt on "
        f"{markdown_text(runs[0]['backbone'])}.** The inequality holds in "
        f"{sum(hull.holds([run]) for run in runs)} of {len(runs)} runs. On average the distance is "
        f"{means['hull']:.3f}, the outer term {means['outer']:.3f} and the inner term "
        f"{means['inner']:.3f}."
    )


def _plans(out: Path, preset: str) -> str:
    grid = [["Plan", "Preset", "Claims", "Runs recorded", "Million passes"]]
    everything = {name: Evidence(plan, out) for name, plan in plans(preset == "smoke").items()}
    for name, evidence in everything.items():
        plan, (done, planned) = evidence.plan, evidence.progress
        claims, passes = ", ".join(map(str, plan.claims)), plan.passes() / 1e6
        grid.append([f"`{name}`", plan.preset, claims, f"{done} of {planned}", f"{passes:,.1f}"])
    text = (
        "## The plans\n\n`dglib claims --preset PRESET --only PLAN --out results` runs one, and "
        "resumes it. A pass is one example through the network, forward and back. Plans on the "
        f"same network share their common runs.\n\n{markdown_grid(grid)}"
    )
    if ON_GPU not in everything or everything[ON_GPU].complete:
        return text
    settling = everything[ON_GPU]
    return (
        f"{text}\n\n**What would settle claim 1** at the paper's scale is `{ON_GPU}`: DOML, ERM "
        f"and the ten baselines {settling.plan.scale}, on {settling.plan.seeds} seeds. It needs a "
        f"GPU, and takes {settling.plan.passes() / 3.6e6:,.0f} hours for one that trains on 1,000 "
        "images a second.\n\n"
        f"```sh\ndglib claims --preset paper --only {ON_GPU} --out results\n```"
    )


def _link(out: Path) -> str:
    grid = [["Preset", "Data", "Runs", "Among sources", "To the target"]]
    for scale in "laptop", "desktop", "paper":
        for dataset, runs in measured_runs(out, scale).groupby("dataset"):
            if len(runs) >= FEWEST_RUNS and runs["group"].value_counts().max() > 3:
                found = (correlations(runs, kind) for kind in KINDS)
                cells = [f"{number(r, '+.2f')} ({number(held, '+.2f')})" for r, held in found]
                grid.append([f"`{scale}`", str(dataset), str(len(runs)), *cells])
    return f"{LINK}\n\n{markdown_grid(grid)}" if grid[1:] else ""


def measured_runs(out: Path, preset: str) -> pd.DataFrame:
    """The runs of a preset's sweeps that have a discrepancy, and may be read."""
    rows = []
    for path in sorted((out / preset).glob(f"*/{records.SWEEP}")):
        study = Study.open(path.parent)
        study = study.with_rows(ledger.readable_rows(study, out))
        for key, choice in study.scored("training-domain").items():
            if choice.record.discrepancy:
                accuracy = fmean(value or 0 for value in choice.values.values())
                about = {"dataset": study.about["dataset"], "group": str((path, key.held_out))}
                scores = {"validation": choice.merit, "accuracy": accuracy}
                rows.append(about | scores | choice.record.discrepancy)
    return pd.DataFrame(rows, columns=["dataset", "group", "validation", "accuracy", *KINDS])


def correlations(runs: pd.DataFrame, kind: str) -> tuple[float, float]:
    """Of ranks within each sweep and target: as they are, and with source validation held equal.

    A run that learns little has little discrepancy, which the second takes out.
    """
    groups = runs["group"]
    ranks = runs[[kind, "accuracy", "validation"]].groupby(groups).rank(pct=True)
    r = np.corrcoef((ranks - ranks.groupby(groups).transform("mean")).to_numpy().T)
    partial = (r[0, 1] - r[0, 2] * r[1, 2]) / np.sqrt((1 - r[0, 2] ** 2) * (1 - r[1, 2] ** 2))
    return float(r[0, 1]), float(partial)
