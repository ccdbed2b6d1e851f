"""The few kinds of figure that the notebooks draw. Each is a plotly figure, free to change."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from dglib.viz.style import INK, SYMBOLS, TARGET, colour, figure, legend, text

Trace = dict[str, Any]
FAINT, BLUE = "rgba(128, 128, 128, 0.08)", "#2B7BD6"
FAINT_TO_BLUE = [[0, FAINT], [1, BLUE]]
GREY_TO_BLUE = [[0, "#C4C9CF"], [1, "#0B559F"]]
RED_TO_BLUE = [[0, "#B2381B"], [0.5, "#C4C9CF"], [1, "#0B559F"]]


def listed(values: ArrayLike) -> list[Any]:
    """Plain, short numbers, which keep a stored figure small. JSON has no NaN, so it is None."""
    rounded = np.round(np.asarray(values, float), 5)
    return np.where(np.isfinite(rounded), rounded, np.array(None)).tolist()


def lines(
    title: str,
    x: ArrayLike,
    series: Mapping[str, ArrayLike],
    xlabel: str,
    ylabel: str,
    marks: Mapping[str, ArrayLike] | None = None,
    log: str = "",
    yrange: tuple[float, float] | None = None,
) -> go.Figure:
    """A series with a row per seed is drawn as its mean, in a band from its least to its most.

    `marks` are places on the x axis, and `log` names the logarithmic axes, as "x" or "xy".
    """
    traces: list[Trace] = []
    xs = listed(x)
    for name, shade in legend(series).items():
        rows = np.atleast_2d(np.asarray(series[name], float))
        if len(rows) > 1:
            band = {"x": xs + xs[::-1], "y": listed(np.r_[rows.min(0), rows.max(0)[::-1]])}
            style = {"fill": "toself", "fillcolor": shade, "opacity": 0.2, "mode": "none"}
            traces.append(band | style | {"showlegend": False, "hoverinfo": "skip"})
        mode = "lines+markers" if len(xs) < 13 else "lines"
        curve = {"x": xs, "y": listed(rows.mean(0)), "name": text(name), "mode": mode}
        traces.append(curve | {"line": {"color": shade}, "showlegend": True})
    for place, (name, at) in enumerate((marks or {}).items()):
        shade = TARGET if name == "target" else INK
        marker = {"symbol": ["triangle-up", "square"][place % 2], "size": 12, "color": shade}
        spots = {"x": listed(at), "y": [0.03] * np.size(at), "yaxis": "y2", "mode": "markers"}
        traces.append(spots | {"name": text(name), "marker": marker, "showlegend": True})
    scale: dict[str, Trace] = {
        axis: {"type": "log", "dtick": "D2", "tickformat": "~g"} if axis in log else {}
        for axis in "xy"
    }
    if "x" in log and max(xs) > 1000 * min(xs):  # only the powers of ten have room
        scale["x"] |= {"dtick": 1, "tickformat": ",~f"}
    axes = {"title": xlabel} | scale["x"], {"title": ylabel, "range": yrange} | scale["y"]
    strip: Trace = (
        {"yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False}} if marks else {}
    )
    return figure(title, traces, *axes, **strip)


def _rows(title: str, trace: Trace, names: Sequence[str], xaxis: Trace) -> go.Figure:
    yaxis: Trace = {"type": "category", "categoryarray": list(map(text, names))}
    yaxis |= {"range": [len(names) - 0.5, -0.5], "dtick": 1}
    return figure(title, [trace | {"showlegend": False}], xaxis, yaxis, 150 + 28 * len(names))


def dots(title: str, rows: Mapping[str, ArrayLike], xlabel: str) -> go.Figure:
    """A row for each name, with a dot for each of its values."""
    names = [name for name, values in rows.items() for _ in range(np.size(values))]
    marker = {"size": 10, "opacity": 0.75, "color": [colour(name) for name in names]}
    x = listed(np.hstack(list(rows.values())))
    trace = {"x": x, "y": list(map(text, names)), "mode": "markers", "marker": marker}
    return _rows(title, trace, list(rows), {"title": xlabel})


def intervals(
    title: str, rows: Mapping[str, tuple[float, float]], xlabel: str, zero: bool = False
) -> go.Figure:
    """A row for each name: a mean, and how far its bar reaches to each side."""
    means, reach = np.reshape(list(rows.values()), (-1, 2)).T
    marker = {"size": 10, "color": [colour(name) for name in rows]}
    trace = {"x": listed(means), "y": list(map(text, rows)), "mode": "markers", "marker": marker}
    trace["error_x"] = {"array": listed(reach), "color": TARGET}
    xaxis = {"title": xlabel, "zeroline": zero, "rangemode": "tozero" if zero else "normal"}
    return _rows(title, trace, list(rows), xaxis)


def bars(
    title: str, values: Mapping[str, float], xlabel: str, most: float | None = None, digits: int = 2
) -> go.Figure:
    trace: Trace = {"type": "bar", "orientation": "h", "texttemplate": f"%{{x:,.{digits}f}}"}
    trace |= {"x": listed(list(values.values())), "y": list(map(text, values))}
    trace |= {"marker": {"color": [colour(name) for name in values]}, "textposition": "outside"}
    reach = [0, 1.2 * (most or max(values.values()))]
    return _rows(title, trace, list(values), {"title": xlabel, "range": reach})


def plane(
    title: str,
    domains: Mapping[str, tuple[ArrayLike, ArrayLike]],
    reach: float | None = None,
    labels: tuple[str, str] = ("x₁", "x₂"),
    extra: Sequence[Trace] = (),
    size: int = 6,
) -> go.Figure:
    """Each domain's points (n, 2) in its colour, with a symbol for each class."""
    traces = []
    for name, shade in legend(domains).items():
        points, classes = domains[name]
        x, y = listed(np.asarray(points).T)
        symbols = [SYMBOLS[c] for c in np.asarray(classes, int)]
        marker = {"color": shade, "symbol": symbols, "size": size, "opacity": 0.85}
        trace = {"x": x, "y": y, "name": text(name), "mode": "markers", "showlegend": True}
        traces.append(trace | {"marker": marker})
    span = {"range": [-reach, reach] if reach else None, "showgrid": False, "constrain": "domain"}
    axes = span | {"title": labels[0]}, span | {"title": labels[1], "scaleanchor": "x"}
    return figure(title, [*traces, *extra], *axes, height=440)


