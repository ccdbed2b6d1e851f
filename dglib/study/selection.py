"""The three rules that pick one trial and one step for a repetition.

Among equals, the earliest step and the latest trial win, as they do in DomainBed.
"""

from collections.abc import Callable, Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

from dglib.study.records import Key, Record, with_one_more


class Choice(NamedTuple):
    score: float  # what the rule maximised
    accuracy: dict[str, float]  # on each target domain
    record: Record


Records = Mapping[Key, Record]
Rule = Callable[[Record, Records, list[str]], Choice | None]


def _best_step(record: Record, scores: dict[int, float]) -> Choice | None:
    if not scores:
        return None
    step = max(scores, key=scores.__getitem__)
    at = record.steps.index(step)
    return Choice(scores[step], {name: curve[at] for name, curve in record.test.items()}, record)


def training_domain(record: Record, *_: object) -> Choice | None:
    return _best_step(record, dict(zip(record.steps, record.val, strict=True)))


def leave_one_domain_out(record: Record, records: Records, domains: list[str]) -> Choice | None:
    """Score a step by each source's accuracy in the run that left that source out too."""
    curves = []
    for source, held_out in with_one_more(record.key.held_out, domains).items():
        extra = records.get(record.key._replace(held_out=held_out))
        if extra is None or not extra.steps:
            return None
        curves.append(dict(zip(extra.steps, extra.test[source], strict=True)))
    shared = [step for step in record.steps if all(step in curve for curve in curves)]
    return _best_step(record, {step: fmean(curve[step] for curve in curves) for step in shared})


def oracle(record: Record, *_: object) -> Choice | None:
    """One look at the target's validation part per trial, at the last step."""
    if not record.oracle:
        return None
    accuracy = {name: test for name, (_, test) in record.oracle.items()}
    return Choice(fmean(val for val, _ in record.oracle.values()), accuracy, record)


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
    return max(filter(None, choices), key=lambda c: (c.score, c.record.trial), default=None)


def best_trial(trials: Iterable[Record]) -> Record | None:
    choice = best(map(training_domain, trials))
    return choice.record if choice else None
