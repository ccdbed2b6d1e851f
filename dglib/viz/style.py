"""One look for every figure. Methods take Okabe and Ito's colours, and domains Paul Tol's.

Both palettes are safe for colour-blind readers.
"""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import plotly.graph_objects as go

from dglib.data.benchmarks import amazon, pacs
from dglib.data.benchmarks.digits import ANGLES

WIDTH = 820  # pixels, of a widget and of a stored picture
TARGET = "#7f7f7f"
OTHER = "#CC79A7"
METHODS = {"erm": "#0072B2", "mldg": "#009E73", "metareg": "#E69F00", "doml": "#D55E00"}
CYCLE = ["#332288", "#44AA99", "#CC6677", "#999933", "#88CCEE", "#882255"]
SYMBOLS = ["circle-open", "cross", "square", "diamond-open", "triangle-up", "x", "star"]
_ANGLES = [f"{angle}°" for angle in ANGLES]
_DOMAINS = _ANGLES, pacs.DOMAINS, amazon.DOMAINS, ["source 1", "source 2", "source 3"]
_COLOURS = METHODS | {"source": CYCLE[0]}
_COLOURS |= {name: CYCLE[i] for names in _DOMAINS for i, name in enumerate(names)}


def colour(name: str) -> str:
    """A method's or a domain's own colour. All other names share one."""
    if name.startswith("target"):
        return TARGET
    return _COLOURS.get(name) or _COLOURS.get(re.split("[:, ]", name.lower())[0], OTHER)


def legend(names: Iterable[str]) -> dict[str, str]:
    """A colour for each name: its own, or else one that is still free, while there are any."""
    shades: dict[str, str] = {}
    own = {name: colour(name) for name in names}
    spare = itertools.cycle([c for c in CYCLE[::-1] if c not in own.values()] or [OTHER])
    for name, shade in own.items():
        shades[name] = next(spare) if shade in (OTHER, *shades.values()) else shade
    return shades


def text(name: str) -> str:
    """plotly reads tags in labels, so a user's name is escaped."""
    return html.escape(name, quote=False)


def figure(
    title: str,
    traces: Sequence[dict[str, Any]],
    xaxis: dict[str, Any],
    yaxis: dict[str, Any],
    height: int = 380,
    **more: Any,
) -> go.Figure:
    """Made in one call, which is several times faster than plotly's updates."""
    axis = {"automargin": True, "zeroline": False, "ticklabelstandoff": 4}
    layout = {
        "template": "none",
        "title": {"text": title, "x": 0.01, "font": {"size": 15}},
        "height": height,
        "margin": {"l": 60, "r": 20, "t": 70, "b": 50},
        "xaxis": axis | xaxis,
        "yaxis": axis | yaxis,
    }
    return go.Figure(list(traces), layout | more)
