"""Figures of a sweep's results."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from dglib.study.study import Study
from dglib.study.tables import Table
from dglib.viz.style import TARGET, colour, styled, text


def accuracy_figure(table: Table) -> go.Figure:
    """A panel per target, with each algorithm's mean and standard error."""
    frame = table.frame.copy()
    frame["title"] = table.frame["target"].map("target {}".format, "ignore").fillna("average")
    panels = list(frame.groupby(frame.groupby("algorithm").cumcount()))
    panels = panels[:1] if len(panels) == 2 else panels  # one target is its own average
    titles = [text(rows["title"].iloc[0]) for _, rows in panels]
    figure = make_subplots(1, len(panels), shared_yaxes=True, subplot_titles=titles)
    for column, (_, rows) in enumerate(panels, 1):
        points = go.Scatter(
            x=rows["mean"].round(2).tolist(),
            y=[text(name) for name in rows["algorithm"]],
            error_x={"array": rows["se"].round(2).tolist(), "color": TARGET},
            mode="markers",
            marker={"size": 10, "color": [colour(name) for name in rows["algorithm"]]},
            showlegend=False,
            name="",
        )
        figure.add_trace(points, 1, column)
    names = [text(name) for name in frame["algorithm"].unique()]
    figure.update_xaxes(title="accuracy (%)", nticks=5)
    figure.update_yaxes(type="category", categoryarray=names, range=[len(names) - 0.5, -0.5])
    figure.update_annotations(font_size=13)
    title = "Accuracy on the unseen domain: mean ± standard error over seeds"
    return styled(figure, title, 170 + 30 * len(names))


def gain_figure(table: Table) -> go.Figure:
    rows = table.frame.dropna(subset="gain")
    points = go.Scatter(
        x=rows["gain"].round(2).tolist(),
        y=[text(name) for name in rows["algorithm"]],
        error_x={"array": (rows["gain_high"] - rows["gain"]).round(2).tolist(), "color": TARGET},
        mode="markers",
        marker={"size": 10, "color": [colour(name) for name in rows["algorithm"]]},
    )
    figure = go.Figure(points).add_vline(0, line_color=colour("erm"), line_width=2, opacity=1)
    figure.update_xaxes(title="points of average accuracy above ERM")
    figure.update_yaxes(type="category", autorange="reversed")
    return styled(figure, "Gain over ERM, with its 95% interval", 170 + 30 * len(rows))


def discrepancy_figure(study: Study) -> go.Figure:
    """A dot per run, for a sweep made with `measure_discrepancy=True`."""
    kinds = {"sources": "among the sources", "target": "target to sources", "floor": "floor"}
    figure = make_subplots(1, 3, shared_yaxes=True, subplot_titles=list(kinds.values()))
    for algorithm in study.about["algorithms"]:
        runs = study.runs.query("algorithm == @algorithm")["discrepancy"]
        for column, kind in enumerate(kinds, 1):
            points = go.Scatter(
                x=[text(algorithm)] * len(runs),
                y=[run.get(kind) for run in runs],
                mode="markers",
                marker={"size": 10, "color": colour(algorithm), "opacity": 0.75},
                name=text(algorithm),
                showlegend=False,
            )
            figure.add_trace(points, 1, column)
    figure.update_xaxes(type="category").update_yaxes(rangemode="tozero")
    figure.update_yaxes(title="worst-case gap in error rate", col=1)
    figure.update_annotations(font_size=13)
    return styled(figure, "Held-out Y-discrepancy: one dot per seed")
