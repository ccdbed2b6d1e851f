"""The page that `fit` leaves, and its text."""

from pathlib import Path
from typing import Any

import numpy as np
import plotly.graph_objects as go

from dglib.errors import DglibError, unknown
from dglib.fitting import summary
from dglib.fitting.choice import Comparison
from dglib.reports.formats import markdown_grid, markdown_text
from dglib.storage import read_text
from dglib.training.run import Run
from dglib.viz import plots
from dglib.viz.pages import Bullets, Grid, Heading, Part, page
from dglib.viz.style import TARGET, text

REPORT = "report.html"
BINS, MOST_CLASSES_DRAWN = 10, 30


def as_markdown(fit: dict[str, Any]) -> str:
    grid = markdown_grid([list(map(markdown_text, row)) for row in fit["grid"]])
    notes = "\n".join(f"- {markdown_text(note)}" for note in fit["notes"])
    return "\n\n".join(["\n".join(map(markdown_text, fit["sentences"])), grid, notes]) + "\n"


def stored_report(folder: Path, format: str) -> str:
    if not (fit := Run.open(folder).result.get("fit")):
        raise DglibError(f"The fit in {folder} is not finished. The same command goes on with it.")
    if format.lower() not in ("md", "html"):
        raise unknown("format for a fit:", format, ["md", "html"])
    return as_markdown(fit) if format.lower() == "md" else read_text(folder / REPORT)


def scores_figure(fit: dict[str, Any], label: str) -> go.Figure:
    scores = {name: list(by_site.values()) for name, by_site in fit["scores"].items()}
    return plots.dots("Each candidate: one dot per hidden site", scores, text(label))


def calibration_figure(found: Comparison) -> go.Figure:
    """Examples are binned by what was predicted, in bins of equal size."""
    data, p = found.data, found.predictions[summary.shown_model(found)]
    if not data.classes:
        said, seen, labels = p[:, 0], data.y, ("predicted value", "mean true value")
    elif len(data.classes) == 2:
        name = text(str(data.classes[1]))
        said, seen = p[:, 1], data.y == 1
        labels = f"predicted probability of class {name}", f"share that is of class {name}"
    else:
        said, seen, labels = p.max(1), p.argmax(1) == data.y, ("confidence", "share that is right")
    bins = np.array_split(np.argsort(said, kind="stable"), min(BINS, len(said)))
    x, y = (np.array([values[rows].mean() for rows in bins]) for values in (said, seen))
    figure = plots.lines("Calibration at hidden sites", x, {"observed": y}, *labels)
    ends = [0, 1] if data.classes else [min(*x, *y), max(*x, *y)]
    return figure.add_trace(plots.path("ideal", np.column_stack([ends, ends]), TARGET, "dash"))


def as_html(found: Comparison, fit: dict[str, Any]) -> str:
    data, model = found.data, summary.shown_model(found)
    parts: list[Part] = [*fit["sentences"], Heading("The candidates"), Grid(fit["grid"])]
    parts += [Bullets(fit["notes"]), scores_figure(fit, found.metric.scale.words)]
    parts += [Heading(f"By site: {model}"), Grid(summary.by_site(found))]
    if data.classes:
        parts += [Heading(f"By class: {model}"), Grid(summary.by_class(found))]
    if 0 < len(data.classes) <= MOST_CLASSES_DRAWN:
        names, counts = list(map(str, data.classes)), summary.confusion(found)
        title = "Confusion matrix at hidden sites (examples)"
        parts.append(plots.grid(title, counts, names, names, "predicted", "true"))
    return page(f"What to expect at a new site: {data.name}", [*parts, calibration_figure(found)])
