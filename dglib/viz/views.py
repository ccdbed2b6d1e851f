"""Figures that look inside training: its episodes, its mistakes, and maps of its features."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
import plotly.graph_objects as go
from PIL import Image

from dglib.data.benchmarks import pacs
from dglib.data.benchmarks.entry import image_root
from dglib.data.images.files import decode
from dglib.errors import DglibError
from dglib.reproduction.claims import CLAIMS, Comparison
from dglib.reproduction.ledger import Answer, Finding
from dglib.reproduction.views import NAMED
from dglib.study import statistics
from dglib.viz import plots
from dglib.viz.style import CYCLE, INK, TARGET, colour, figure, legend

TILE = 112


def episodes_figure(n_sources: int, episodes: Sequence[tuple[int, Sequence[int]]]) -> go.Figure:
    """A column for each episode, and a row for each source."""
    numbered = list(enumerate(episodes, 1))
    roles = {
        ("meta-source", CYCLE[1]): [(n, d) for n, (_, sources) in numbered for d in sources],
        ("meta-target", TARGET): [(n, target) for n, (target, _) in numbered],
    }
    traces = []
    for (name, shade), cells in roles.items():
        marker = {"symbol": "square", "size": min(26, 500 // len(episodes)), "color": shade}
        spots = {"x": [n for n, _ in cells], "y": [d + 1 for _, d in cells]}
        traces.append(spots | {"name": name, "mode": "markers", "marker": marker})
    xaxis = {"title": "episode", "showgrid": False, "dtick": 1 + len(episodes) // 20}
    yaxis = {"title": "source", "dtick": 1, "range": [n_sources + 0.5, 0.5]}
    return figure(f"{n_sources} sources give {len(episodes)} episodes", traces, xaxis, yaxis, 300)


def _comparison_name(comparison: Comparison) -> str:
    a, b, under = comparison.a, comparison.b, comparison.under
    where = f" at {comparison.domain}°" if comparison.domain else ""
    needs = "" if under is None else f" (needs under {under})"
    between = "\n" if len(a + b + where + needs) > 30 else " "
    return f"{a}{between}− {b}{where}{needs}"


def claim_figure(number: int, finding: Finding) -> go.Figure:
    """A row for each of the claim's comparisons. One that is not tested has only its diamond."""
    claim, answer = CLAIMS[number], finding.answers[0] if finding.answers else None
    comparisons = list(answer.intervals) if answer else claim.comparisons
    rows = {_comparison_name(c): (np.nan, np.nan) for c in comparisons}
    if answer:
        rows = {_comparison_name(c): (i.mean, i.high - i.mean) for c, i in answer.intervals.items()}
    in_points = comparisons and comparisons[0].quantity == "accuracy"
    label = f"difference in {'accuracy (points)' if in_points else 'discrepancy'}, 95% interval"
    verdict = f"{answer.verdict} {answer.scale}" if answer else finding.verdict
    title = f'Claim {number} is {verdict}: "{claim.statement}"'
    drawn = plots.intervals(title, rows or {"a theorem": (np.nan, np.nan)}, label, zero=True)
    pairs = zip(comparisons, drawn.data[0].y, strict=False)
    gains = {name: c.matters for c, name in pairs if c.under is None}
    marker = {"symbol": "diamond-open", "size": 10, "color": INK}
    spots = {"x": [*gains.values()], "y": [*gains], "mode": "markers", "marker": marker}
    drawn.add_trace(spots | {"name": "the gain that the claim asks for", "showlegend": True})
    return drawn.update_layout(height=drawn.layout.height + 30 + 8 * len(rows))


