"""The papers' ten claims, each as comparisons that the records can settle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dglib.reproduction import experiments as e
from dglib.reproduction import published
from dglib.study import statistics

MARGIN = 0.3  # points: the smallest difference that MetaReg's supplement counts as a gain
DISCREPANCY_MARGIN = 0.02  # the paper has only plots; this is two points of a gap in error
ANSWERS = "supported", "contradicted", "not reproduced"


class Comparison(NamedTuple):
    """`a` - `b` on one experiment's averages. The claim needs it above 0, or below `under`."""

    experiment: str
    a: str
    b: str
    quantity: str = "accuracy"  # or a discrepancy: "sources" or "target"
    under: float | None = None
    domain: str | None = None  # one target, instead of the average
    matters: float = MARGIN  # how far on the claim's side the paper puts it

    def margins(self, differences: list[float]) -> list[float]:
        """Signed so that the claim needs them above 0."""
        return differences if self.under is None else [self.under - d for d in differences]


@dataclass(frozen=True)
class Claim:
    statement: str
    published: str
    comparisons: list[Comparison] = field(default_factory=list)
    remarks: Callable[[str], str] = lambda preset: ""
    controls: list[Comparison] = field(default_factory=list)  # shown, and no part of the verdict
    desktop: list[Comparison] = field(default_factory=list)  # likewise, from that preset's runs

    @property
    def experiments(self) -> list[str]:
        return list(dict.fromkeys(c.experiment for c in self.comparisons)) or ["hull"]


def verdict(margins: list[list[float]], matters: Sequence[float | None] = ()) -> str:
    """Each list is one comparison's repetitions, signed so that the claim needs them above 0.

    Support needs every comparison to pass, which takes no correction. The other answers need only
    one, and so are corrected for their number. `matters` has each one's claimed gain, if any.
    """
    found = [statistics.interval(values) for values in margins]
    if all(i.mean > 0 and i.p < 0.05 for i in found):
        return "supported"
    if _one_is_negative(found):
        return "contradicted"
    claimed = [(values, gain) for values, gain in zip(margins, matters, strict=False) if gain]
    if _one_is_negative([statistics.interval([v - gain for v in vs]) for vs, gain in claimed]):
        return "not reproduced"
    return "inconclusive"


def _one_is_negative(found: list[statistics.Interval]) -> bool:
    corrected = statistics.holm([i.p for i in found])
    return any(i.mean < 0 and p < 0.05 for i, p in zip(found, corrected, strict=True))


def _as_published(experiment: str, a: str, b: str) -> Comparison:
    gain = published.average(experiment, a) - published.average(experiment, b)
    return Comparison(experiment, a, b, matters=round(gain, 1))


def _doml_beats_all(experiment: str) -> list[Comparison]:
    return [_as_published(experiment, "doml", rival) for rival in ["erm", *e.BASELINES]]


def _lower(experiment: str, higher: str, lower: str, quantity: str) -> Comparison:
    return Comparison(experiment, higher, lower, quantity, matters=DISCREPANCY_MARGIN)


def _set_size_remarks(preset: str) -> str:
    stand_in = "" if preset == "paper" else "RotatedMNIST's five sources stand in for DomainNet's. "
    return stand_in + (
        "The verdict is on accuracy at equal steps. The three sets hold 5, 25 and 55 episodes, so "
        "a step that visits every episode costs more with each. dglib draws one episode per step, "
        "and then smaller sets make the mean step cheaper: the report gives the seconds."
    )


