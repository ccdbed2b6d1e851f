"""The description of a network that a run stores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from dglib.errors import DglibError
from dglib.models.factories import is_user_backbone, own_featurizer
from dglib.models.featurizer import Featurizer
from dglib.models.network import Network, side_by_side
from dglib.models.pretrained import timm_featurizer
from dglib.models.small import BUILTIN_BACKBONES, inputs_as_features
from dglib.tasks import TASKS

MakeHead = Callable[[int, int], nn.Module]  # from the features' width and the number of outputs
MOST_MEMBERS, MOST_WIDTH = 1000, 32_768
NO_BACKBONE = "none"


@dataclass(frozen=True)
class Architecture:
    """With the code of its head, all that is needed to rebuild a network for its saved weights."""

    backbone: str
    input_shape: tuple[int, ...]
    classes: int
    width: int = 128
    dropout: float = 0.0
    head: str = "linear"  # or the name of the algorithm that makes it
    members: int = 1  # of an ensemble
    task: str = "classification"
    label_scaling: tuple[float, float] = (0.0, 1.0)  # in regression, the labels' mean and spread

    def __post_init__(self) -> None:
        for name, most in ("members", MOST_MEMBERS), ("width", MOST_WIDTH):
            if not 1 <= (count := getattr(self, name)) <= most:
                raise DglibError(f"{name} must be from 1 to {most:,}, not {count:,}.")

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> "Architecture":
        lists = {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        fields: dict[str, Any] = stored | lists
        return cls(**fields)

    def build(
        self,
        pretrained: bool = False,
        make_head: MakeHead = nn.Linear,
        extend: Callable[[Featurizer], None] = lambda featurizer: None,
        weights: str = "",
    ) -> Network:
        if self.members > 1:
            one = replace(self, members=1)
            return side_by_side([one.build(False, make_head, extend) for _ in range(self.members)])
        if self.backbone == NO_BACKBONE:
            featurizer = inputs_as_features(self.input_shape)
        elif self.backbone in BUILTIN_BACKBONES:
            featurizer = BUILTIN_BACKBONES[self.backbone](
                self.input_shape, self.width, self.dropout
            )
        elif is_user_backbone(self.backbone):
            featurizer = own_featurizer(self.backbone, self.input_shape, self.dropout)
        else:
            how = pretrained, self.dropout, weights
            featurizer = timm_featurizer(self.backbone, self.input_shape, *how)
        extend(featurizer)
        task = TASKS[self.task]
        outputs = task.outputs(self.classes)
        head = make_head(featurizer.width, outputs)
        return Network(featurizer, head, self.input_shape, outputs, task, self.label_scaling)
