"""Noticing that a user's method, network or file of weights is not what a folder began with."""

import warnings
from collections.abc import Mapping
from typing import Any

from dglib.algorithms import Algorithm, name_of
from dglib.errors import DglibError, some
from dglib.models.factories import Factory
from dglib.models.weights import weights_digest
from dglib.training.config import Config
from dglib.user_code.digests import ESCAPE, code_digest

Digests = dict[str, str]


def digests(algorithm: type[Algorithm], config: Config) -> Digests:
    method: Any = algorithm
    found = {"algorithm": code_digest(method)}
    if isinstance(config.backbone, Factory):
        found["backbone"] = code_digest(config.backbone.make)
    if config.weights:
        found["weights"] = weights_digest(config.weights)
    return {part: digest for part, digest in found.items() if digest}


def refuse_edits(
    stored: Mapping[str, str],
    now: Digests,
    settings: Mapping[str, Any],
    algorithm: type[Algorithm],
    config: Config,
    holder: object,
) -> None:
    """`settings` are the stored ones. A folder from before there were digests has none."""
    edited = [part for part in now if stored.get(part, now[part]) != now[part]]
    if "weights" in edited:
        raise DglibError(
            f"{config.weights} has changed since {holder} was begun, so it is refused.\n"
            "Put that file back, or choose another folder."
        )
    for part in edited:
        name = name_of(algorithm)
        code: Any = algorithm
        if part == "backbone" and isinstance(config.backbone, Factory):
            name, code = config.backbone.name, config.backbone.make
        elif added := algorithm.Hparams.newer_than(settings):
            values = some(f"{key}={value}" for key, value in added.items())
            warnings.warn(
                f"{name} has been edited, and has a new setting. The work in {holder} is kept, "
                f"as if it were made with {values}. If more has changed, choose another folder.",
                stacklevel=1,
            )
            continue
        if stored[part] not in str(getattr(code, ESCAPE, "")):
            raise DglibError(
                f"{name} has been edited since {holder} was begun, so it is refused: nothing is "
                "run again.\nChoose another folder or another name. If the edit changes no result, "
                f'give {name} the attribute {ESCAPE} = "{stored[part]}".'
            )
