"""From a preset and the user's keys to the settings of a run."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dglib import algorithms
from dglib.algorithms import Algorithm, Yardstick
from dglib.data.domains import Domains
from dglib.data.inputs import PREPROCESSORS
from dglib.errors import DglibError, unknown
from dglib.hparams import Hparams
from dglib.models.factories import as_backbone, is_user_backbone
from dglib.models.pretrained import is_timm, pin_tag
from dglib.models.resnets import is_resnet
from dglib.tasks import TASKS, find_metric
from dglib.training.config import Config
from dglib.training.presets import values_for

FINE_TUNING_LR = 5e-5
EVALUATIONS = 5  # when `eval_every` is 0


def load_user_references(given: Mapping[str, Any], method: type[Algorithm]) -> dict[str, Any]:
    """With the user's factory loaded and their weights found, so that any process can use them.

    Never hand it what a folder stored: that would run a file which the folder names.
    """
    found = dict(given)
    if "backbone" in found:
        found["backbone"] = as_backbone(found["backbone"])
    if found.get("weights") and "weights" not in method.Hparams.fields():
        found["weights"] = str(Path(found["weights"]).expanduser().absolute())
    return found


def resolve(
    data: Domains,
    method: type[Algorithm],
    preset_values: dict[str, Any],
    overrides: Mapping[str, Any],
    paper: bool,
) -> tuple[Config, Hparams]:
    """A key's declared default gives way to the preset, and that to the user."""
    own = method.Hparams.fields()
    if clash := Config.fields().keys() & own.keys():
        raise DglibError(f"{method.__name__} redefines the loop's key {min(clash)!r}. Rename it.")
    valid = [*own, *Config.fields()]
    if strange := [key for key in overrides if key not in valid]:
        raise unknown(f"config key for {algorithms.name_of(method)}:", strange[0], valid)

    given = load_user_references(overrides, method)
    if is_user_backbone(given.get("backbone", "")):  # its batch norms may never have seen any data
        preset_values = preset_values | {"batch_norm": "train"}
    values = values_for(method, preset_values) | given
    loops = {key: value for key, value in values.items() if key not in own}
    asked = Config.parse({"metric": TASKS[data.task].default_metric} | loops)
    kind = PREPROCESSORS[data.examples.kind]
    from_timm = is_timm(asked.backbone)
    frozen = (asked.freeze or issubclass(method, Yardstick)) and from_timm and kind.can_freeze
    kind.check_backbone(data.x, asked.backbone, needs_pixels=from_timm)
    config = replace(
        asked,
        backbone=pin_tag(given.get("backbone", asked.backbone)),
        weights=asked.weights if asked.pretrained and from_timm else "",
        pretrained=asked.pretrained and from_timm,
        freeze=frozen,
        frozen_layers=asked.frozen_layers if frozen and is_resnet(asked.backbone) else "last",
        frozen_stages=0 if frozen else asked.frozen_stages,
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
        ("freeze", "a timm backbone, and image files or arrays"),
        ("weights", "a timm backbone, and pretrained=true"),
        ("label_smoothing", "classes"),
        ("class_weights", "classes"),
        ("frozen_layers", "a frozen ResNet"),
        ("frozen_stages", "a backbone that is fine-tuned: set freeze=false"),
        ("augment", "Datasets, or image files and a backbone that is not frozen"),
    ):
        if key in overrides and getattr(asked, key) != getattr(config, key):
            raise DglibError(f"{key}={str(getattr(asked, key)).lower()} needs {needs}.")
    if config.measure_gradient and config.dropout:
        raise DglibError("measure_gradient needs dropout=0, or it would measure dropout's noise.")
    lr = {"lr": FINE_TUNING_LR} if config.pretrained and not frozen else {}
    return config, method.Hparams.parse(lr | values, paper)
