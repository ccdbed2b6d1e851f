"""A widget that shows one plotly figure, and keeps it in the notebook when that is saved.

A notebook does not save its widgets, so the figure is also an ordinary output of the cell, called
its copy. `canvas.js` draws the widget and updates the copy, and `canvas.css` shows one of the two.
Other front ends than JupyterLab show only the copy, which the kernel then updates.
"""

import json
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import plotly.graph_objects as go
import traitlets
from IPython.display import publish_display_data

PLOTLY = "application/vnd.plotly.v1+json"
STYLE = (
    f'<style class="dglib-style">{Path(__file__).with_suffix(".css").read_text("utf-8")}</style>'
)


class Canvas(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js").read_text("utf-8")
    # The whole figure, as the JSON of a cell's output. It travels in a label that is never shown,
    # because anywidget drops every update to a widget that a busy browser took 2 s to start.
    carrier = traitlets.Instance(ipywidgets.Label).tag(sync=True, **ipywidgets.widget_serialization)

    def __init__(self, figure: go.Figure) -> None:
        super().__init__(carrier=ipywidgets.Label())
        self._revision = 0
        self._copy_text: str | None = None  # until there is a copy
        self._browser_updates_copy = False
        self.on_msg(self._leave_copy_to_browser)
        self.show(figure)

    def show(self, figure: go.Figure) -> None:
        self._revision += 1
        mark = {"canvas": self.model_id, "revision": self._revision}
        data = {PLOTLY: json.loads(figure.to_json())}
        self.carrier.value = json.dumps({"data": data, "metadata": {"dglib": mark}})
        if self._copy_text is not None and not self._browser_updates_copy:
            self._publish_copy(update=True)

    def display_within(self, box: ipywidgets.Widget) -> None:
        """Display a widget that holds this one, in the three outputs that `canvas.css` expects."""
        view = box._repr_mimebundle_()
        self._copy_text = view.pop("text/plain")
        publish_display_data({"text/html": STYLE})
        publish_display_data(view)
        self._publish_copy(update=False)

    def _publish_copy(self, update: bool) -> None:
        output = json.loads(self.carrier.value)
        output["data"]["text/plain"] = self._copy_text
        publish_display_data(**output, transient={"display_id": self.model_id}, update=update)

    def _leave_copy_to_browser(self, *message: Any) -> None:
        self._browser_updates_copy = True
