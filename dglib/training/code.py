"""Noticing that a user's method, network, transforms or weights differ from a folder's."""

from collections.abc import Mapping
from typing import Any

from dglib.algorithms import Algorithm, name_of
from dglib.data.domains import Domains
from dglib.errors import DglibError
from dglib.models.factories import Factory
from dglib.models.pretrained import weights_digest
from dglib.training.config import Config
from dglib.user_code.digests import ESCAPE, code_digest

Digests = dict[str, str]


def digests(algorithm: type[Algorithm], config: Config, data: Domains) -> Digests:
    method: Any = algorithm
    found = {"algorithm": code_digest(method)}
    if isinstance(config.backbone, Factory):
        found["backbone"] = code_digest(config.backbone.make)
    if config.augment:
        found["transforms"] = data.examples.augmentation_fingerprint
    if config.weights:
        found["weights"] = weights_digest(config.weights)
    return {part: digest for part, digest in found.items() if digest}


def refuse_edits(
    stored: Mapping[str, str],
    now: Digests,
    algorithm: type[Algorithm],
    config: Config,
    holder: object,
) -> None:
    """A folder from before there were digests has none."""
    edited = [part for part in now if stored.get(part, now[part]) != now[part]]
    if "weights" in edited:
        raise DglibError(
            f"{config.weights} has changed since {holder} was begun, so it is refused.\n"
            "Put that file back, or choose another folder."
        )
    if "transforms" in edited:
        raise DglibError(
            f"The Datasets' training transforms have changed since {holder} was begun, so it is "
            "refused.\nPut them back, or choose another folder."
        )
    for part in edited:
        name = name_of(algorithm)
        code: Any = algorithm
        if part == "backbone" and isinstance(config.backbone, Factory):
            name, code = config.backbone.name, config.backbone.make
        if stored[part] not in str(getattr(code, ESCAPE, "")):
            raise DglibError(
                f"{name} has been edited since {holder} was begun, so it is refused: nothing is "
                "run again.\nChoose another folder or another name. If the edit changes no result, "
                f'give {name} the attribute {ESCAPE} = "{stored[part]}".'
            )
