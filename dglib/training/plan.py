"""The `Plan` that a call of `train` resolves to. A request that cannot work is refused here."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dglib import algorithms
from dglib.algorithms import Algorithm, Yardstick
from dglib.data.domains import Domains, Splits
from dglib.data.inputs import PREPROCESSORS
from dglib.data.preprocessing import Preprocessor
from dglib.errors import DglibError, unknown
from dglib.hparams import Hparams
from dglib.models.pretrained import pin_tag
from dglib.models.resnets import is_resnet
from dglib.models.small import OWN_BACKBONES
from dglib.tasks import TASKS, Metric, find_metric
from dglib.training.config import ADDED, Config
from dglib.training.presets import find_preset, preset_values, values_for

FINE_TUNING_LR = 5e-5
EVALUATIONS = 5  # when `eval_every` is 0


@dataclass(frozen=True)
class Plan:
    """One run, checked and with every default filled in."""

    data: Domains
    sources: list[str]
    targets: list[str]
    algorithm: type[Algorithm]
    preset: str
    seed: int
    config: Config
    hp: Hparams
    metric: Metric  # the one that selects
    preset_values: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        return self.config.to_dict() | self.hp.to_dict()

    def splits(self) -> tuple[Splits, Splits]:
        """Of the sources, and of the targets."""
        return self._splits

    @cached_property
    def _splits(self) -> tuple[Splits, Splits]:
        data = self.data
        split = {name: data.split(name, self.seed, self.config.stratify) for name in data.domains}
        if data.group is not None and self.targets:
            in_target = np.concatenate([data.group[data.rows(name)] for name in self.targets])
            apart = ~np.isin(data.group, in_target)
            for name in self.sources:
                training, validation = split[name]
                split[name] = training[apart[training]], validation[apart[validation]]
        return {n: split[n] for n in self.sources}, {n: split[n] for n in self.targets}

    @cached_property
    def fitted_rows(self) -> np.ndarray:
        """The sources' training rows. A yardstick ends with their validation rows too."""
        parts = 2 if issubclass(self.algorithm, Yardstick) else 1
        return np.concatenate([rows for each in self.splits()[0].values() for rows in each[:parts]])

    @cached_property
    def preprocessor(self) -> Preprocessor:
        kind, config = PREPROCESSORS[self.data.examples.kind], self.config
        return kind.fit(self.data.x, self.fitted_rows, config.image_size, config.vocabulary)

    @cached_property
    def label_scaling(self) -> tuple[float, float]:
        if self.data.classes:
            return 0.0, 1.0
        y = self.data.y[self.fitted_rows]
        return float(y.mean()), float(y.std()) or 1.0

    def request(self) -> dict[str, Any]:
        """The part of result.json that is known before training."""
        return {
            "dataset": self.data.name,
            "algorithm": algorithms.name_of(self.algorithm),
            "sources": self.sources,
            "target": self.targets[0] if len(self.targets) == 1 else self.targets or None,
            "task": self.data.task,
            "classes": self.data.classes,
            "seed": self.seed,
            "preset": self.preset,
            "preset_values": self.preset_values,
            "metric": self.metric.scale.stored(),
            "split": "seeded" if self.data.official_val is None else "official",
            "fingerprint": self.data.fingerprint,
            "config": self.settings,
        }


def make_plan(
    data: Domains,
    target: Any,
    algorithm: str | type[Algorithm],
    preset: str,
    seed: int,
    overrides: Mapping[str, Any],
    inherited: Mapping[str, Any] | None = None,
) -> Plan:
    """`inherited` are a folder's values, which take the place of today's preset."""
    method = algorithms.find(algorithm)
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise DglibError(f"seed must be a whole number from 0 to 2^32 - 1, not {seed!r}.")
    preset = find_preset(preset)
    values = dict(preset_values(preset, data) if inherited is None else inherited)
    config, hp = resolve(data, method, values, overrides, paper=preset == "paper")
    several = isinstance(target, Iterable) and not isinstance(target, str)
    asked = {data.find(t) for t in (target if several else [] if target is None else [target])}
    targets = [name for name in data.domains if name in asked]
    sources = [name for name in data.domains if name not in asked]
    if len(sources) < method.min_sources:
        raise DglibError(
            f"{algorithms.name_of(method)} needs at least {method.min_sources} source "
            f"domain(s), and has {len(sources)}: {', '.join(sources) or 'all are targets'}."
        )
    if method.needs_classes and not data.classes:
        raise DglibError(f"{algorithms.name_of(method)} needs classes: it cannot do regression.")
    if len(data.classes) == 1:
        raise DglibError(
            f"{data.name} has one class, {data.classes[0]!r}: there is nothing to learn."
        )
    if config.max_per_domain:
        data = data.sample(config.max_per_domain)
    if tiny := [name for name in sources if len(data.rows(name)) < 2]:
        raise DglibError(f"The source {tiny[0]!r} needs 2 examples: one to train, one to validate.")
    if config.measure_discrepancy and any(len(data.split(d, 0)[1]) < 4 for d in data.domains):
        raise DglibError("measure_discrepancy needs at least 4 validation examples per domain.")
    method.cost(hp, len(sources))  # refuses settings that do not fit this many sources
    metric = find_metric(config.metric, data.task)
    plan = Plan(data, sources, targets, method, preset, int(seed), config, hp, metric, values)
    if data.group is not None:
        _check_groups(plan)
    selects = not issubclass(method, Yardstick)
    if selects and config.metric not in TASKS[data.task].always_recorded:
        _check_metric(plan)
    return plan


