"""Tables as Markdown, CSV, LaTeX and HTML. Users' names stay text in each."""

import html
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from dglib.errors import unknown
from dglib.storage.text import (
    Bold,
    escaped,
    html_grid,
    markdown_grid,
    markdown_text,
    spreadsheet_text,
)
from dglib.tasks import ACCURACY, Scale

COLUMNS = [
    *("algorithm", "target", "mean", "se", "n", "missing_runs", "nan_runs", "failed_runs"),
    *("gain", "gain_low", "gain_high", "p_holm", "p_mann_whitney", "seconds", "passes"),
]
GAP = "–"
_USUAL_NAMES = {
    **{"pacs": "PACS", "vlcs": "VLCS", "domainnet": "DomainNet", "office-home": "Office-Home"},
    **{"rotated-mnist": "Rotated MNIST", "rotated-mnist-5k": "Rotated MNIST (5,000 digits)"},
    **{"colored-mnist": "Colored MNIST", "terra-incognita": "Terra Incognita"},
}


@dataclass(frozen=True, repr=False)
class TableContents:
    """`frame` has a row per algorithm and target. An average's target is missing."""

    frame: pd.DataFrame  # in percent, if the metric is printed so
    caption: str
    notes: list[str]
    scale: Scale = ACCURACY
    findings: Sequence[str] = ()  # the sentences that open it
    _gains: pd.DataFrame | None = None  # over ERM, if the table has no columns for them
    title: str = ""  # a short caption, for a paper
    data_sets: Sequence[str] = ()

    @property
    def gains(self) -> pd.DataFrame:
        """The rows that are compared with ERM."""
        return (self.frame if self._gains is None else self._gains).dropna(subset="gain")


def number(value: float, spec: str) -> str:
    return GAP if math.isnan(value) else format(value, spec)


def _cell(row: Any, digits: str) -> str:
    error = "" if math.isnan(row.se) else f" ± {row.se:{digits}}"
    counts = (row.missing_runs, "missing"), (row.nan_runs, "NaN"), (row.failed_runs, "failed")
    marks = "".join(f"; {count} {what}" for count, what in counts if count)
    text = f"{number(row.mean, digits)}{error} (n={row.n}{marks})"
    return Bold(text) if getattr(row, "best", False) else text


def _has_tests(table: TableContents) -> bool:
    return "gain" in table.frame and bool(table.frame["gain"].notna().any())


def _grid(table: TableContents) -> list[list[str]]:
    """The header and the rows, as plain text."""
    compared = _has_tests(table)
    cost = ["Cost"] if "seconds" in table.frame else []
    targets = list(table.frame["target"].dropna().unique())
    tests = ["Gain over ERM", "Holm p", "Mann-Whitney p"] if compared else []
    shown = [*targets, "Average"] if len(targets) > 1 else targets
    digits = f".{table.scale.decimals}f"
    grid = [["Algorithm", *shown, *tests, *cost]]
    for algorithm, frame in table.frame.groupby("algorithm", sort=False):
        rows: list[Any] = list(frame.itertuples())
        line = [str(algorithm), *(_cell(row, digits) for row in rows[: len(shown)])]
        last = rows[-1]
        if compared:
            span = f" [{last.gain_low:+z{digits}}, {last.gain_high:+z{digits}}]"
            gain = number(last.gain, f"+z{digits}")
            line.append(gain if math.isnan(last.gain_low) else gain + span)
            line += [number(last.p_holm, ".3f"), number(last.p_mann_whitney, ".3f")]
        if cost:
            passes = "" if math.isnan(last.passes) else f", {last.passes:.2g} M"
            line.append(f"{number(last.seconds, '.1f')} s{passes}")
        grid.append(line)
    return grid


