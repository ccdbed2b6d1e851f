"""DINOv2's weights as its authors publish them, renamed for timm's vision transformer.

Oquab et al., DINOv2: learning robust visual features without supervision, TMLR 2024.
"""

import torch
from torch import Tensor

NAME, REPOSITORY = "dinov2-small", "facebook/dinov2-small"
TIMM_MODEL = "vit_small_patch14_dinov2"
_TIMM_NAMES = {
    "embeddings.position_embeddings": "pos_embed",
    "embeddings.patch_embeddings.projection": "patch_embed.proj",
    "embeddings.": "",
    "encoder.layer.": "blocks.",
    "attention.output.dense": "attn.proj",
    "attention.attention": "attn",
    "layer_scale": "ls",
    "lambda1": "gamma",
    "layernorm": "norm",
}


def weights(grid: tuple[int, int]) -> dict[str, Tensor]:
    """For images of `grid` patches: the position embeddings are resampled to fit."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from timm.layers import resample_abs_pos_embed

    state = {}
    for name, tensor in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        for theirs, ours in _TIMM_NAMES.items():
            name = name.replace(theirs, ours)
        state[name] = tensor
    del state["mask_token"]  # used in pre-training only
    for name in [name for name in state if ".query." in name]:
        parts = [state.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        state[name.replace("query", "qkv")] = torch.cat(parts)
    state["pos_embed"] = resample_abs_pos_embed(state["pos_embed"], list(grid), antialias=False)
    return state
