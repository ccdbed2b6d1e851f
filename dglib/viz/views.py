"""Figures that look inside training: its episodes, its mistakes, and maps of its features."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import plotly.graph_objects as go
from PIL import Image

from dglib.data.benchmarks import pacs
from dglib.data.benchmarks.layouts import image_root
from dglib.data.images.decoding import decode
from dglib.errors import DglibError
from dglib.reproduction.claims import CLAIMS, Comparison
from dglib.reproduction.ledger import Finding
from dglib.reproduction.views import NAMED
from dglib.viz import plots
from dglib.viz.style import CYCLE, INK, TARGET, figure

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
    if comparison.experiment.endswith("amazon"):
        where += " on Amazon"
    needs = "" if under is None else f" (needs under {under})"
    between = "\n" if len(a + b + where + needs) > 30 else " "
    return f"{a}{between}− {b}{where}{needs}"


def claim_figure(number: int, finding: Finding) -> go.Figure:
    """A row for each of the claim's comparisons."""
    claim = CLAIMS[number]
    names = [*map(_comparison_name, claim.comparisons)] or ["bound − distance (needs 0 or more)"]
    rows = {n: (i.mean, i.high - i.mean) for n, i in zip(names, finding.intervals, strict=False)}
    in_points = claim.comparisons and claim.comparisons[0].quantity == "accuracy"
    label = f"difference in {'accuracy (points)' if in_points else 'discrepancy'}, 95% interval"
    title = f'Claim {number} is {finding.verdict}: "{claim.statement}"'
    drawn = plots.intervals(title, rows or {"no runs": (np.nan, np.nan)}, label, zero=True)
    if finding.confirmed:
        pairs = zip(claim.comparisons, drawn.data[0].y, strict=True)
        gains = {name: c.matters for c, name in pairs if c.under is None}
        marker = {"symbol": "diamond-open", "size": 10, "color": INK}
        spots = {"x": [*gains.values()], "y": [*gains], "mode": "markers", "marker": marker}
        drawn.add_trace(spots | {"name": "the gain that the claim asks for", "showlegend": True})
    return drawn.update_layout(height=drawn.layout.height + 30 + 8 * len(rows))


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
        trace = {"x": middles, "y": [TILE / 2] * len(worst), "text": names, "mode": "text"}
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
