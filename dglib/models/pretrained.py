"""The backbones that timm builds."""

from typing import Any

import torch

from dglib.errors import DglibError, some
from dglib.models import dinov2
from dglib.models.factories import is_user_backbone
from dglib.models.featurizer import Featurizer, evenly_spaced_stages
from dglib.models.small import BUILTIN_BACKBONES
from dglib.models.weights import load_weights


def is_timm(backbone: str) -> bool:
    return backbone not in BUILTIN_BACKBONES and not is_user_backbone(backbone)


def pin_tag(backbone: str) -> str:
    """Add timm's default weights tag to a bare name, since that default changes over time."""
    if backbone.lower() in (dinov2.NAME, dinov2.REPOSITORY):
        return dinov2.NAME
    if not is_timm(backbone) or "." in backbone:
        return backbone
    tag = getattr(_timm_config(backbone), "tag", None)
    return f"{backbone}.{tag}" if tag else backbone


def _timm_config(backbone: str) -> Any:
    import timm

    family = backbone.partition(".")[0]
    if not timm.is_model(family):
        raise DglibError(
            f"Unknown backbone {backbone!r}. "
            f"Choose {', '.join(BUILTIN_BACKBONES)}, {dinov2.NAME} or a name in timm.list_models()."
        )
    try:
        return timm.models.get_pretrained_cfg(backbone)
    except RuntimeError:
        tags = some(timm.list_pretrained(f"{family}.*"), 30)
        raise DglibError(f"Unknown weights {backbone!r}. Choose from: {tags}.") from None


def timm_featurizer(
    backbone: str, shape: tuple[int, ...], pretrained: bool, dropout: float = 0.0, file: str = ""
) -> Featurizer:
    """Takes pixels from 0 to 255. A grey image is repeated over the three channels.

    With a `file` of weights, nothing is downloaded.
    """
    import timm

    pretrained = pretrained and not file
    dino = backbone == dinov2.NAME
    name = dinov2.TIMM_MODEL if dino else backbone
    fixed = getattr(_timm_config(name), "fixed_input_size", False)
    options: dict[str, Any] = {"img_size": shape[1:]} if fixed else {}
    try:
        body: Any = timm.create_model(name, pretrained and not dino, num_classes=0, **options)
        if pretrained and dino:
            body.load_state_dict(dinov2.weights(body.patch_embed.grid_size))
    except Exception as error:  # the hub's client raises many unrelated types
        if not pretrained:
            raise
        repository = dinov2.REPOSITORY if dino else f"timm/{backbone}"
        raise DglibError(
            f"Cannot get the weights of {backbone} ({type(error).__name__}). Where huggingface.co "
            f"is in reach, run `hf download {repository}` and copy HF_HOME, or set weights=FILE."
        ) from error
    if file:
        load_weights(body, file, backbone)
    width = getattr(body, "head_hidden_size", body.num_features)
    layers = [each["module"] for each in getattr(body, "feature_info", [])]
    middle = layers[len(layers) // 2] if layers else ""
    featurizer = Featurizer(body, width, middle, (3, 1, 1), dropout, evenly_spaced_stages(layers))
    mean, std = (torch.tensor(body.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    featurizer.normalise_by(255 * mean, 255 * std)
    return featurizer
