"""The loop's settings, the presets, and how a preset and the user's keys resolve to them.

A preset's values may improve, because a folder keeps those that it began with.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from dglib import algorithms
from dglib.algorithms import ALGORITHMS, Algorithm
from dglib.data.domains import Domains
from dglib.data.preprocessors import PREPROCESSORS
from dglib.errors import DglibError, unknown
from dglib.hparams import Hparams, Settings, hparam, one_of
from dglib.models.factories import Factory, as_backbone, is_user_backbone
from dglib.models.network import MOST_WIDTH
from dglib.models.pretrained import is_timm, pin_tag
from dglib.models.resnets import is_resnet
from dglib.storage.upgrades import former_defaults, stored_preset_values
from dglib.tasks import TASKS, find_metric

# By preset, then for "all" or for one kind of input. Under a method's name are values for it alone.
Table = dict[str, dict[str, dict[str, Any]]]

PRESETS: Table = {
    "smoke": {
        "all": {"steps": 6, "eval_every": 3, "batch_size": 4, "max_per_domain": 40},
        "images": {"backbone": "convnet", "image_size": 32},
    },
    "laptop": {
        "all": {"steps": 400},
        "images": {
            "steps": 200,
            "backbone": "resnet50.a1_in1k",
            "freeze": True,
            "frozen_layers": "middle",
        },
    },
    "desktop": {
        "all": {
            "steps": 2000,
            "lr": 3e-3,
            "lr_schedule": "one-cycle",
            "label_smoothing": 0.1,
            "doml": {"inner_steps": 1},
        },
        "images": {
            "backbone": "resnet50.tv_in1k",
            "image_size": 176,
            "steps": 900,
            "eval_every": 900,
            "batch_size": 8,
            "lr": 5e-5,
            "head_lr_factor": 10,
            "erm++": {"lr": 1.5e-4},
        },
    },
    "paper": {
        "all": {"steps": 5000, "eval_every": 250},
        "images": {"backbone": "resnet50.tv_in1k"},
    },
}
MOST_BATCH_SIZE = 65_536
# These say how a run is carried out and not what it is, so they may change when it resumes.
OPERATIONAL = ("device", "compile", "stream", "threads", "checkpoint_seconds")
FINE_TUNING_LR = 5e-5
EVALUATIONS = 5  # when `eval_every` is 0


def find_preset(name: object) -> str:
    if (preset := str(name).lower()) not in PRESETS:
        raise unknown("preset", name, PRESETS)
    return preset


def preset_values(preset: str, data: Domains) -> dict[str, Any]:
    """The values for all data give way to those of its kind, and those to the data set's own."""
    kind, table = data.examples.kind, PRESETS[preset]
    values = (
        {"leak_guards": True}
        | table["all"]
        | table.get(kind, {})
        | PREPROCESSORS[kind].preset_values
    )
    return values | data.preset_values.get("all", {}) | data.preset_values.get(preset, {})


