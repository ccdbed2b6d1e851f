"""A fit's folder: what it was asked, how far it has come, and its final run."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np

from dglib.errors import DglibError
from dglib.fitting.trials import NO_TIME
from dglib.storage.files import write_json
from dglib.storage.formats import Optional, read_stored, refuse_other_work
from dglib.training import checkpoints
from dglib.training.folder import MARKER
from dglib.training.run import RESULT, Run

FORMAT, FOLDS, REQUEST, REPORT = 2, "comparison", "fit.json", "report.html"
_SHAPE = {
    **dict.fromkeys(("asked", "settings", "preset_values"), dict),
    "fingerprint": str,
    "passed_over": Optional({str: str}),  # once the comparison is over
    "minutes": Optional(int | float),
    "threshold": Optional(float | None),
    "hurried": Optional(bool),
    "finished": Optional(bool),
}

Request = dict[str, Any]


def refuse_other_run(folder: Path) -> None:
    for name in RESULT, MARKER, "sweep.json", REPORT:
        if (folder / name).exists() and not (folder / FOLDS).exists():
            raise DglibError(
                f"{folder} has a {name} that fit did not write. Choose another folder."
            )


def going_on(request: Request, folder: Path) -> Request:
    """The request as the folder goes on with it. It is "finished" if there is nothing to do.

    A folder keeps the settings that it began with. With no result yet, it starts anew.
    """
    has_work = any((folder / FOLDS).glob("*.npz")) or (folder / RESULT).exists()
    if not has_work or not (folder / FOLDS / REQUEST).exists():
        return request
    stored = read_stored(folder / FOLDS / REQUEST, FORMAT, _SHAPE)
    is_same_data = stored["fingerprint"] == request["fingerprint"]
    refuse_other_work(folder, stored["asked"], request["asked"], is_same_data)
    if stored["format"] == 1:
        stored |= _progress_of_format_1(folder)
    lacked_time = stored.get("hurried") or NO_TIME in stored.get("passed_over", {}).values()
    has_more_time = lacked_time and request["minutes"] > stored["minutes"]
    if stored.get("finished") and not has_more_time and stored["threshold"] == request["threshold"]:
        return stored
    if stored["format"] == 1:  # its folds were made under other rules
        return request
    going = stored | {"threshold": request["threshold"], "finished": False}
    if has_more_time or "passed_over" not in stored:
        going["minutes"] = request["minutes"]
        going.pop("passed_over", None)
    return going


def _progress_of_format_1(folder: Path) -> Request:
    """It stored no budget. One of twice the time that its folds took counts as the same."""
    seconds = sum(float(np.load(path)["seconds"]) for path in (folder / FOLDS).glob("*.npz"))
    finished = (folder / RESULT).exists() and "fit" in Run.open(folder).result
    return {"minutes": 2 * seconds / 60, "threshold": None, "finished": finished}


def save_request(request: Request, folder: Path | None) -> None:
    if folder:
        write_json(folder / FOLDS / REQUEST, request)


def save_run(run: Run, request: Request, folder: Path) -> None:
    """From the folder that it was trained in. Until the request says so, the fit is unfinished."""
    trained_in = run.folder
    run._save(folder)
    save_request(request | {"finished": True}, folder)
    checkpoints.remove(folder)  # a fit of format 1 trained here
    (folder / MARKER).unlink(missing_ok=True)
    if trained_in:
        shutil.rmtree(trained_in)