def _markdown(tables: Sequence[TableContents]) -> str:
    parts = []
    for table in tables:
        plain = len(table.frame["target"].dropna().unique()) + 1  # later columns hold no names
        grid = _grid(table)
        names = escaped([row[:plain] for row in grid], markdown_text, "**%s**")
        figures = escaped([row[plain:] for row in grid], str, "**%s**")
        grid = [left + right for left, right in zip(names, figures, strict=True)]
        notes = "\n".join(f"- {markdown_text(note)}" for note in table.notes)
        findings = markdown_text(" ".join(table.findings))
        parts += [findings, markdown_text(table.caption), markdown_grid(grid), notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def _csv(tables: Sequence[TableContents]) -> str:
    frame = pd.concat([table.frame.assign(caption=table.caption) for table in tables])
    frame["target"] = frame["target"].fillna("Average")
    for column in ("algorithm", "target"):
        frame[column] = frame[column].map(spreadsheet_text)
    return frame.to_csv(index=False, float_format="%.6g", lineterminator="\n")


_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's \\ these two would be read as its options
    "*": "{*}",
    "±": r"$\pm$",
    GAP: "--",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "→": r"$\rightarrow$",
    "\n": " ",
}


def usual_name(name: str) -> str:
    """A data set's or a domain's name as a paper prints it."""
    parts = (part.replace("_", " ") for part in name.split(" → "))
    return _USUAL_NAMES.get(name) or " → ".join(
        part[:1].upper() + part[1:] if part.isascii() else part for part in parts
    )


def _method_name(label: str) -> str:
    """A row's name as a paper prints it: doml:outer=none becomes DOML (outer=none)."""
    from dglib import algorithms  # which loads torch, as no other format needs to

    row = label.removesuffix(" ensemble")
    name, _, settings = row.partition(":")
    if name in algorithms.names():
        name = algorithms.title_of(algorithms.find(name))
    return name + (f" ({settings.replace(':', ', ')})" if settings else "") + label[len(row) :]


def _paper_grid(table: TableContents, usual_count: int) -> list[list[str]]:
    """Without the cost and the second test. A cell gives its n only if that is not the usual."""
    header, *rows = _grid(table)
    kept = len(header) - ("seconds" in table.frame) - _has_tests(table)
    grid = [["Algorithm", *map(usual_name, header[1:kept])]]
    for label, *cells in rows:
        short = (type(cell)(cell.removesuffix(f" (n={usual_count})")) for cell in cells[: kept - 1])
        grid.append([_method_name(label), *short])
    return grid


def _latex(tables: Sequence[TableContents]) -> str:
    """The findings, the set-up and the notes come along as comments."""
    escapes = str.maketrans(_LATEX)
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for table in tables:
        count = int(table.frame["n"].max())
        grid = _paper_grid(table, count)
        cells = escaped(grid, lambda cell: cell.translate(escapes), r"\textbf{%s}")
        header, *rows = (" & ".join(row) + r" \\" for row in cells)
        spread = (
            f"Mean ± standard error of {count} repetitions." if count > 1 else "One repetition."
        )
        if "Gain over ERM" in grid[0]:
            spread += " Brackets are 95% intervals."
        caption = f"{table.title or table.caption} {spread}"
        label = "-".join(re.findall(r"[a-z0-9]+", " ".join(table.data_sets).lower()))
        comments = [*table.findings, table.caption, *table.notes]
        if any(ord(letter) > 0x17F for letter in "".join([header, *rows])):  # beyond Latin
            comments.append("Its names need xelatex or lualatex, and a font that has them.")
        lines += [
            *(f"% {' '.join(sentence.splitlines())}" for sentence in comments),
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption.translate(escapes)}}}",
            rf"\label{{tab:{label or 'results'}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{l{'c' * (len(grid[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def html_table(table: TableContents) -> str:
    notes = "".join(f"<li>{html.escape(note)}</li>" for note in table.notes)
    findings = html.escape(" ".join(table.findings))
    opening = f"<p><strong>{findings}</strong></p>" if findings else ""
    return (  # the classes keep MathJax away from a $ in a name
        f'<div class="tex2jax_ignore mathjax_ignore">{opening}<p>{html.escape(table.caption)}</p>\n'
        f"{html_grid(_grid(table))}\n<small><ul>{notes}</ul></small></div>"
    )


def _plain_html(tables: Sequence[TableContents]) -> str:
    return "\n".join(map(html_table, tables)) + "\n"


FORMATS: dict[str, Callable[[Sequence[TableContents]], str]] = {
    "md": _markdown,
    "csv": _csv,
    "latex": _latex,
    "html": _plain_html,
}


def render(tables: Sequence[TableContents], format: str) -> str:
    if format.lower() not in FORMATS:
        raise unknown("format", format, FORMATS)
    return FORMATS[format.lower()](tables)
