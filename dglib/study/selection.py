"""The three rules that pick one trial and one step for a repetition.

Among equals, the earliest step and the latest trial win, as they do in DomainBed.
"""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from dglib.study.grids import with_one_more
from dglib.study.records import Key, Record


class Choice(NamedTuple):
    merit: float  # what the rule maximised: its score, negated if lower is better
    values: dict[str, float | None]  # of the metric, on each target domain
    record: Record


class Rivals(NamedTuple):
    """What a rule may need besides the run that it scores."""

    records: Mapping[Key, Record]
    domains: list[str]
    sign: int  # of the metric


Rule = Callable[[Record, Rivals], Choice | None]


def _best_step(record: Record, scores: Mapping[int, float | None], sign: int) -> Choice | None:
    merits = {step: sign * score for step, score in scores.items() if score is not None}
    if not merits:
        return None
    step = max(merits, key=merits.__getitem__)
    at = record.steps.index(step)
    return Choice(merits[step], {name: curve[at] for name, curve in record.test.items()}, record)


def _mean(scores: Iterable[float | None]) -> float | None:
    """Over the domains on which the metric is defined."""
    defined = [score for score in scores if score is not None]
    return fmean(defined) if defined else None


def training_domain(record: Record, rivals: Rivals) -> Choice | None:
    return _best_step(record, dict(zip(record.steps, record.val, strict=True)), rivals.sign)


def leave_one_domain_out(record: Record, rivals: Rivals) -> Choice | None:
    """Score a step by each source's result in the run that left that source out too."""
    curves = []
    for source, held_out in with_one_more(record.key.held_out, rivals.domains).items():
        extra = rivals.records.get(record.key._replace(held_out=held_out))
        if extra is None or not extra.steps:
            return None
        curves.append(dict(zip(extra.steps, extra.test[source], strict=True)))
    shared = [step for step in record.steps if all(step in curve for curve in curves)]
    scores = {step: _mean(curve[step] for curve in curves) for step in shared}
    return _best_step(record, scores, rivals.sign)


def oracle(record: Record, rivals: Rivals) -> Choice | None:
    """One look at the target's validation part per trial, at the last step."""
    if (score := _mean(val for val, _ in record.oracle.values())) is None:
        return None
    values = {name: test for name, (_, test) in record.oracle.items()}
    return Choice(rivals.sign * score, values, record)


RULES: dict[str, Rule] = {
    "training-domain": training_domain,
    "leave-one-domain-out": leave_one_domain_out,
    "oracle": oracle,
}
CAPTIONS = {
    "training-domain": "selected by training-domain validation",
    "leave-one-domain-out": "selected by leave-one-domain-out validation over the sources",
    "oracle": "ORACLE selection, which looks at the target and is no fair test",
}


def best(choices: Iterable[Choice | None]) -> Choice | None:
    return max(filter(None, choices), key=lambda c: (c.merit, c.record.trial), default=None)


def best_trial(trials: Iterable[Record], sign: int) -> Record | None:
    choice = best(training_domain(trial, Rivals({}, [], sign)) for trial in trials)
    return choice.record if choice else None
