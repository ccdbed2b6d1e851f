"""A run's folder: whose it is, what it holds so far, and going on from there."""

import json
from pathlib import Path
from typing import Any

from dglib.errors import DglibError
from dglib.storage.files import write_json
from dglib.storage.formats import read_stored, refuse_other_work
from dglib.training import checkpoints
from dglib.training.checkpoints import Unresumable
from dglib.training.code import refuse_edits
from dglib.training.config import identifying
from dglib.training.plan import Plan
from dglib.training.run import FORMAT, HISTORY, REQUEST_SHAPE, RESULT, WEIGHTS, Run
from dglib.training.trainer import Trainer

MARKER = "unfinished"  # from format 2 on, it holds the request


def earlier_request(folder: Path) -> dict[str, Any] | None:
    """What the folder's work was begun with, if it has any."""
    if (folder / RESULT).exists():
        return read_stored(folder / RESULT, FORMAT, REQUEST_SHAPE)
    if not (folder / MARKER).exists() or not any(folder.glob("checkpoint*.pt")):
        return None
    if (folder / MARKER).stat().st_size:
        return read_stored(folder / MARKER, FORMAT, REQUEST_SHAPE)
    saved = checkpoints.load(folder)
    return json.loads(saved[1]["request"]) if saved else None


class RunFolder:
    """Use it while holding the folder's lock."""

    def __init__(self, path: Path, plan: Plan) -> None:
        self.path, self.plan = path, plan
        self._saved: tuple[Path, dict[str, Any]] | None = None

    def finished_run(self) -> Run | None:
        if not (self.path / RESULT).exists():
            return None
        run = Run.open(self.path)
        self._refuse_other_work(run.result)
        run._algorithm, run._factory = self.plan.algorithm, self.plan.config.backbone
        run.result["classes"] = self.plan.data.classes
        self._tidy()
        return run

    def claim(self) -> str | None:
        """Make the folder this run's. Returns the precision of its checkpoint, if it has one."""
        names = HISTORY, WEIGHTS, checkpoints.NEWEST, checkpoints.PREVIOUS
        taken = [name for name in names if (self.path / name).exists()]
        if taken and not (self.path / MARKER).exists():
            raise DglibError(
                f"{self.path} has a {taken[0]} that is not this run's. Choose another folder."
            )
        self._saved = checkpoints.load(self.path)
        if self._saved:
            self._refuse_other_work(json.loads(self._saved[1]["request"]))
            return self._saved[1]["precision"]
        write_json(self.path / MARKER, {"format": FORMAT, **self.plan.request()})
        return None

    def resume(self, trainer: Trainer) -> bool:
        if not self._saved:
            return False
        (path, saved), self._saved = self._saved, None
        try:
            trainer.load_state_dict(saved["trainer"])
        except Unresumable as error:
            raise DglibError(
                f"{self.path} cannot be resumed: {error}.\nDelete that folder to start anew. A "
                "checkpoint keeps numbers, lists, tensors, and what `setup` made with a state_dict."
            ) from None
        except (KeyError, RuntimeError, ValueError) as error:
            name = self.plan.algorithm.__name__
            raise DglibError(
                f"{path} does not fit what {name}.setup makes now. Was the class edited?\n"
                "Undo the edit to go on, or choose another folder to start anew."
            ) from error
        trainer.seconds = saved["seconds"]
        return True

    def save_run(self, run: Run) -> Run:
        run._save(self.path)
        self._tidy()
        return run

    def _tidy(self) -> None:
        if (self.path / MARKER).exists():
            checkpoints.remove(self.path)
            (self.path / MARKER).unlink()

    def _refuse_other_work(self, stored: dict[str, Any]) -> None:
        def identity(request: dict[str, Any]) -> dict[str, Any]:
            named = {key: request[key] for key in ("dataset", "algorithm", "target", "seed")}
            return named | identifying(request["config"], self.plan.algorithm)

        plan = self.plan
        is_same_data = plan.data.has_fingerprint(stored["fingerprint"])
        refuse_other_work(self.path, identity(stored), identity(plan.request()), is_same_data)
        refuse_edits(stored.get("code", {}), plan.code, plan.algorithm, plan.config, self.path)
