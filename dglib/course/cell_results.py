"""The value that each cell of the running notebook last ended in.

IPython's `Out` will not do: it has every execution of a cell, and under nbval it has none.
"""

from collections.abc import Hashable
from typing import Any

from IPython.core.getipython import get_ipython

from dglib.errors import DglibError


class _Results:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.by_cell: dict[Hashable, Any] = {}  # in the notebook's order, as far as that is known
        self.run_since_start: list[Hashable] = []
        shell.events.register("pre_run_cell", self.before_cell)
        shell.events.register("post_run_cell", self.after_cell)

    def request(self) -> dict[str, Any]:
        """JupyterLab names the running cell and the deleted ones. papermill and nbval do not."""
        return getattr(self.shell, "parent_header", {}).get("metadata", {})

    def restart(self) -> None:
        self.run_since_start = []
        if "cellId" not in self.request():  # a cell that ran before could not be recognised
            self.by_cell = {}

    def before_cell(self, info: Any) -> None:
        for cell in self.request().get("deletedCells", []):
            self.by_cell.pop(cell, None)

    def after_cell(self, outcome: Any) -> None:
        cell = self.request().get("cellId") or object()
        self.by_cell[cell] = getattr(outcome, "result", None)  # an interrupt can leave no outcome
        self.run_since_start.append(cell)
        # The kernel never sees the notebook. Only a run through all its results gives their order.
        shown = {each for each, result in self.by_cell.items() if result is not None}
        if shown <= set(self.run_since_start):
            self.by_cell = dict.fromkeys(self.run_since_start) | self.by_cell


_watched: dict[Any, _Results] = {}  # by shell


def watch() -> None:
    """Called by the set-up cell, which a run through the whole notebook begins with."""
    if shell := get_ipython():
        if shell not in _watched:
            _watched[shell] = _Results(shell)
        _watched[shell].restart()


def latest() -> list[Any]:
    if (shell := get_ipython()) not in _watched:
        raise DglibError("Figures are collected from `start(globals())` on. Run that cell first.")
    return [result for result in _watched[shell].by_cell.values() if result is not None]