_PAIR, _ON_DESKTOP = ("erm", "doml"), ("pacs", "rotated-mnist")
CLAIMS = {
    1: Claim(
        "DOML beats ERM and ten other baselines on PACS",
        "86.8, against 85.5 for ERM and 86.3 for the best baseline (DOML, Tables 2 and 5)",
        _doml_beats_all("pacs"),
        controls=[Comparison("pacs", e.USUAL_MOMENTUM, other, matters=1.3) for other in _PAIR],
        desktop=[Comparison(name, "doml", "erm") for name in _ON_DESKTOP],
    ),
    2: Claim(
        "DOML beats ERM and ten other baselines on DomainNet",
        "44.2, against 40.9 for ERM and 41.5 for the best baseline (DOML, Tables 2 and 6)",
        _doml_beats_all("domainnet"),
    ),
    3: Claim(
        "Discrepancy is the best inner and outer objective, and no outer loop is the worst",
        "disc/disc 86.8, the other pairs 84.7 to 85.9, no outer loop 83.7 (DOML, Table 3)",
        [_as_published("ablations", "doml", other) for other in e.ABLATIONS]
        + [_as_published("ablations", other, e.INVARIANT) for other in e.ABLATIONS[1:]],
    ),
    4: Claim(
        "DOML and invariant learning lower the discrepancy between sources",
        "a plot, in which both lie below ERM (DOML, Figure 3a)",
        [_lower("ablations", "erm", other, "sources") for other in ("doml", e.INVARIANT)],
        desktop=[_lower(name, "erm", "doml", "sources") for name in _ON_DESKTOP],
    ),
    5: Claim(
        "DOML lowers the discrepancy to the target the most",
        "plots, in which DOML lies below ERM and invariant learning (DOML, Figures 3b and 4)",
        [_lower("ablations", other, "doml", "target") for other in ("erm", e.INVARIANT)],
        desktop=[_lower(name, "erm", "doml", "target") for name in _ON_DESKTOP],
    ),
    6: Claim(
        "More sizes of meta-source set help, and cost more",
        "a plot on DomainNet, rising from {4} to {4, 3} to {4, 3, 2} (DOML, Figure 5)",
        [Comparison("set-sizes", e.SET_SIZES[i + 1], e.SET_SIZES[i]) for i in range(2)],
        _set_size_remarks,
    ),
    7: Claim(
        "The target's distance to the sources' convex hull is at most the outer plus the inner "
        "objective",
        "a proof, with no figure (DOML, Corollary 1)",
        remarks=lambda _: (
            "Checked on DOML's features for PACS with the closed-form discrepancy, self-pairs "
            "kept, which is an exact pseudo-metric. The outer term alone already bounds the "
            "distance, because every source lies in the hull."
        ),
    ),
    8: Claim(
        "MetaReg helps inside the sources' range of angles, and not outside it",
        "from 95.9 to 96.7 at 20°, and from 57.3 to 56.8 at 60° (MetaReg supplement, Table 2)",
        [
            Comparison("metareg-digits", e.WHOLE_NETWORK, "erm", domain="20", matters=0.8),
            Comparison(
                "metareg-digits", e.WHOLE_NETWORK, "erm", under=MARGIN, domain="60", matters=0.8
            ),
        ],
        lambda _: "The sources are 0°, 10° and 30°. `meta_fraction=0` is a plain L1 penalty.",
        [Comparison("metareg-digits", e.WHOLE_NETWORK, e.PLAIN_L1, domain="20", matters=0.8)],
        [Comparison("rotated-mnist", "metareg", "erm", domain=angle) for angle in ("30", "75")],
    ),
    9: Claim(
        "Unrolling helps up to 3 steps, then levels off",
        "83.41, 83.57, 83.71, 83.66 and 83.72 for 1 to 5 steps (MetaReg supplement, Table 1)",
        [Comparison("metareg-pacs", e.UNROLLED[3], e.UNROLLED[1])]
        + [Comparison("metareg-pacs", e.UNROLLED[k], e.UNROLLED[3], under=MARGIN) for k in (4, 5)],
        lambda _: "The supplement does not name that table's data set. PACS is used here.",
    ),
    10: Claim(
        "All-but-one training gains nothing on PACS and sentiment",
        "a sentence, with no figure (MetaReg supplement)",
        [
            Comparison(experiment, e.ALL_BUT_ONE, e.UNROLLED[3], under=MARGIN)
            for experiment in ("metareg-pacs", "metareg-amazon")
        ],
    ),
}