def strength_panels(answer: Answer) -> dict[str, go.Figure]:
    """Accuracy and measured discrepancy over each row's grid, with ERM's line. By quantity."""
    evidence, domain = answer.evidence, next(iter(answer.intervals)).domain

    def summary(row: str, quantity: str, strength: float | None = None) -> tuple[float, float]:
        values = list(evidence.by_seed(row, quantity, domain, strength).values())
        return fmean(values) if values else np.nan, statistics.standard_error(values)

    def panel(quantity: str, title: str) -> go.Figure:
        grids = {name: sorted(row.grid) for name, row in evidence.plan.rows.items() if row.grid}
        traces, sizes = [], []
        for name, shade in legend(grids).items():
            x = [summary(name, "gradient", strength)[0] for strength in grids[name]]
            y, errors = np.transpose([summary(name, quantity, s) for s in grids[name]])
            strengths = ", ".join(f"{strength:g}" for strength in grids[name])
            label = f"{name}: {evidence.plan.rows[name].key} = {strengths}"
            curve: plots.Trace = {"x": plots.listed(x), "y": plots.listed(y), "name": label}
            curve |= {"error_y": {"array": plots.listed(errors)}, "line": {"color": shade}}
            traces.append(curve | {"mode": "lines+markers", "showlegend": True})
            sizes += x
        if "erm" in evidence.plan.rows:
            level, ends = summary("erm", quantity)[0], (np.nanmin(sizes), np.nanmax(sizes))
            traces.append(plots.path("erm", [(x, level) for x in ends], colour("erm"), "dash"))
        xaxis = {"title": "strength (× the task's gradient)", "type": "log", "dtick": 1}
        return figure(title, traces, xaxis, {})

    panels = {"validation": "source validation (%)"}
    panels["accuracy"] = f"accuracy at {domain}° (%)" if domain else "target accuracy (%)"
    if evidence.plan.recipe.get("measure_discrepancy"):
        panels["sources"] = "discrepancy among sources"
    return {quantity: panel(quantity, title) for quantity, title in panels.items()}


def strength_caption(answer: Answer) -> str:
    plan = answer.evidence.plan
    return f"Mean ± standard error of {plan.seeds} seeds, {plan.scale}"


def strength_figure(answer: Answer, quantity: str | None = None) -> go.Figure:
    panels = strength_panels(answer)
    shown = [panels[quantity]] if quantity else panels.values()
    return plots.beside(strength_caption(answer), *shown, gap=0.07)


def confusion_figure(view: dict[str, Any], target: str) -> go.Figure:
    counts, classes = np.array(view["targets"][target]["confusion"]), view["classes"]
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    title = f"What ERM calls each class of the unseen {target} (% of the row)"
    return plots.grid(title, shares, classes, classes, "predicted", "true")


@cache
def _strip(names: tuple[str, ...]) -> str | None:
    """The reader's own copies of the images, side by side. None if they are not here."""
    try:
        root = image_root(pacs.FILES.locate(), pacs.DOMAINS)
        tiles = [decode(root / name, TILE) for name in names] if root else []
    except DglibError:
        return None
    if not tiles:
        return None
    Image.fromarray(np.hstack(tiles)).save(file := io.BytesIO(), "JPEG")
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def mistakes_figure(view: dict[str, Any], target: str, label: str) -> go.Figure:
    """A class's most confident mistakes: the pictures if PACS is here, and else their names."""
    worst = view["targets"][target]["worst"][label]
    middles = [TILE * (i + 0.5) for i in range(len(worst))]
    trace: dict[str, Any] = {"type": "image", "source": _strip(tuple(worst)), "hoverinfo": "skip"}
    title = f"{target}, {label}: ERM's {len(worst)} most confident mistakes"
    if worst and not trace["source"]:
        names = [name.rpartition("/")[2].replace("_", "_<br>", 1) for name in worst]
        heights = [TILE * (i % 2 + 0.5) / 2 for i in range(len(worst))]  # so that they never touch
        trace = {"x": middles, "y": heights, "text": names, "mode": "text"}
        title += ", by file name"
    ticks = {"tickvals": middles, "ticktext": list(worst.values())}
    xaxis = {**ticks, "title": "ERM's answer", "range": [0, NAMED * TILE], "showgrid": False}
    return figure(title, [trace], xaxis, {"visible": False, "range": [TILE, 0]}, 250)


def map_figure(view: dict[str, Any], algorithm: str, title: str) -> go.Figure:
    points, y, domains = np.transpose(view["points"][algorithm]), np.array(view["y"]), {}
    for i, name in enumerate(view["domains"]):
        own = np.equal(view["domain"], i)
        domains[f"target ({name})" if name == view["target"] else name] = points[own], y[own]
    drawn = plots.plane(title, domains, labels=("t-SNE 1", "t-SNE 2"), size=5)
    bare = {"showticklabels": False}
    return drawn.update_layout(xaxis=bare, yaxis=bare | {"scaleanchor": False})
