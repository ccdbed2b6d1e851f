"""The words that go with a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from dglib.errors import some
from dglib.reports.formats import usual_name
from dglib.study.records import has_single_sources
from dglib.study.results import CAPTIONS, Results

_NOT_SETTINGS = "measure_discrepancy", "measure_gradient", "metric"  # they say what is measured
_ABOUT_THE_TESTS = [
    "Gain over ERM is how much better the average is than ERM's on the same seeds. The true gain "
    "is likely to lie in the brackets, which are its 95% interval.",
    "Holm p is the chance that luck alone gives a difference this clear, in either direction, "
    "after allowing for the number of rows. Below 0.05 counts as a real difference.",
    "Mann-Whitney p is the DOML paper's test of a gain. It uses only the order of the results, "
    "and makes no allowance for the number of rows.",
]


def _model(settings: dict[str, Any]) -> str:
    name = settings["backbone"]
    if settings["freeze"]:
        layers = " (middle layers)" if settings.get("frozen_layers") == "middle" else ""
        return f"{name} frozen{layers}"
    if name.endswith(" (own)"):  # only its owner knows whether it was pretrained
        return name
    return f"{name} fine-tuned" if settings["pretrained"] else f"{name} from scratch"


def _estimators(algorithms: dict[str, dict[str, Any]]) -> list[str]:
    """Which estimator the `doml` rows have, where their labels do not say."""
    rows = defaultdict(list)
    for label, settings in algorithms.items():
        if re.match(r"doml\b", label) and "estimator=" not in label:
            rows[settings["estimator"]].append(label)
    return [
        f"{'doml' if len(rows) == 1 else some(labels)} with "
        + ("the paper's estimator, ce-gap" if name == "ce-gap" else f"the {name} variant")
        for name, labels in rows.items()
    ]


def _precisions(study: Results) -> list[str]:
    """Those other than fp32. They may differ by method, and by the machine that resumed a sweep."""
    used = [record.precision for record in study.records.values() if record.status == "ok"]
    return [
        name if count == len(used) else f"{name} in {count} of {len(used)} runs"
        for name, count in sorted(Counter(filter(None, used)).items())
    ]


def what_was_trained(study: Results) -> str:
    about = study.about
    if "source" in about:
        return f"run by {about['source']}"
    models = set(map(_model, about["algorithms"].values()))
    trials = study.budget["trials"]
    budget = f"{trials} trials per repetition" if trials > 1 else "no random search"
    if "draws" in about:
        budget = f"{budget}, {about['draws']}" if trials > 1 else about["draws"]
    overrides = (item for each in about.get("overrides", {}).values() for item in each.items())
    changed = sorted({f"{k}={v}" for k, v in overrides if k not in _NOT_SETTINGS})
    machines = sorted({record.hardware for record in study.records.values()} - {""})
    machines += _precisions(study)
    parts = [f"preset {about['preset']}", *sorted(models), f"{about['split']} splits", budget]
    if changed:
        parts.append("with " + ", ".join(changed))
    return "; ".join(parts + _estimators(about["algorithms"]) + machines)


def caption(study: Results, selection: str) -> str:
    measured = f"Measured target {study.scale.label} on {study.about['dataset']}"
    return f"{measured}, {CAPTIONS[selection]}; {what_was_trained(study)}."


def for_a_paper(studies: Sequence[Results], selection: str) -> dict[str, Any]:
    """A table's `data_sets` and its short `title`. A paper's text describes the set-up."""
    names = list(dict.fromkeys(usual_name(study.about["dataset"]) for study in studies))
    is_smoke = any(study.about.get("preset") == "smoke" for study in studies)
    warning = " From the smoke preset, whose figures mean nothing." if is_smoke else ""
    measured = f"Target {studies[0].scale.label} on {', '.join(names)}"
    return {"title": f"{measured}, {CAPTIONS[selection]}.{warning}", "data_sets": names}


def no_better_than_constant(study: Results, frame: pd.DataFrame) -> list[str]:
    """The rows that do not lead a constant prediction by two standard errors."""
    if (constant := _constant_score(study)) is None:
        return []
    scale, rows = study.scale, frame[frame["target"].isna()]
    lead = scale.sign * (rows["mean"] - scale.shown(constant)) - 2 * rows["se"].fillna(0)
    return [name for name in rows["algorithm"][lead < 1e-3] if name != "constant"]


def _constant_score(study: Results) -> float | None:
    known = study.about.get("constant", {})
    scores = [known.get(header) for header in study.columns]
    return None if None in scores else fmean(scores)


def notes(study: Results, frame: pd.DataFrame, imported: bool) -> list[str]:
    notes = []
    if behind := no_better_than_constant(study, frame):
        score = study.scale.text(_constant_score(study))
        notes.append(
            f"No better than a constant prediction, which averages {score}: {some(behind, 9)}."
        )
    column = "Each named column is a target: the domain that was left out of training."
    if has_single_sources(study.about):
        column = "A column a → b is trained on the domain a alone, and scored on b."
    cell = "A cell is the mean ± standard error over n repetitions, each with its own seed."
    notes.append(f"{column} {cell}")
    if imported:
        notes.append("As in DomainBed's tables, the variance behind ± divides by n, not n - 1.")
    if frame["gain"].notna().any():
        notes += _ABOUT_THE_TESTS
        if not study.scale.higher_is_better:
            notes.append(f"A lower {study.scale.words} is better, so a gain is a fall.")
    notes.append(
        "Cost is the median run's seconds, and the millions of examples that it passed through "
        "the network."
    )
    if any(settings.get("ensemble") for settings in study.about["algorithms"].values()):
        notes.append(
            "An ensemble averages the logits of a repetition's trials, and costs them all."
        )
    if study.about.get("preset") == "smoke":
        notes.append("The smoke preset tests plumbing: its accuracies mean nothing.")
    if frame[["missing_runs", "nan_runs", "failed_runs"]].to_numpy().any():
        notes.append("A marked cell chooses among fewer runs. A row with a gap has no average.")
    if beyond := len(study.records) - len(study.within_budget()):
        notes.append(
            f"{beyond:,} run(s) of a larger sweep that was not finished are left out. "
            "They count again if that sweep is asked for."
        )
    curves = (curve for run in study.records.values() for curve in run.test.values())
    if any(None in curve for curve in curves):
        notes.append(f"The {study.scale.words} is undefined on some targets, which leaves gaps.")
    errors = Counter((r.algorithm, r.error) for r in study.records.values() if r.error)
    notes += [f"{name}, {count} run(s): {error}" for (name, error), count in errors.most_common(5)]
    return notes
