"""Write docs/claims.md from results/, with plots for each complete plan that has a grid."""

import re
from pathlib import Path

import plotly.graph_objects as go

from dglib.reproduction import ledger, page
from dglib.reproduction.ledger import Answer
from dglib.viz import views

ROOT = Path(__file__).parents[1]
RESULTS, DOCS = ROOT / "results", ROOT / "docs"
FONT = {"family": "Arial, Helvetica, sans-serif"}
# A file for each panel, so that they stand side by side on a desk and stack on a phone.
PANEL = {"width": 340, "height": 340, "margin": {"l": 45, "r": 10, "t": 40}, "font": FONT}


def plotted() -> dict[str, Answer]:
    answers = (
        answer for finding in ledger.findings(RESULTS).values() for answer in finding.answers
    )
    return {
        answer.evidence.plan.name: answer
        for answer in answers
        if next(iter(answer.intervals)).quantity == "accuracy" and answer.evidence.plan.has_grid
    }


def panels(answer: Answer) -> dict[str, go.Figure]:
    """By the name of its file."""
    return {
        f"strengths-{answer.evidence.plan.name}-{quantity}.svg": panel.update_layout(PANEL)
        for quantity, panel in views.strength_panels(answer).items()
    }


def pictures() -> dict[str, go.Figure]:
    return {name: each for answer in plotted().values() for name, each in panels(answer).items()}


def shown(answer: Answer) -> str:
    images = (
        f"![Against each method's strength: {panel.layout.title.text}.]({name})"
        for name, panel in panels(answer).items()
    )
    return "\n".join([f"{views.strength_caption(answer)}:", "", *images])


def text() -> str:
    return page.page(RESULTS, "laptop", {plan: shown(answer) for plan, answer in plotted().items()})


def write_svg(figure: go.Figure, path: Path) -> None:
    """Plotly's random ids are replaced, so that the file changes only if the picture does."""
    for number, trace in enumerate(figure.data):
        trace.uid = str(number)
    svg = figure.to_image("svg").decode()
    (random_id,) = re.findall(r'id="defs-(\w+)"', svg)
    path.write_text(svg.replace(random_id, path.stem), encoding="utf-8")


if __name__ == "__main__":
    for name, picture in pictures().items():
        write_svg(picture, DOCS / name)
    (DOCS / "claims.md").write_text(text(), encoding="utf-8")
