"""The papers' claims, each as comparisons between the rows of a plan, and the rule of a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from dglib.reproduction import published
from dglib.reproduction.experiments import ABLATIONS, BASELINES
from dglib.reproduction.plans import ABLATION_ROWS
from dglib.study import statistics

MARGIN = 0.3  # points: the smallest difference that MetaReg's supplement counts as a gain
DISCREPANCY_MARGIN = 0.02  # the paper has only plots; this is two points of a gap in error
ANSWERS = "supported", "contradicted", "not reproduced"


class Comparison(NamedTuple):
    """Row `a` minus row `b`. The claim needs it above 0, or below `under`."""

    a: str
    b: str
    quantity: str = "accuracy"  # or a discrepancy: "sources" or "target"
    under: float | None = None
    domain: str | None = None  # one target, instead of the average
    matters: float | None = MARGIN  # the gain that the paper claims

    def margins(self, differences: list[float]) -> list[float]:
        """Signed so that the claim needs them above 0."""
        return differences if self.under is None else [self.under - d for d in differences]


@dataclass(frozen=True)
class Claim:
    statement: str
    published: str
    comparisons: list[Comparison] = field(default_factory=list)
    related: tuple[str, ...] = ()  # experiments that bear on it, and carry no verdict
    remark: str = ""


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


def _as_published(table: str, a: str, b: str) -> Comparison:
    specs = dict(zip(ABLATION_ROWS, ABLATIONS, strict=True))
    first, second = (published.average(table, specs.get(row, row)) for row in (a, b))
    return Comparison(a, b, matters=round(first - second, 1))


def _doml_beats_all(table: str) -> list[Comparison]:
    return [_as_published(table, "doml", rival) for rival in ["erm", *BASELINES]]


def _lower(higher: str, lower: str, quantity: str) -> Comparison:
    return Comparison(higher, lower, quantity, matters=DISCREPANCY_MARGIN)


def _no_gain(a: str, b: str, domain: str | None = None) -> Comparison:
    return Comparison(a, b, under=MARGIN, domain=domain, matters=None)


_INVARIANT = ABLATION_ROWS[0]
CLAIMS = {
    1: Claim(
        "DOML beats ERM and ten other baselines on PACS",
        "86.8, against 85.5 for ERM and 86.3 for the best baseline (DOML, Tables 2 and 5)",
        _doml_beats_all("pacs"),
        ("pacs",),
        "The plans at `desktop` are smaller than the paper's experiment in more than the network. "
        "DOML takes one inner step, as its authors' code does, in one episode a step. Only β is "
        "searched. Its meta-test comes at the end of a one-cycle schedule, so it runs at 1% of the "
        "peak rate, where the paper's rate is constant.",
    ),
    2: Claim(
        "DOML beats ERM and ten other baselines on DomainNet",
        "44.2, against 40.9 for ERM and 41.5 for the best baseline (DOML, Tables 2 and 6)",
        _doml_beats_all("domainnet"),
        ("domainnet",),
    ),
    3: Claim(
        "Discrepancy is the best inner and outer objective, and no outer loop is the worst",
        "disc/disc 86.8, the other pairs 84.7 to 85.9, no outer loop 83.7 (DOML, Table 3)",
        [_as_published("ablations", "doml", other) for other in ABLATION_ROWS]
        + [_as_published("ablations", other, _INVARIANT) for other in ABLATION_ROWS[1:]],
        ("ablations",),
    ),
    4: Claim(
        "DOML and invariant learning lower the discrepancy between sources",
        "a plot, in which both lie below ERM (DOML, Figure 3a)",
        [_lower("erm", other, "sources") for other in ("doml", _INVARIANT)],
        ("ablations",),
        "Invariant learning is the row `disc/none`: it aligns all the sources in each step, and "
        "has no outer loop. The strengths are those that source validation chose for accuracy, so "
        "a stronger β may lower the discrepancy where these do not.",
    ),
    5: Claim(
        "DOML lowers the discrepancy to the target the most",
        "plots, in which DOML lies below ERM and invariant learning (DOML, Figures 3b and 4)",
        [_lower(other, "doml", "target") for other in ("erm", _INVARIANT)],
        ("ablations",),
    ),
    6: Claim(
        "More sizes of meta-source set help, and cost more",
        "a plot on DomainNet, rising from {4} to {4, 3} to {4, 3, 2} (DOML, Figure 5)",
        [Comparison(more, fewer) for fewer, more in pairwise(["4", "4+3", "4+3+2"])],
        ("set-sizes",),
    ),
    7: Claim(
        "The target's distance to the sources' convex hull is at most the outer plus the inner "
        "objective",
        "a proof, with no figure (DOML, Corollary 1)",
        related=("hull",),
        remark="No run could contradict it: every source lies in the hull, so the outer term "
        "alone bounds the distance. The distance is the closed form with self-pairs kept, which is "
        "an exact pseudo-metric.",
    ),
    8: Claim(
        "MetaReg helps inside the sources' range of angles, and not outside it",
        "from 95.9 to 96.7 at 20°, and from 57.3 to 56.8 at 60° (MetaReg supplement, Table 2)",
        [Comparison("metareg", "erm", domain="20", matters=0.8), _no_gain("metareg", "erm", "60")],
        ("metareg-digits",),
        "The sources are 0°, 10° and 30°. The two controls keep the size of the learnt φ, and "
        "forget which weight each entry belongs to.",
    ),
    9: Claim(
        "Unrolling helps up to 3 steps, then levels off",
        "83.41, 83.57, 83.71, 83.66 and 83.72 for 1 to 5 steps (MetaReg supplement, Table 1)",
        [Comparison("metareg", "unroll=1"), *(_no_gain(f"unroll={k}", "metareg") for k in (4, 5))],
        ("metareg-pacs",),
    ),
    10: Claim(
        "All-but-one training gains nothing on PACS and sentiment",
        "a sentence, with no figure (MetaReg supplement)",
        [_no_gain("all-but-one", "metareg")],
        ("metareg-pacs", "metareg-amazon"),
        "The plans test it on PACS alone.",
    ),
    11: Claim(
        "MetaReg beats ERM on PACS",
        "83.4 to 83.7, with no baseline beside it (MetaReg supplement, Table 1)",
        [Comparison("metareg", "erm")],
        ("metareg-pacs",),
        "The penalty is on the classifier's weights alone. φ is learnt first, for half as many "
        "steps as the network then trains, and only its rate is searched.",
    ),
}
