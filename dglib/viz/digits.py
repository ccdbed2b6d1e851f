"""Figures and a widget for the rotated digits."""

from collections.abc import Mapping

import ipywidgets
import numpy as np
import plotly.graph_objects as go

from dglib.data.digits import deal, embedded_digits, rotate
from dglib.data.domains import Domains
from dglib.training.run import Run
from dglib.viz.style import TARGET, colour, styled, text

ANGLES = range(-30, 121, 5)


def _picture(pixels: np.ndarray) -> go.Heatmap:
    return go.Heatmap(z=pixels, colorscale="gray_r", showscale=False, hoverinfo="skip")


def _one_of_each(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return images[np.unique(labels, return_index=True)[1]]


def domains_figure(data: Domains, target: str) -> go.Figure:
    """A row of the ten digits for each domain."""
    assert isinstance(data.x, np.ndarray)
    rows = [_one_of_each(data.x[data.rows(d), 0], data.y[data.rows(d)]) for d in data.domains]
    figure = go.Figure(_picture(np.vstack([np.hstack(list(row)) for row in rows])))
    top = 28 * data.domains.index(target)
    figure.add_shape(type="rect", x0=0, x1=279, y0=top, y1=top + 28, fillcolor=TARGET, opacity=0.25)
    labels = [f"{d}° {'target' if d == target else 'source'}" for d in data.domains]
    ticks = {"tickvals": [28 * i + 14 for i in range(len(labels))], "ticktext": labels}
    figure.update_yaxes(autorange="reversed", scaleanchor="x", constrain="domain", **ticks)
    figure.update_xaxes(visible=False, constrain="domain")
    return styled(figure, "Each angle is a domain, with digits of its own", 420)


class UnseenDigits:
    """The target's digits of `rotated-mnist-5k`, which no run has trained on, at any angle."""

    def __init__(self, data: Domains, target: str) -> None:
        images, labels = embedded_digits()
        hand = deal(labels, len(data.domains))[data.domains.index(target)]
        self.images, self.labels, self.target = images[hand], labels[hand], float(target)
        self.sources = [float(name) for name in data.domains if name != target]

    def accuracy(self, run: Run, angle: float) -> float:
        guesses = run.predict(rotate(self.images, angle)[:, None])
        return round(100 * float((guesses == self.labels).mean()), 1)

    def figure(self, runs: Mapping[str, Run]) -> go.Figure:
        figure = go.Figure()
        for name, run in runs.items():
            accuracies = [self.accuracy(run, angle) for angle in ANGLES]
            figure.add_scatter(
                x=list(ANGLES), y=accuracies, name=text(name), mode="lines", line_color=colour(name)
            )
        marks = {"trained on": (self.sources, "black"), "target": ([self.target], TARGET)}
        for name, (angles, fill) in marks.items():
            marker = {"symbol": "triangle-up", "size": 13, "color": fill}
            figure.add_scatter(
                x=angles, y=[3] * len(angles), name=name, mode="markers", marker=marker
            )
        figure.update_xaxes(title="rotation (degrees)", dtick=15)
        figure.update_yaxes(title="accuracy (%)", range=[0, 100])
        return styled(figure, "Accuracy on unseen digits, at every angle (one seed)")


class AngleExplorer(ipywidgets.VBox):
    """A slider that turns the unseen digits, with each method's accuracy on them."""

    def __init__(self, digits: UnseenDigits, runs: Mapping[str, Run]) -> None:
        self.digits, self.runs = digits, runs
        self.slider = ipywidgets.IntSlider(
            round(digits.target), min=ANGLES[0], max=ANGLES[-1], step=5, description="angle"
        )
        bars = go.Bar(
            y=[text(name) for name in runs],
            orientation="h",
            marker_color=[colour(name) for name in runs],
            texttemplate="%{x:.1f}",
        )
        figure = go.Figure([_picture(np.zeros((28, 280))).update(xaxis="x2", yaxis="y2"), bars])
        figure.update_layout(
            xaxis={"title": "accuracy (%)", "range": [0, 100]},
            yaxis={"domain": [0, 0.62], "autorange": "reversed"},
            xaxis2={"visible": False, "anchor": "y2"},
            yaxis2={
                "visible": False,
                "domain": [0.7, 1],
                "autorange": "reversed",
                "scaleanchor": "x2",
            },
        )
        self.figure = go.FigureWidget(styled(figure, ""))
        super().__init__([self.slider, self.figure])
        self.show(self.slider.value)  # called plainly once, so that a fault is not swallowed
        self.slider.observe(lambda change: self.show(change["new"]), "value")

    def show(self, angle: float) -> None:
        shown = rotate(_one_of_each(self.digits.images, self.digits.labels), angle)
        with self.figure.batch_update():
            self.figure.data[0].z = np.hstack(list(shown)).tolist()
            self.figure.data[1].x = [self.digits.accuracy(run, angle) for run in self.runs.values()]
            self.figure.layout.title.text = f"The unseen digits at {angle}°"
