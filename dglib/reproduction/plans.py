"""The comparisons that carry a verdict. Each plan is committed before its runs, and read once.

All rows of a plan share ERM's recipe and seeds, and so its batches. A row differs from ERM only in
its method's own settings. Changing a plan whose runs have begun makes it a new plan.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dglib.data.benchmarks import domainnet, pacs
from dglib.reproduction.experiments import ABLATIONS, BASELINES, SET_SIZES, WHOLE_NETWORK
from dglib.study.request import Entry
from dglib.training.config import PRESETS, Config, values_for

_DOMAINS = {"pacs": pacs.DOMAINS, "domainnet": domainnet.DOMAINS}


@dataclass(frozen=True)
class Row:
    """A method, and the strengths that source validation chooses from for each seed and target."""

    spec: str
    key: str = ""  # the setting that is its strength
    grid: tuple[float, ...] = ()  # the earliest wins a tie, so the default comes first
    as_chosen: tuple[str, str] | None = None  # or one strength: the commonest of this plan and row

    def label(self, strength: float | None) -> str:
        """Its name in a sweep."""
        return self.spec if strength is None else f"{self.spec}:{self.key}={strength:g}"


@dataclass(frozen=True)
class Plan:
    name: str
    claims: tuple[int, ...]
    scale: str  # ends the sentence of a verdict
    dataset: str
    preset: str
    folder: str  # in OUT/PRESET. Plans that share a folder share their common runs.
    recipe: dict[str, Any]
    rows: dict[str, Row]
    seeds: int
    angles: tuple[int, ...] | None = None
    targets: list[list[str]] | None = None  # None is each domain in turn
    controls: list[tuple[str, str]] = field(default_factory=list)  # shown, with no verdict

    def path(self, out: Path) -> Path:
        return out / self.preset / self.folder

    @property
    def held_out(self) -> list[tuple[str, ...]]:
        return [tuple(target) for target in self.targets or [[d] for d in _DOMAINS[self.dataset]]]

    @property
    def has_grid(self) -> bool:
        return any(row.grid for row in self.rows.values())

    def passes(self) -> float:
        """Examples through the featurizer, in all its runs."""
        kind = "images" if self.dataset in _DOMAINS else "arrays"
        preset = PRESETS[self.preset]["all"] | PRESETS[self.preset].get(kind, {})
        sources = len(self.angles or _DOMAINS[self.dataset]) - len(self.held_out[0])
        passes = 0.0
        for row in self.rows.values():
            entry = Entry.parse(row.spec)
            values = values_for(entry.algorithm, preset) | self.recipe | entry.own
            config, hp = Config.parse(values), entry.algorithm.Hparams.parse(values)
            run = entry.algorithm.cost(hp, sources) * config.steps * sources * config.batch_size
            passes += run * max(1, len(row.grid))
        return passes * self.seeds * len(self.held_out)


# Each grid is spaced to take the method's gradient from a few percent of the task's to above it,
# by trials on the ResNet-18 and on the digits that scored no target. The report gives its reach.
_DOML = Row("doml", "beta", (1, 0.15, 0.02))
_CORAL = Row("coral", "weight", (1, 0.2, 10))
_PHI_RATES = 1e-4, 1e-3, 1e-2
_DIGIT_PHI_RATES = 1e-5, 1e-6, 1e-4
_METAREG = "metareg:inner_lr=0.0005"  # the supplement's rate for a ResNet
_ERM = Row("erm")
_MEASURED = {"measure_discrepancy": True, "measure_gradient": True}
_OF_DOML, _OF_METAREG = ("doml-resnet18", "doml"), ("metareg-resnet18", "metareg")
ABLATION_ROWS = ["disc/none", "task/task", "task/disc", "disc+task/task"]  # inner/outer


def _with_resnet18(name: str, claims: tuple[int, ...], rows: dict[str, Row], **more: Any) -> Plan:
    recipe = {"backbone": "resnet18.tv_in1k", "frozen_stages": 1, "image_size": 112}
    recipe |= {"steps": 400, "eval_every": 400, "lr": 1e-4} | _MEASURED
    scale = "with a ResNet-18 at 112 px"
    return replace(
        Plan(name, claims, scale, "pacs", "desktop", "pacs-resnet18", recipe, rows, seeds=8), **more
    )


def _as_doml(spec: str) -> Row:
    return Row(spec, "beta", as_chosen=_OF_DOML)


def _as_metareg(settings: str = "") -> Row:
    return Row(_METAREG + settings, "phi_lr", as_chosen=_OF_METAREG)


def _at_paper_scale(name: str, claims: tuple[int, ...], data: str, rows: dict[str, Row]) -> Plan:
    scale = "with the paper's ResNet-50 at 224 px"
    return Plan(name, claims, scale, data, "paper", f"{data}-matched", _MEASURED, rows, seeds=8)


_RIVALS = {"erm": _ERM, "doml": _DOML} | {name: Row(name) for name in BASELINES} | {"coral": _CORAL}
_VARIANTS = dict(zip(ABLATION_ROWS, ABLATIONS, strict=True))
_DEPTHS = {"unroll=1": ":unroll=1", "metareg": "", "unroll=4": ":unroll=4", "unroll=5": ":unroll=5"}
_METAREG_VARIANTS = _DEPTHS | {"all-but-one": ":all_but_one=true"}

# In the order that they are run.
_PLANS = [
    _with_resnet18("doml-resnet18", (1,), {"erm": _ERM, "doml": _DOML, "coral": _CORAL}),
    _with_resnet18(
        "metareg-resnet18", (11,), {"erm": _ERM, "metareg": Row(_METAREG, "phi_lr", _PHI_RATES)}
    ),
    _with_resnet18(
        "discrepancy-resnet18",
        (4, 5),
        {
            "erm": _ERM,
            "doml": _DOML,
            "disc/none": _as_doml(_VARIANTS["disc/none"]),
            "closed form": Row("doml:estimator=closed-form"),
        },
        controls=[("closed form", "erm")],
    ),
    Plan(
        "resnet50",
        (1, 11),
        "with a ResNet-50 at 176 px",
        "pacs",
        "desktop",
        "pacs",
        {"measure_discrepancy": True},
        {
            "erm": _ERM,
            "doml": _as_doml("doml:measure_gradient=true"),
            "metareg": _as_metareg(":measure_gradient=true"),
        },
        seeds=2,
    ),
    _with_resnet18(
        "ablations-resnet18",
        (3,),
        {"doml": _as_doml("doml"), "no inner loop": _as_doml("doml:inner_steps=0")}
        # Where the task is the outer objective, β = 1 gives it the weight of the task itself.
        | {n: Row(s) if "outer=task" in s else _as_doml(s) for n, s in _VARIANTS.items()},
        seeds=4,
        controls=[("doml", "no inner loop")],
    ),
    Plan(
        "metareg-controls",
        (8,),
        "with the supplement's MLP on rotated digits",
        "rotated-mnist",
        "laptop",
        "metareg-controls",
        {"steps": 1200, "measure_gradient": True},
        {
            "erm": _ERM,
            "metareg": Row(WHOLE_NETWORK, "phi_lr", _DIGIT_PHI_RATES),
            "L1 at φ's mean": Row(f"{WHOLE_NETWORK}:phi=mean", "phi_lr", _DIGIT_PHI_RATES),
            "φ shuffled": Row(f"{WHOLE_NETWORK}:phi=shuffled", "phi_lr", _DIGIT_PHI_RATES),
        },
        seeds=10,
        angles=(0, 10, 20, 30, 60),
        targets=[["20", "60"]],
        controls=[("metareg", "L1 at φ's mean"), ("metareg", "φ shuffled")],
    ),
    _with_resnet18(
        "metareg-variants-resnet18",
        (9, 10),
        {name: _as_metareg(settings) for name, settings in _METAREG_VARIANTS.items()},
    ),
    _at_paper_scale("doml-paper", (1,), "pacs", _RIVALS),
    _at_paper_scale(
        "ablations-paper",
        (3, 4, 5),
        "pacs",
        {"erm": _ERM, "doml": _DOML} | {n: replace(_DOML, spec=s) for n, s in _VARIANTS.items()},
    ),
    _at_paper_scale(
        "metareg-paper",
        (9, 10, 11),
        "pacs",
        {"erm": _ERM}
        | {n: Row(f"metareg{s}", "phi_lr", _PHI_RATES) for n, s in _METAREG_VARIANTS.items()},
    ),
    _at_paper_scale("domainnet-paper", (2,), "domainnet", _RIVALS),
    _at_paper_scale(
        "set-sizes-paper",
        (6,),
        "domainnet",
        {spec.partition("=")[2]: replace(_DOML, spec=spec) for spec in SET_SIZES},
    ),
]


def plans(smoke: bool = False) -> dict[str, Plan]:
    """By name. With `smoke`, those for a CPU, shrunk to test the plumbing."""
    if not smoke:
        return {plan.name: plan for plan in _PLANS}
    tiny: dict[str, Any] = {
        "preset": "smoke",
        "seeds": 2,
        "scale": "at the smoke preset, which means nothing",
    }
    return {
        plan.name: replace(plan, folder=f"plan-{plan.dataset}", recipe=_MEASURED, **tiny)
        for plan in _PLANS
        if plan.preset != "paper" and plan.name != "resnet50"
    }
