"""`sweep.json`: what a sweep's folder has been asked for, over all the calls on it."""

from pathlib import Path
from typing import Any

from dglib.errors import DglibError
from dglib.storage.files import damaged
from dglib.storage.formats import Optional, read_stored
from dglib.study import grids, records
from dglib.tasks import SCALE_SHAPE

_SHAPE = {
    **dict.fromkeys(("dataset", "preset", "split", "fingerprint"), str),
    "domains": [str],
    "preset_values": Optional(dict),
    "metric": Optional(SCALE_SHAPE),
    "grids": [grids.SHAPE],
    "algorithms": {str: {"backbone": str, "freeze": bool, "pretrained": bool}},
    "constant": Optional({str: float | None}),
    "code": Optional({str: {str: str}}),
    "overrides": Optional({str: dict}),
}


def read(folder: Path) -> dict[str, Any] | None:
    path = folder / records.SWEEP
    if not path.is_file():
        return None
    about = read_stored(path, records.FORMAT, _SHAPE)
    if not about["grids"]:
        raise damaged(path, "it asks for no runs.")
    for grid in about["grids"]:
        if not all(target and {*target} <= {*about["domains"]} for target in grid["targets"]):
            raise damaged(path, "a target is none of its domains.")
        try:
            grids.check_size(grid, about["domains"])
        except DglibError as error:
            raise damaged(path, error) from None
    return about