def path(name: str, points: ArrayLike, shade: str = INK, dash: str = "solid") -> Trace:
    """A line through points (n, 2), for the `extra` of `plane`."""
    x, y = listed(np.asarray(points).T)
    line = {"color": shade, "dash": dash, "width": 2}
    return {"x": x, "y": y, "name": text(name), "mode": "lines", "line": line}


def arrow(name: str, start: ArrayLike, end: ArrayLike, shade: str) -> Trace:
    head = {"symbol": "arrow", "angleref": "previous", "size": [0, 14], "color": shade}
    return path(name, np.array([start, end]), shade) | {"mode": "lines+markers", "marker": head}


def picture(title: str, pixels: ArrayLike, scale: str = "") -> go.Figure:
    """Larger values are bluer. `scale` is the title of a colour bar."""
    trace: Trace = {"type": "heatmap", "z": listed(pixels), "colorscale": FAINT_TO_BLUE}
    trace |= {"showscale": bool(scale), "colorbar": {"title": scale, "thickness": 12}}
    xaxis = {"visible": False, "constrain": "domain"}
    yaxis = xaxis | {"autorange": "reversed", "scaleanchor": "x"}
    height, width = np.shape(pixels)
    return figure(title, [trace], xaxis, yaxis, min(420, 130 + 700 * height // width))


def grid(
    title: str, cells: ArrayLike, rows: Sequence[str], columns: Sequence[str], *labels: str
) -> go.Figure:
    """A table of whole numbers, shaded by size. `labels` name the columns and the rows."""
    trace = {"type": "heatmap", "z": listed(cells), "texttemplate": "%{z:.0f}", "showscale": False}
    trace |= {"x": list(map(text, columns)), "y": list(map(text, rows))}
    is_signed = np.asarray(cells).min() < 0
    trace |= {"colorscale": RED_TO_BLUE, "zmid": 0} if is_signed else {"colorscale": GREY_TO_BLUE}
    xaxis, yaxis = (
        {"title": {"text": name, "standoff": 12}, "type": "category"} for name in labels
    )
    return figure(title, [trace], xaxis, yaxis | {"autorange": "reversed"}, 170 + 28 * len(rows))


def beside(
    title: str, *panels: go.Figure, gap: float = 0.1, same_rows: bool = False, height: int = 0
) -> go.Figure:
    """Figures in one row, with one legend. With `same_rows` only the first has y labels."""
    traces, named, headings, axes = [], set(), [], {}
    width = (1 - gap * (len(panels) - 1)) / len(panels)
    for place, panel in enumerate(panels):
        n, left = str(place + 1) if place else "", place * (width + gap)
        layout = panel.layout.to_plotly_json()
        span = [left, min(1, left + width)]
        axes[f"xaxis{n}"] = layout["xaxis"] | {"domain": span, "anchor": f"y{n}"}
        yaxis = axes[f"yaxis{n}"] = layout["yaxis"] | {"anchor": f"x{n}"}
        if "scaleanchor" in yaxis:
            yaxis["scaleanchor"] = f"x{n}"
        if place and same_rows:
            yaxis |= {"showticklabels": False, "title": ""}
        for trace in (trace.to_plotly_json() for trace in panel.data):
            trace |= {"showlegend": False} if trace.get("name") in named else {}
            traces.append(trace | {"xaxis": f"x{n}", "yaxis": f"y{n}"})
            named.add(trace.get("name"))
        heading = {"text": layout["title"]["text"], "showarrow": False, "yanchor": "bottom"}
        where = {"x": left + width / 2, "y": 1, "xref": "paper", "yref": "paper"}
        headings.append(heading | where | {"xanchor": "center", "font": {"size": 13}})
    tallest = height or max(panel.layout.height for panel in panels)
    first = axes.pop("xaxis"), axes.pop("yaxis")
    return figure(title, traces, *first, tallest, annotations=headings, **axes)


def animation(frames: Mapping[str, go.Figure]) -> go.Figure:
    """Figures of one shape, by label, with a play button. It rests on the last."""
    labels, still = list(frames), go.Figure(list(frames.values())[-1])
    still.frames = [{"name": label, "data": each.data} for label, each in frames.items()]
    pace = {"frame": {"duration": 150}, "transition": {"duration": 0}, "mode": "immediate"}
    steps = [{"label": name, "method": "animate", "args": [[name], pace]} for name in labels]
    play = {"label": "Play", "method": "animate", "args": [None, pace]}
    return still.update_layout(
        height=still.layout.height + 80,
        legend={"orientation": "v", "yref": "paper", "x": 1.02, "y": 1, "yanchor": "top"},
        updatemenus=[{"type": "buttons", "buttons": [play], "x": 0.06, "y": -0.25}],
        sliders=[{"steps": steps, "active": len(steps) - 1, "x": 0.1, "len": 0.9, "y": -0.12}],
    )
