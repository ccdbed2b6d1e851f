"""Standalone HTML pages. plotly.js is inside each, so that it opens offline."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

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


@dataclass
class Heading:
    text: str


@dataclass
class Bullets:
    items: Sequence[str]


@dataclass
class Grid:
    rows: Sequence[Sequence[str]]  # the first is the header


Part: TypeAlias = str | Heading | Bullets | Grid | Table | go.Figure


def _tagged(tag: str, texts: Sequence[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def page(title: str, parts: Sequence[Part]) -> str:
    """A string among the parts is a paragraph. All text is plain."""

    def show(part: Part) -> str:
        if isinstance(part, str):
            return _tagged("p", [part])
        if isinstance(part, Heading):
            return _tagged("h2", [part.text])
        if isinstance(part, Bullets):
            return f"<small><ul>{_tagged('li', part.items)}</ul></small>"
        if isinstance(part, Grid):
            rows = [_tagged("th", part.rows[0]), *(_tagged("td", row) for row in part.rows[1:])]
            return f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>"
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
        compared = "gain" in table.frame and table.frame["gain"].notna().any()
        parts += [gain_figure(table)] if compared else []
    return page("Domain generalization report", parts)
