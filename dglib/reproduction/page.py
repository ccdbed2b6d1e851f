"""The page of verdicts, written from the records."""

from pathlib import Path

from dglib.reports.formats import markdown_grid, number
from dglib.reproduction import ledger, link
from dglib.reproduction.claims import ANSWERS, CLAIMS, DISCREPANCY_MARGIN, MARGIN, Claim
from dglib.reproduction.confirmation import Budget
from dglib.reproduction.evidence import gather
from dglib.study import records
from dglib.sweeps import Study
from dglib.training.presets import find_preset

ORIGIN = """\
`make claims` writes this page from `results/`. Published figures are from the DOML paper and
MetaReg's supplement, cited in [methods.md](methods.md). Every other figure is measured."""
RULE = f"""\
## The rule

A claim is a set of comparisons. Each is a difference between two methods, averaged over the
targets, paired by seed, and tested with Student's t at two-sided p < 0.05. "Helps" needs a
difference above 0. "Gains nothing" needs one below {MARGIN} points, the smallest that MetaReg's
supplement counts as a gain.

1. **Tune.** Source validation, averaged over {Budget.tuning_seeds} seeds, picks one of
   {Budget.trials} settings for each method and target. Depths of unrolling, all-but-one and the
   set sizes share their method's.
2. **Plan.** A pilot on other seeds measures each difference's spread. `plan.json` then fixes the
   settings, the difference that matters, and as many seeds as would show it 9 times in 10, up to
   {Budget.most_seeds}. That difference is the published one. For a plot it is {MARGIN} points, or
   {DISCREPANCY_MARGIN} of discrepancy.
3. **Confirm** on those fresh seeds. There is no verdict from them until all are in.

- **supported**: every comparison goes the claim's way.
- **contradicted**: one goes the other way, after Holm's correction within the claim.
- **not reproduced**: neither, and a gain is below the one that matters, after Holm's correction.
- **inconclusive**: none of these.
- **not run**: a run that the claim needs is absent.

A confirmation's interval covers the seeds, and not the luck of the search or the choice of test
images. Until a claim is confirmed, its verdict is from the few repetitions of its experiment, and
cannot be "not reproduced". Differences that are all equal get the sign test.
Claim 7 is an inequality: it is supported if it holds in every run, and contradicted otherwise."""
LINK = """\
## Does a lower discrepancy go with a higher accuracy?

Rank correlations of each discrepancy with target accuracy, among the runs of one sweep and target.
The theory expects them to be negative. In brackets, source validation is held equal. Runs share
seeds, so these describe the records and test nothing. The discrepancy to the target is measured
with the target's labels, so a more accurate model tends to have less of it anyway."""
LIMITS = {
    "smoke": "At `smoke` scale a verdict tests plumbing, and means nothing.",
    "laptop": "At `laptop` scale this does not settle the claim for a fine-tuned ResNet-50.",
    "desktop": "At `desktop` scale nothing is tuned, and the images are smaller than the paper's.",
    "paper": "",
}


def page(out: Path, preset: str) -> str:
    preset = find_preset(preset)
    found = ledger.findings(out / preset)
    summary = [["#", "Claim", f"Verdict at `{preset}` scale", "Confirmed by a plan"]]
    for n, each in found.items():
        planned = "yes" if each.confirmed else "no" if CLAIMS[n].comparisons else "needs none"
        summary.append([str(n), CLAIMS[n].statement, each.verdict, planned])
    parts = ["# The papers' claims", _opening(found, preset), markdown_grid(summary), ORIGIN, RULE]
    for n, each in found.items():
        parts += _section(n, each, out, preset)
    return "\n\n".join(filter(None, [*parts, _link(out, preset)])) + "\n"


def _opening(found: dict[int, ledger.Finding], preset: str) -> str:
    answered = sum(each.verdict in ANSWERS for each in found.values())
    sentences = [f"At `{preset}` scale, {answered} of the {len(found)} claims have an answer."]
    for verdict in ANSWERS:
        numbers = [n for n, each in found.items() if each.verdict == verdict]
        if statements := [f'"{CLAIMS[n].statement}" ({n})' for n in numbers]:
            sentences.append(f"**{verdict.capitalize()}:** {'; '.join(statements)}.")
    for verdict in "inconclusive", "not run":
        if rest := [str(n) for n, each in found.items() if each.verdict == verdict]:
            sentences.append(f"**{verdict.capitalize()}:** {', '.join(rest)}.")
    return "\n".join(sentences)


def _section(n: int, found: ledger.Finding, out: Path, preset: str) -> list[str]:
    claim, command = CLAIMS[n], f"dglib claims --only {n} --out {out.name} --preset"
    opening = [f"## {n}. {claim.statement}", f"**Published:** {claim.published}."]
    if found.verdict == "not run":
        return [*opening, f"**Verdict: not run.** To run it at full scale: `{command} paper`"]
    return [
        *opening,
        found.evidence,
        claim.remarks(preset),
        f"**Verdict: {found.verdict}.** {LIMITS[preset]}".strip(),
        _on_desktop(claim, out / "desktop") if preset == "laptop" else "",
        f"To rerun it, delete its folders and run `{command} {preset}`.",
    ]


def _on_desktop(claim: Claim, root: Path) -> str:
    begun = [c for c in claim.desktop if (root / c.experiment / records.SWEEP).exists()]
    studies = {c.experiment: Study.open(root / c.experiment) for c in begun}
    found = [each for c in begun if (each := gather(studies[c.experiment], c)).differences]
    if not found:
        return ""
    used = {each.comparison.experiment: studies[each.comparison.experiment] for each in found}
    grid = ledger.evidence_grid([], found)
    return f"**At `desktop` scale:** {ledger.sources(used, root)}.\n\n{grid}"


def _link(out: Path, preset: str) -> str:
    grid = [["Preset", "Data", "Runs", "Among sources", "To the target"]]
    for scale in {"smoke": [], "laptop": ["laptop", "desktop"]}.get(preset, [preset]):
        for dataset, runs in link.measured_runs(out / scale).groupby("dataset"):
            if len(runs) >= link.FEWEST_RUNS and runs["group"].value_counts().max() > 3:
                found = (link.correlations(runs, kind) for kind in link.KINDS)
                cells = [f"{number(r, '+.2f')} ({number(held, '+.2f')})" for r, held in found]
                grid.append([f"`{scale}`", str(dataset), str(len(runs)), *cells])
    return f"{LINK}\n\n{markdown_grid(grid)}" if grid[1:] else ""
