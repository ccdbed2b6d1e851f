"""Write docs/claims.md from results/, with a plot for each complete plan that has a grid."""

from pathlib import Path

from dglib.reproduction import ledger, page
from dglib.reproduction.ledger import Answer
from dglib.viz import views

ROOT = Path(__file__).parents[1]
RESULTS, DOCS = ROOT / "results", ROOT / "docs"


def plotted() -> dict[str, Answer]:
    answers = (
        answer for finding in ledger.findings(RESULTS).values() for answer in finding.answers
    )
    return {
        answer.evidence.plan.name: answer
        for answer in answers
        if next(iter(answer.intervals)).quantity == "accuracy"
        and any(row.grid for row in answer.evidence.plan.rows.values())
    }


def figure_name(plan: str) -> str:
    return f"strengths-{plan}.png"


def text() -> str:
    return page.page(RESULTS, "laptop", {plan: figure_name(plan) for plan in plotted()})


if __name__ == "__main__":
    for plan, answer in plotted().items():
        figure = views.strength_figure(answer).update_layout(paper_bgcolor="white")
        figure.write_image(DOCS / figure_name(plan), width=900)
    (DOCS / "claims.md").write_text(text(), encoding="utf-8")
