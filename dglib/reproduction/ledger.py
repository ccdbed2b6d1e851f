"""Run the papers' experiments, and find what their records say of each claim."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dglib.errors import DglibError, note, unknown
from dglib.reproduction import hull, views
from dglib.reproduction.claims import ANSWERS, CLAIMS, Comparison, verdict
from dglib.reproduction.evidence import Evidence
from dglib.reproduction.experiments import experiments
from dglib.reproduction.plans import plans
from dglib.study import statistics
from dglib.training.config import OPERATIONAL
from dglib.training.presets import find_preset

NOT_TESTED, CHECKED = "not tested", "checked numerically"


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
        answers.sort(key=lambda each: each.verdict not in ANSWERS)  # then the largest scale first
        unfinished = [evidence for evidence in own if not evidence.complete]
        found[number] = Finding(answers[0].verdict if answers else NOT_TESTED, answers, unfinished)
        if "hull" in CLAIMS[number].related and (runs := hull.whole(out, preset)):
            found[number].verdict = CHECKED if hull.holds(runs) else "contradicted"
    return found


def _answer(number: int, evidence: Evidence) -> Answer:
    rows, claimed = evidence.plan.rows, CLAIMS[number].comparisons
    differences = {c: evidence.differences(c) for c in claimed if c.a in rows and c.b in rows}
    scale = evidence.plan.scale
    if len(differences) < len(claimed):
        scale += f", against {' and '.join(c.b.upper() for c in differences)} alone"
    margins = [c.margins(values) for c, values in differences.items()]
    intervals = {c: statistics.interval(values) for c, values in differences.items()}
    return Answer(evidence, intervals, verdict(margins, [c.matters for c in differences]), scale)
