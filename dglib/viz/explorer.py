"""Controls above a figure. The figure comes from a plain function of the controls' values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ipywidgets
import plotly.graph_objects as go

from dglib.viz.canvas import Canvas


def slider(values: Iterable[Any], start: Any) -> ipywidgets.Widget:
    return ipywidgets.SelectionSlider(options=list(values), value=start)


def menu(values: Iterable[Any], start: Any = None) -> ipywidgets.Widget:
    options = list(values)
    return ipywidgets.Dropdown(options=options, value=options[0] if start is None else start)


def several(values: Iterable[Any], start: Iterable[Any]) -> ipywidgets.Widget:
    options = list(values)
    return ipywidgets.SelectMultiple(options=options, value=tuple(start), rows=len(options))


class Explorer(ipywidgets.VBox):
    """Calls `draw` with each control's value, by name, whenever one of them moves."""

    def __init__(self, draw: Callable[..., go.Figure], **controls: ipywidgets.Widget) -> None:
        self.draw, self.controls = draw, controls
        for name, control in controls.items():
            control.description = name.replace("_", " ")
            control.style.description_width, control.layout.width = "initial", "340px"
        self.drawn = self._figure()  # called plainly once, so that a fault is not swallowed
        self.canvas = Canvas(self.drawn)
        row = ipywidgets.HBox([*controls.values(), *self._wire()])
        row.layout.flex_flow = "row wrap"
        super().__init__([row, self.canvas])
        self.add_class("dglib-explorer")

    def _wire(self) -> list[ipywidgets.Widget]:
        for control in self.controls.values():
            control.observe(lambda _: self.redraw(), "value")
        return []

    def _figure(self, *first: Any) -> go.Figure:
        return self.draw(*first, **{name: each.value for name, each in self.controls.items()})

    def redraw(self) -> None:
        self.drawn = self._figure()
        self.canvas.show(self.drawn)

    def _ipython_display_(self) -> None:
        self.canvas.display_within(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.controls)})"


class TrainingExplorer(Explorer):
    """Waits for its button. `draw` first gets `track`, which gives a loop a progress bar."""

    def __init__(self, draw: Callable[..., go.Figure], **controls: ipywidgets.Widget) -> None:
        self.button = ipywidgets.Button(description="Train", button_style="primary")
        self.bar = ipywidgets.IntProgress(min=0, max=100)
        super().__init__(draw, **controls)

    def _wire(self) -> list[ipywidgets.Widget]:
        self.button.on_click(lambda _: self.redraw())
        return [self.button, self.bar]

    def _figure(self, *first: Any) -> go.Figure:
        self.button.disabled = True
        try:
            return super()._figure(self._track)
        finally:
            self.button.disabled = False

    def _track(self, items: Sequence[Any]) -> Iterator[Any]:
        for done, item in enumerate(items):
            self.bar.value = 100 * done // len(items)
            yield item
        self.bar.value = 100
