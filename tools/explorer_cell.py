"""A cell that ends in an explorer: move its controls in the browser, and check what is drawn."""

import json
import time
from collections.abc import Callable
from statistics import median
from typing import Any

from figure_comparison import READ, difference
from jupyter_lab import Notebook
from playwright.sync_api import Locator

PATIENCE = 60  # seconds
ROWS = ".widget-inline-hbox:has(select, [role=slider])"
CONTROL = "select, [role=slider]"
# Notes the time of the next input to an explorer, and of the drawing that follows it.
STOPWATCH = """box => {
    const laps = window.laps = {};
    for (const kind of ["keydown", "change", "click"])
        box.addEventListener(kind, () => laps.moved ??= performance.now(), {capture: true});
    box.querySelector(".js-plotly-plot").on("plotly_afterplot", () => {
        if (laps.moved) laps.drawn = performance.now();
    });
}"""


class Failure(Exception):
    """The notebook does not do what its reader expects."""


class ExplorerCell:
    def __init__(self, notebook: Notebook, index: int, execution_count: int) -> None:
        self.notebook, self.index = notebook, index
        self.explorer = f"Out[{execution_count}]"  # in the kernel
        self.figure = self._kernels_figure()

    def _kernels_figure(self) -> dict[str, Any]:
        return self.notebook.ask(f"print({self.explorer}.drawn.to_json())")

    def _wait_while(self, fault: Callable[[], str | None]) -> None:
        deadline = time.monotonic() + PATIENCE
        while found := fault():
            if time.monotonic() > deadline:
                raise Failure(f"in cell {self.index}, {found}")
            self.notebook.page.wait_for_timeout(200)

    def check(self, within: str = ".dglib-explorer") -> None:
        """The cell must come to show the kernel's figure, and no other."""

        def fault() -> str | None:
            cell = self.notebook.scroll_to(self.index)
            if not cell.locator(f"{within} .js-plotly-plot").count():
                return f"there is no figure in {within}: {cell.inner_text()[-60:]!r}"
            return difference(json.loads(cell.evaluate(READ)), self.figure)

        self._wait_while(fault)

    def check_without_kernel(self) -> None:
        def fault() -> str | None:
            cell = self.notebook.scroll_to(self.index)
            if cell.get_by_text("Loading widget").count():
                return "a widget is still loading"
            for picture in cell.locator(".plot-img[src]:visible").all():
                picture.hover()  # JupyterLab shows a saved figure as a picture until then
            return None

        self._wait_while(fault)
        self.check(within=".jp-OutputArea")

    def _step(self, control: Locator, train: Locator) -> None:
        """Move a control to its next value, or from its last to its first."""
        if control.get_attribute("role") == "slider":
            now, top = (control.get_attribute(f"aria-value{end}") for end in ("now", "max"))
            control.press("Home" if now == top else "ArrowRight")
        else:
            control.select_option(index=control.evaluate("s => (s.selectedIndex + 1) % s.length"))
        if train.count():
            train.click()

    def move(self, number: int) -> None:
        """Move a control until the kernel has another figure."""
        cell = self.notebook.scroll_to(self.index)
        control, train = cell.locator(CONTROL).nth(number), cell.get_by_role("button", name="Train")
        identity, old = f"print(id({self.explorer}.drawn))", self.figure
        for _ in range(5):
            before = self.notebook.ask(identity)
            self._step(control, train)
            self._wait_while(
                lambda before=before: (
                    "the kernel drew nothing" if self.notebook.ask(identity) == before else None
                )
            )
            self.figure = self._kernels_figure()
            if self.figure != old:
                return
        raise Failure(f"in cell {self.index}, a control changes nothing")

    def time_controls(self) -> list[str]:
        """A line for each control, with the time from a move until the new figure is drawn."""
        cell, page, lines = self.notebook.scroll_to(self.index), self.notebook.page, []
        box, train = cell.locator(".dglib-explorer"), cell.get_by_role("button", name="Train")
        plot = box.locator(".js-plotly-plot")
        for row in box.locator(ROWS).all():
            control, name, laps = row.locator(CONTROL), row.locator("label").inner_text(), []
            for _ in range(1 if train.count() else 3):
                before = plot.screenshot()
                box.evaluate(STOPWATCH)
                self._step(control, train)
                page.wait_for_function("laps.drawn && performance.now() - laps.drawn > 300")
                if plot.screenshot() == before:
                    raise Failure(f"in cell {self.index}, {name!r} left the figure as it was")
                laps.append(page.evaluate("laps.drawn - laps.moved"))
            kind = "trains" if train.count() else control.get_attribute("role") or "menu"
            lines.append(f"{name:<21} {kind:<7} {median(laps):6,.0f} ms")
        self.figure = self._kernels_figure()
        return lines