def values_for(method: type[Algorithm], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a preset's general values, with those that it has for this method."""
    found = {key: value for key, value in values.items() if key not in ALGORITHMS}
    for name, built_in in ALGORITHMS.items():
        if name in values and issubclass(method, built_in):
            found |= values[name]
    return found


def values_in_folder(
    stored: Mapping[str, Any] | None, preset: str, data: Domains
) -> dict[str, Any]:
    """The preset's values for a folder, whose description is `stored` if it has been begun."""
    if stored is None or stored["preset"] != preset:
        return preset_values(preset, data)
    named_data_set = data.name if data.preset_values else None
    return stored_preset_values(stored, data.examples.kind, named_data_set)


def _batch_sizes(rng: np.random.Generator, default: int) -> int:
    """Table 4's 2^U(3, 5), whose top is the default of 32."""
    return max(2, int(default * 2 ** rng.uniform(-2, 0)))


class Config(Settings):
    """docs/training.md explains each key.

    A default here never changes, since older folders depend on it. Improve a preset instead.
    """

    steps: int = hparam(1000, least=1)
    eval_every: int = hparam(0)
    batch_size: int = hparam(32, search=_batch_sizes, least=2, below=MOST_BATCH_SIZE + 1)
    dropout: float = hparam(0.0, search=one_of(0.0, 0.1, 0.5), below=1)
    label_smoothing: float = hparam(0.0, below=1)
    class_weights: Literal["none", "balanced"] = hparam("none")
    stratify: bool = hparam(False)
    leak_guards: bool = hparam(False)  # every preset turns them on
    hidden_columns: tuple[int, ...] = hparam(())  # by their places among the features, from 0
    drop_reversing: bool = hparam(False)
    vocabulary: int = hparam(0, below=100_001)  # 0 reads a text column as categories
    lr_schedule: Literal["constant", "one-cycle"] = hparam("constant")
    batch_norm: Literal["frozen", "train"] = hparam("frozen")
    backbone: str = hparam("mlp")
    pretrained: bool = hparam(True)
    weights: str = hparam("")  # a local file of them, for a timm backbone
    freeze: bool = hparam(False)
    frozen_layers: Literal["last", "middle"] = hparam("last")
    frozen_stages: int = hparam(0)  # of a backbone that is fine-tuned
    head_only: float = hparam(0.0, below=1)  # the share of the steps in which only the head trains
    refit: bool = hparam(False)
    width: int = hparam(128, least=1, below=MOST_WIDTH + 1)
    image_size: int = hparam(224, least=8, below=2049)
    augment: bool = hparam(True)
    scaling: Literal["feature", "shared"] = hparam("feature")
    average: Literal["none", "ema", "swad", "mean"] = hparam("none")
    average_from: float = hparam(0.0, below=1)  # the share of the steps that `mean` leaves out
    ema_decay: float | None = hparam(None, below=1)  # None is 1 - 5 / steps
    swad_tolerance: float = hparam(1.3, least=1)
    max_per_domain: int = hparam(0)
    metric: str = hparam("accuracy")
    measure_discrepancy: bool = hparam(False)
    measure_gradient: bool = hparam(False)
    precision: Literal["auto", "fp32", "tf32", "bf16", "fp16"] = hparam("auto")
    device: str = hparam("auto")
    compile: bool = hparam(False)
    stream: bool = hparam(False)
    threads: int = hparam(0, below=1025)
    checkpoint_seconds: float = hparam(120.0)

    @classmethod
    def parse(cls, values: Mapping[str, Any], paper: bool = False) -> Self:
        """A user's factory keeps its code, which it would lose if it were read as text."""
        parsed, backbone = super().parse(values, paper), values.get("backbone")
        return replace(parsed, backbone=backbone) if isinstance(backbone, Factory) else parsed


def newer_keys(stored: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The keys whose defaults are newer than the stored settings, at their values of that time."""
    newer = Config.newer_than(stored) | algorithm.Hparams.newer_than(stored)
    newer |= former_defaults(stored, newer)
    return {key: value for key, value in newer.items() if key not in OPERATIONAL}


def identifying(settings: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """What must match between two runs for them to be the same.

    A file of weights may lie anywhere, since a folder has the digest of its contents.
    """
    whole = dict(settings) | newer_keys(settings, algorithm)
    whole["weights"] = Path(str(whole["weights"])).name
    return {key: value for key, value in whole.items() if key not in OPERATIONAL}


def load_user_references(given: Mapping[str, Any], method: type[Algorithm]) -> dict[str, Any]:
    """With the user's factory loaded and their weights found, so that any process can use them.

    Never hand it what a folder stored: that would run a file which the folder names.
    """
    found = dict(given)
    if "backbone" in found:
        found["backbone"] = as_backbone(found["backbone"])
    if found.get("weights") and "weights" not in method.Hparams.fields():
        found["weights"] = str(Path(str(found["weights"])).expanduser().absolute())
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
    values = values_for(method, preset_values)
    values = values | method.preset_changes(values, paper) | given
    loops = {key: value for key, value in values.items() if key not in own}
    asked = Config.parse({"metric": TASKS[data.task].default_metric} | loops)
    kind = PREPROCESSORS[data.examples.kind]
    from_timm = is_timm(asked.backbone)
    frozen = (asked.freeze or method.needs_frozen_backbone) and from_timm and kind.can_freeze
    kind.check_backbone(data.x, asked.backbone, needs_pixels=from_timm)
    config = replace(
        asked,
        backbone=pin_tag(asked.backbone),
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
    if config.refit and (config.average == "swad" or config.measure_discrepancy):
        raise DglibError(
            "refit trains on the validation examples, which average=swad and measure_discrepancy "
            "need held out. Set refit=false."
        )
    lr = {"lr": FINE_TUNING_LR} if config.pretrained and not frozen else {}
    return config, method.Hparams.parse(lr | values, paper)
