"""The records that come with the course, marked as such wherever a notebook shows them."""

from dataclasses import replace

import plotly.graph_objects as go

from dglib.course.files import RESULTS
from dglib.reports.findings import without_instructions
from dglib.reports.tables import Table
from dglib.reproduction import ledger
from dglib.reproduction.claims import CLAIMS
from dglib.storage.text import markdown_grid
from dglib.study import records
from dglib.study.sweep import Study
from dglib.viz import views

RECORDED = "Recorded, not run now"


class RecordedStudy(Study):
    def table(self, selection: str = "training-domain") -> Table:
        table = super().table(selection)
        findings = without_instructions(table.findings, table.frame)
        return replace(table, caption=f"{RECORDED}. {table.caption}", findings=findings)


def mark(figure: go.Figure) -> go.Figure:
    corner = {"x": 1, "y": 1, "xref": "paper", "yref": "paper", "xanchor": "right"}
    style = {"yanchor": "bottom", "yshift": 18, "showarrow": False, "font": {"size": 11}}
    figure.layout.annotations += ({"text": f"<i>{RECORDED}</i>"} | corner | style,)
    return figure


def claim_figure(number: int) -> go.Figure:
    """A claim's verdict, with each of its comparisons."""
    return mark(views.claim_figure(number, ledger.findings(RESULTS, [number])[number]))


def strength_figure(number: int, quantity: str | None = None) -> go.Figure:
    """Each method's curve over its grid, in a claim's first complete plan that has a grid.

    `quantity` keeps one panel: "validation", "accuracy", or "sources" for their discrepancy.
    """
    answers = ledger.findings(RESULTS, [number])[number].answers
    answer = next(each for each in answers if each.evidence.plan.has_grid)
    return mark(views.strength_figure(answer, quantity))


def verdicts() -> str:
    """Each claim with its verdict, as Markdown."""
    found = ledger.findings(RESULTS)
    rows = [[str(n), CLAIMS[n].statement, each.sentence] for n, each in found.items()]
    main = f'The main claim, "{CLAIMS[1].statement}", is **{found[1].sentence}**.'
    return f"{RECORDED}. {main}\n\n{markdown_grid([['#', 'Claim', 'Verdict'], *rows])}"


def desktop_table(name: str) -> Table | None:
    """An experiment's table at the `desktop` preset, as far as it has been run.

    A plan is read only once it is complete, so until then its methods are left out.
    """
    folder = RESULTS / "desktop" / name
    if not (folder / records.SWEEP).exists():
        print(f"NOT RUN: there are no records of {name} at the desktop preset.")
        return None
    study = RecordedStudy.open(folder)
    return study.with_rows(ledger.readable_rows(study, RESULTS)).table()
