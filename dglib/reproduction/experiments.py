"""The sweeps behind the tables and the notebooks. Each is stored as `OUT/PRESET/NAME`."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dglib.data.catalog import load
from dglib.data.domains import Domains
from dglib.study.sweep import sweep

# Named here, so that a method which is added to dglib changes no experiment and no claim.
BASELINES = ["mldg", "groupdro", "mixup", "coral", "mmd", "dann", "cdann", "mtl", "sagnet", "rsc"]
METHODS = ["erm", "doml", "metareg", *BASELINES]
# In the `laptop` tables, and in no claim. MixStyle and MIRO need a network that is fine-tuned.
FURTHER = ["irm", "vrex", "arm", "sd", "andmask", "fish", "fishr", "selfreg", "eqrm"]
INVARIANT = "doml:outer=none"
ABLATIONS = [
    INVARIANT,
    "doml:inner=task:outer=task",
    "doml:inner=task",
    "doml:inner=disc+task:outer=task",
]
SET_SIZES = ["doml:meta_sources=4", "doml:meta_sources=4+3", "doml:meta_sources=4+3+2"]
WHOLE_NETWORK = "metareg:regularize=network"
PLAIN_L1 = f"{WHOLE_NETWORK}:meta_fraction=0"
UNROLLED = {depth: f"metareg:unroll={depth}" for depth in range(1, 6)}
ALL_BUT_ONE = "metareg:unroll=3:all_but_one=true"
ESTIMATORS = [f"doml:estimator={name}" for name in ("closed-form", "critic", "ce-gap")]
TANGENT = "doml:estimator=closed-form:root=tangent"
AVERAGED = ["erm", "erm:average=ema", "erm:average=swad"]
RECIPES = [*AVERAGED, *(spec.replace("erm", "erm:steps=1000") for spec in AVERAGED)]
# DOML's meta-test steps away from the averaged weights, so one row goes without it.
RECIPES += [f"doml:average=ema{more}" for more in ("", ":test_steps=0", ":estimator=critic")]
# At 168 px a step costs about what the ResNet-50's does. Source validation chose the rate.
FINE_TUNED_DINOV2 = {"backbone": "dinov2-small", "image_size": 168, "lr": 1.5e-5}


@dataclass(frozen=True)
class Experiment:
    dataset: str
    algorithms: list[str]
    trials: int = 1
    seeds: int = 5
    angles: tuple[int, ...] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # further keywords of `sweep`

    def load(self) -> Domains:
        return load(self.dataset, angles=self.angles)

    def run(self, data: Domains, out: Path, preset: str, first_seed: int = 0, **how: Any) -> None:
        seeds = range(first_seed, first_seed + self.seeds) if first_seed else self.seeds
        options = self.options | how
        options |= {"trials": self.trials, "seeds": seeds, "keep_weights": False}
        sweep(data, self.algorithms, out=out, preset=preset, **options)


def experiments(preset: str) -> dict[str, Experiment]:
    paper = preset == "paper"
    everything = Experiment("pacs", METHODS, 20, 3, options={"equal_compute": True})
    measured = {"measure_discrepancy": True}
    recipes = Experiment("pacs", RECIPES, trials=5, options={"ensemble": True})
    if preset != "laptop":  # only there is 1,000 steps a longer run
        recipes = replace(recipes, algorithms=[spec for spec in RECIPES if ":steps" not in spec])
    dinov2 = {"backbone": "dinov2-small", "freeze": True}
    found = {
        "estimators": Experiment(
            "rotated-mnist", ["erm", *ESTIMATORS, TANGENT], options=measured | {"targets": ["75"]}
        ),
        "metareg-digits": Experiment(
            "rotated-mnist",
            ["erm", PLAIN_L1, WHOLE_NETWORK],
            trials=20 if paper else 5,
            angles=(0, 10, 20, 30, 60),
            options={"targets": [["20", "60"]]} | ({} if paper else {"steps": 1200}),
        ),
        "pacs": everything,
        "rotated-mnist": Experiment("rotated-mnist", METHODS, 20 if paper else 5, 3),
        "colored-mnist": Experiment("colored-mnist", ["erm", "irm", "vrex"], 10, 2),
        "amazon": Experiment("amazon", ["erm", "mldg", "metareg", "doml"], 20 if paper else 5, 3),
        "ablations": Experiment("pacs", ["erm", "doml", *ABLATIONS], options=measured),
        "set-sizes": Experiment("domainnet" if paper else "rotated-mnist", SET_SIZES, seeds=3),
        "metareg-pacs": Experiment("pacs", ["erm", *UNROLLED.values(), ALL_BUT_ONE]),
        "metareg-amazon": Experiment("amazon", [UNROLLED[3], ALL_BUT_ONE]),
        "domainnet": replace(everything, dataset="domainnet"),
        "selection": Experiment("pacs", ["erm"], 20, 3, options={"leave_one_out": True}),
        "recipes-pacs": recipes,
        "recipes-dinov2": replace(
            recipes, algorithms=[*AVERAGED, "doml:average=ema"], options=recipes.options | dinov2
        ),
        "recipes-digits": replace(
            recipes, dataset="rotated-mnist", algorithms=recipes.algorithms[:-1], seeds=3
        ),
    }
    if preset == "laptop":
        for name in ("pacs", "rotated-mnist"):
            found[name] = replace(found[name], algorithms=[*METHODS, *FURTHER])
    if preset == "desktop":  # a run takes minutes, so nothing is searched
        found = {name: replace(e, trials=1, seeds=2) for name, e in found.items()}
        found = {name: e for name, e in found.items() if "ensemble" not in e.options}
        found["pacs"] = Experiment("pacs", ["erm", "doml", "metareg"], seeds=2, options=measured)
        digits = ["erm", "mldg", "metareg", "doml"]
        found["rotated-mnist"] = Experiment("rotated-mnist", digits, seeds=3, options=measured)
        found["pacs-erm-plus-plus"] = Experiment("pacs", ["erm++"], seeds=2)
        found["pacs-dinov2"] = Experiment("pacs", ["erm"], seeds=2, options=FINE_TUNED_DINOV2)
    if preset == "smoke":
        for name, e in found.items():
            options = {key: value for key, value in e.options.items() if key != "steps"}
            found[name] = replace(
                e, trials=2 if "ensemble" in options else 1, seeds=2, options=options
            )
    return found
