"""The loop's settings."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from dglib.algorithms import DOML, Algorithm
from dglib.hparams import Settings, hparam, one_of
from dglib.models.architecture import MOST_WIDTH

MOST_BATCH_SIZE = 65_536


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
    width: int = hparam(128, least=1, below=MOST_WIDTH + 1)
    image_size: int = hparam(224, least=8, below=2049)
    augment: bool = hparam(True)
    scaling: Literal["feature", "shared"] = hparam("feature")
    average: Literal["none", "ema", "swad"] = hparam("none")
    ema_decay: float | None = hparam(None, below=1)  # None is 1 - 5 / steps
    swad_tolerance: float = hparam(1.3, least=1)
    max_per_domain: int = hparam(0)
    metric: str = hparam("accuracy")
    measure_discrepancy: bool = hparam(False)
    measure_gradient: bool = hparam(False)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = hparam("auto")
    device: str = hparam("auto")
    compile: bool = hparam(False)
    stream: bool = hparam(False)
    threads: int = hparam(0, below=1025)
    checkpoint_seconds: float = hparam(120.0)


# These say how a run is carried out and not what it is, so they may change when it resumes.
OPERATIONAL = ("device", "compile", "stream", "threads", "checkpoint_seconds")


def newer_keys(stored: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """The keys whose defaults are newer than the stored settings, at their values of that time."""
    newer = Config.newer_than(stored) | algorithm.Hparams.newer_than(stored)
    # `episodes` came with the paper's estimator. Before it, the closed form was the default.
    if issubclass(algorithm, DOML) and "episodes" in newer and stored["estimator"] == "closed-form":
        newer["estimator"] = "closed-form"
    return {key: value for key, value in newer.items() if key not in OPERATIONAL}


def identifying(settings: Mapping[str, Any], algorithm: type[Algorithm]) -> dict[str, Any]:
    """What must match between two runs for them to be the same."""
    whole = dict(settings) | newer_keys(settings, algorithm)
    return {key: value for key, value in whole.items() if key not in OPERATIONAL}
