"""Standalone HTML pages. plotly.js is inside each, so that it opens offline."""

import html
from collections.abc import Sequence

import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from dglib.reports.formats import html_table
from dglib.reports.tables import Table
from dglib.viz.results import accuracy_figure, gain_figure

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto; font-size: 13px }
th, td { padding: .3em .6em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
"""


def page(title: str, parts: Sequence[str | Table | go.Figure]) -> str:
    """A string among the parts is a paragraph of plain text."""

    def show(part: str | Table | go.Figure) -> str:
        if isinstance(part, str):
            return f"<p>{html.escape(part)}</p>"
        if isinstance(part, Table):
            return html_table(part)
        figure = part.to_html(full_html=False, include_plotlyjs=False)
        return f'<div style="height: {part.layout.height}px">{figure}</div>'

    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f"<title>{html.escape(title)}</title>"
        f"<style>{STYLE}</style><script>{get_plotlyjs()}</script>\n"
        f"<h1>{html.escape(title)}</h1>\n" + "\n".join(map(show, parts)) + "\n</html>"
    )


def report_page(tables: Sequence[Table]) -> str:
    parts: list[Table | go.Figure] = []
    for table in tables:
        parts += [table, accuracy_figure(table)]
        parts += [gain_figure(table)] if table.frame["gain"].notna().any() else []
    return page("Domain generalization report", parts)
