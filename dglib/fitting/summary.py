"""What a comparison found, as sentences and tables of plain text."""

from statistics import fmean
from typing import Any

import numpy as np

from dglib.errors import some
from dglib.fitting.candidates import CONSTANT, LINEAR, Candidate, folds
from dglib.fitting.choice import SIGNAL, Comparison
from dglib.fitting.trials import NO_TIME
from dglib.tasks import metrics_of

Grid = list[list[str]]


def summarise(
    found: Comparison,
    candidates: list[Candidate],
    passed_over: dict[str, str],
    dropped: list[str],
    warnings: list[str],
) -> dict[str, Any]:
    """What result.json holds under "fit"."""
    data, sign, expected = found.data, found.metric.scale.sign, found.expected
    worst = min(expected, key=lambda name: sign * expected[name])
    beats_constant = found.gain(found.chosen, CONSTANT, found.domains).is_clear(SIGNAL)
    dg_helped, about_dg = _dg(found, candidates)
    sentences = [_choice(found), _expectation(found, worst), about_dg]
    if not beats_constant:
        sentences.insert(0, _no_better(found))
    if dropped:
        sentences.append(
            f"The model ignores column {some(dropped, 9)}, whose link to the label points one "
            "way at some sites and the other way at others."
        )
    return {
        "chosen": found.chosen,
        "metric": found.metric.scale.name,
        "expected": fmean(expected.values()),
        "worst": expected[worst],
        "worst_domain": worst,
        "beats_constant": beats_constant,
        "dg_helped": dg_helped,
        "scores": {
            name: {data.domains[d]: float(scores[d]) for d in found.domains}
            for name, scores in found.scores.items()
        },
        "sentences": sentences + _missed_classes(found),
        "grid": _candidates_grid(found),
        "notes": _notes(found, passed_over) + warnings,
    }


def _no_better(found: Comparison) -> str:
    words = found.metric.scale.words
    if found.chosen == CONSTANT:
        return f"By {words}, the models are no better than a constant prediction at a new site."
    return (
        f"By {words}, the model is no better than a constant prediction beyond doubt: "
        "it leads on average, but by very different amounts at different sites."
    )


def _choice(found: Comparison) -> str:
    tried, best = len(found.predictions), found.best(found.eligible, found.domains)
    why = (
        "the best"
        if best == found.chosen
        else "the simplest that is not clearly worse than the best"
    )
    return f"Chosen: {found.chosen}, {why} of {tried} candidates, and trained on all the sites."


def _expectation(found: Comparison, worst: str) -> str:
    scale, expected = found.metric.scale, found.expected
    constant = scale.text(found.scores[CONSTANT][found.domains].mean())
    return (
        f"At a new site, expect {scale.words} of about {scale.text(fmean(expected.values()))}. "
        f"The worst site, {worst}, had {scale.text(expected[worst])}. "
        f"A constant prediction averages {constant}."
    )


def _dg(found: Comparison, candidates: list[Candidate]) -> tuple[bool | None, str]:
    """None if no method could be tried."""
    methods = [c.name for c in candidates if c.is_dg and c.name in found.eligible]
    if len(found.data.domains) == 2:
        return None, (
            "With two sites, each was predicted from the other alone. That shows how far they "
            "differ, but not how much sites vary. No domain generalization method can be tested."
        )
    if not methods:
        return None, "No domain generalization method was tried."
    plain = [name for name in found.eligible if name not in methods]
    method, rival = (found.best(names, found.domains) for names in (methods, plain))
    scale = found.metric.scale
    theirs, ours = (scale.text(found.scores[n][found.domains].mean()) for n in (rival, method))
    both = f"{method} had {ours}, and {rival} had {theirs}"
    if found.gain(method, rival, found.domains).is_clear():
        return True, f"A domain generalization method helped: {both}."
    return False, f"No domain generalization method clearly helped: {both}."


def _missed_classes(found: Comparison) -> list[str]:
    data = found.data
    if not data.classes or found.chosen == CONSTANT:
        return []
    counts = confusion(found)
    missed = np.flatnonzero(counts.diagonal() < 0.2 * counts.sum(1))
    shares = [f"{counts[c, c]:,} of {counts[c].sum():,} of class {data.classes[c]}" for c in missed]
    if not shares:
        return []
    weighted = found.metric.scale.name in ("balanced-accuracy", "macro-f1")
    advice = " Use its probabilities, or fit with the metric balanced-accuracy."
    return [f"Its labels find only {some(shares)}.{'' if weighted else advice}"]


def _notes(found: Comparison, passed_over: dict[str, str]) -> list[str]:
    data = found.data
    sets = len(folds(data))
    how = f"once, in one of {sets} sets" if sets < len(data.domains) else "in turn"
    notes = [
        f"Each site was hidden {how}, and predicted by models trained on the others.",
        "The expected score is corrected for the choice: each site counts with the candidate that "
        "the other sites' scores would choose. The tables are not corrected.",
    ]
    if late := [name for name, reason in passed_over.items() if reason == NO_TIME]:
        notes.append(f"There was no time for {'; '.join(late)}. More minutes would try them.")
    notes += [f"{n} is left out: {reason}." for n, reason in passed_over.items() if n not in late]
    if undefined := [name for d, name in enumerate(data.domains) if d not in found.domains]:
        notes.append(f"The {found.metric.scale.words} is undefined at {some(undefined)}.")
    return notes


def _candidates_grid(found: Comparison) -> Grid:
    scale, domains = found.metric.scale, found.domains
    shown = domains if len(domains) <= 8 else []
    grid = [["Candidate", f"Mean {scale.words}", "Worst", *(found.data.domains[d] for d in shown)]]
    for name, scores in found.scores.items():
        worst = scale.sign * (scale.sign * scores[domains]).min()
        cells = map(scale.text, [scores[domains].mean(), worst, *scores[shown]])
        grid.append([f"{name} (chosen)" if name == found.chosen else name, *cells])
    return grid


def shown_model(found: Comparison) -> str:
    """The one whose predictions the page looks into. A constant's would show nothing."""
    return LINEAR if found.chosen == CONSTANT else found.chosen


def confusion(found: Comparison) -> np.ndarray:
    """(true, predicted), over all the hidden domains."""
    counts = np.zeros((len(found.data.classes),) * 2, int)
    np.add.at(counts, (found.data.y, found.predictions[shown_model(found)].argmax(1)), 1)
    return counts


def by_site(found: Comparison) -> Grid:
    data, p = found.data, found.predictions[shown_model(found)]
    metrics = metrics_of(data.task).values()
    grid = [["Site", "Examples", *(metric.scale.words for metric in metrics)]]
    for name in data.domains:
        rows = data.rows(name)
        scores = ((m.scale, m.score(p[rows], data.y[rows])) for m in metrics)
        cells = [scale.text(None if np.isnan(value) else value) for scale, value in scores]
        grid.append([name, f"{len(rows):,}", *cells])
    return grid


def by_class(found: Comparison) -> Grid:
    def share(part: int, whole: int) -> str:
        return f"{part / whole:.1%}" if whole else "undefined"

    counts = confusion(found)
    grid = [["Class", "Examples", "Found (recall)", "Right when predicted (precision)"]]
    totals = zip(found.data.classes, counts.diagonal(), counts.sum(1), counts.sum(0), strict=True)
    for label, right, examples, guesses in totals:
        grid.append([str(label), f"{examples:,}", share(right, examples), share(right, guesses)])
    return grid
