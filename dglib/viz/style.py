"""One look for every figure, in Okabe and Ito's colour-blind-safe palette."""

import html

import plotly.graph_objects as go

TARGET = "#7f7f7f"
OTHER_METHOD = "#CC79A7"
METHODS = {"erm": "#0072B2", "mldg": "#009E73", "metareg": "#E69F00", "doml": "#D55E00"}


def colour(algorithm: str) -> str:
    return METHODS.get(algorithm.partition(":")[0].lower(), OTHER_METHOD)


def text(name: str) -> str:
    """plotly reads tags in labels, so a user's name is escaped."""
    return html.escape(name, quote=False)


def styled(figure: go.Figure, title: str, height: int = 380) -> go.Figure:
    """Written out rather than taken from a template, which would be stored with each figure."""
    figure.update_layout(
        template="none",
        title={"text": title, "x": 0.01, "font": {"size": 15}},
        height=height,
        margin={"l": 60, "r": 20, "t": 70, "b": 50},
    )
    figure.update_xaxes(automargin=True, zeroline=False)
    return figure.update_yaxes(automargin=True, zeroline=False)
