"""Compare the figure that a browser has drawn with the one that the kernel has."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

# The figures that can be seen in a cell, as JSON, each with the height at which it is drawn.
READ = """cell => JSON.stringify(
    [...cell.querySelectorAll(".js-plotly-plot")]
        .filter(plot => plot.querySelector(".main-svg")?.checkVisibility())
        .filter(plot => plot.calcdata?.length === plot.data.length)
        .map(({data, layout, _fullLayout: {height}}) => ({data, layout: {...layout, height}})),
    (key, value) => {
        if (!key.startsWith("_")) return ArrayBuffer.isView(value) ? [...value] : value;
    })"""
# plotly.js writes what it works out for the axes into the layout that it was given.
WORKED_OUT = {"range", "autorange", "domain", "type"}
NOT_COMPARED = {"template", "width", "autosize"}  # a figure takes the width of its cell


def _leaves(tree: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(tree, dict) and "bdata" in tree:
        numbers = np.frombuffer(base64.b64decode(tree["bdata"]), tree["dtype"])
        shape = [int(size) for size in str(tree.get("shape", -1)).split(",")]
        tree = numbers.reshape(shape).tolist()
    if isinstance(tree, dict | list):
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _leaves(branch, (*path, key))
    elif tree is not None and not (isinstance(tree, float) and not np.isfinite(tree)):
        yield path, tree


def _compared(figure: dict[str, Any]) -> dict[tuple, Any]:
    def counts(path: tuple) -> bool:
        if path[0] == "data":
            return path[2] != "uid"
        return path[1] not in NOT_COMPARED and not ("axis" in path[1] and path[2] in WORKED_OUT)

    parts = {key: figure[key] for key in ("data", "layout")}
    return {path: value for path, value in _leaves(parts) if counts(path)}


def difference(drawn: list[dict[str, Any]], wanted: dict[str, Any]) -> str | None:
    """The first way in which the figures seen in a cell are not just the wanted one."""
    if len(drawn) != 1:
        return f"{len(drawn)} figures are drawn"
    browser, kernel = _compared(drawn[0]), _compared(wanted)
    for path in kernel | browser:
        if browser.get(path) != kernel.get(path):
            found = f"{browser.get(path)!r:.60} in the browser, and {kernel.get(path)!r:.60}"
            return f"{'.'.join(map(str, path))} is {found} in the kernel"
    return None