def _check_groups(plan: Plan) -> None:
    for name, parts in plan.splits()[0].items():
        if not all(map(len, parts)):
            raise DglibError(
                f"The source {name!r} needs a group to train on and one to validate, apart from "
                "the target's.\nIf each domain numbers its groups anew, give them distinct names."
            )


def _check_metric(plan: Plan) -> None:
    y = plan.data.y[np.concatenate([rows for _, rows in plan.splits()[0].values()])]
    outputs = TASKS[plan.data.task].outputs(len(plan.data.classes))
    if math.isnan(plan.metric.score(np.full((len(y), outputs), 1 / outputs), y)):
        raise DglibError(
            f"{plan.config.metric} is undefined on the {len(y):,} validation examples of seed "
            f"{plan.seed}, which have {len(np.unique(y))} distinct label(s). Choose another metric."
        )


def resolve(
    data: Domains,
    method: type[Algorithm],
    preset_values: dict[str, Any],
    overrides: Mapping[str, Any],
    paper: bool,
) -> tuple[Config, Hparams]:
    """A key's declared default gives way to the preset, and that to the user."""
    own = method.Hparams.fields()
    if clash := (Config.fields().keys() & own.keys()) - set(ADDED):
        raise DglibError(f"{method.__name__} redefines the loop's key {min(clash)!r}. Rename it.")
    valid = [*own, *Config.fields()]
    if strange := [key for key in overrides if key not in valid]:
        raise unknown(f"config key for {algorithms.name_of(method)}:", strange[0], valid)

    values = values_for(method, preset_values) | dict(overrides)
    loops = {key: value for key, value in values.items() if key not in own}
    asked = Config.parse({"metric": TASKS[data.task].default_metric} | loops)
    kind = PREPROCESSORS[data.examples.kind]
    from_timm = asked.backbone not in OWN_BACKBONES
    frozen = (asked.freeze or issubclass(method, Yardstick)) and from_timm
    kind.check_backbone(data.x, asked.backbone, needs_pixels=from_timm)
    config = replace(
        asked,
        backbone=pin_tag(asked.backbone),
        pretrained=asked.pretrained and from_timm,
        freeze=frozen,
        frozen_layers=asked.frozen_layers if frozen and is_resnet(asked.backbone) else "last",
        augment=asked.augment and kind.can_augment and not frozen,
        label_smoothing=asked.label_smoothing if data.classes else 0.0,
        class_weights=asked.class_weights if data.classes else "none",
        eval_every=asked.eval_every or math.ceil(asked.steps / EVALUATIONS),
        metric=find_metric(asked.metric, data.task).scale.name,
        # A second thread hardly speeds up an MLP, and makes its result depend on the machine.
        threads=asked.threads or int(frozen or asked.backbone in ("mlp", "linear")),
    )
    for key, needs in (
        ("pretrained", "a timm backbone"),
        ("freeze", "a timm backbone"),
        ("label_smoothing", "classes"),
        ("class_weights", "classes"),
        ("frozen_layers", "a frozen ResNet"),
        ("augment", "image files and a backbone that is not frozen"),
    ):
        if key in overrides and key not in own and getattr(asked, key) != getattr(config, key):
            raise DglibError(f"{key}={str(getattr(asked, key)).lower()} needs {needs}.")
    lr = {"lr": FINE_TUNING_LR} if config.pretrained and not frozen else {}
    return config, method.Hparams.parse(lr | values, paper)
