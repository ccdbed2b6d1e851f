"""A notebook's first and last cell: checking its parameters, and saving its figures."""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
import plotly.io

from dglib.course import cell_results
from dglib.course.lab import Lab
from dglib.course.shipped import RECORDED
from dglib.errors import DglibError, unknown
from dglib.reports.tables import Table
from dglib.training.presets import PRESETS
from dglib.viz.explorer import Explorer
from dglib.viz.pages import page


def _assigned(cell: str) -> list[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return [node.id for node in names if isinstance(node.ctx, ast.Store)]


def start(namespace: Mapping[str, Any]) -> None:
    """Refuse a wrong parameter, of which papermill only warns, and prepare for figures."""
    cells = namespace.get("In", [])
    for declared, injected in zip(cells, cells[1:], strict=False):
        if injected.startswith("# Parameters\n") and (valid := _assigned(declared)):
            if strange := [name for name in _assigned(injected) if name not in valid]:
                raise unknown("notebook parameter", strange[0], valid)
            break
    if namespace["preset"] not in PRESETS:
        raise unknown("preset", namespace["preset"], PRESETS)
    if type(namespace["seed"]) is not int or namespace["seed"] < 0:
        raise DglibError(f"seed must be a whole number from 0 up, not {namespace['seed']!r}.")
    plotly.io.renderers.default = "plotly_mimetype"
    plotly.io.templates.default = "none"
    cell_results.watch()


def save_figures(namespace: Mapping[str, Any], title: str) -> None:
    """Write each figure and table that a cell last ended in to one page, which opens offline."""
    shown = (each.drawn if isinstance(each, Explorer) else each for each in cell_results.latest())
    parts = [each for each in shown if isinstance(each, go.Figure | Table)]
    folder = Path(str(namespace["out_dir"])).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    labs = (each for each in namespace.values() if isinstance(each, Lab))
    recorded = ", ".join(sorted(name for lab in labs for name in lab.recorded))
    sentence = f"{RECORDED}: the results that come from {recorded}, and all that is marked so."
    origin = [sentence] if recorded else []
    (folder / "report.html").write_text(page(title, [*origin, *parts]), encoding="utf-8")
    print(f"Saved {len(parts)} figures and tables in {folder / 'report.html'}")
