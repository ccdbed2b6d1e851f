"""Draw the README's picture of what was found on PACS, from results/."""

from pathlib import Path

import plotly.graph_objects as go

from dglib.reports import tables
from dglib.reproduction.claims import Comparison
from dglib.reproduction.ledger import Evidence
from dglib.reproduction.plans import plans
from dglib.study import statistics
from dglib.study.statistics import Interval
from dglib.study.sweep import Study
from dglib.viz import plots
from tools.write_claims import FONT, write_svg

ROOT = Path(__file__).parents[1]
# A method's plan, and the name of its row on frozen features, which stands in until that is run.
METHODS = {
    "DOML": ("doml-resnet18", "DOML's closed form"),
    "MetaReg": ("metareg-resnet18", "MetaReg"),
    "CORAL": ("doml-resnet18", "CORAL"),
}


def gains(results: Path) -> dict[str, Interval]:
    """Each change's gain over ERM without it, in points, paired by seed."""

    def accuracies(folder: str) -> tables.Column:
        study = Study.open(results / folder)
        rows = tables.cells(study, "training-domain", tables.metric(study))
        return {name: tables.averages(row) for name, row in rows.items()}

    recipes, frozen = accuracies("laptop/recipes-pacs"), accuracies("laptop/pacs")
    changed = {
        "DINOv2 in place of\na frozen ResNet-50": accuracies("laptop/recipes-dinov2")["erm"],
        "Fine-tuning in place of\na frozen ResNet-50": accuracies("desktop/pacs")["erm"],
        "Weight averaging\non frozen features": recipes["erm:average=ema"],
    }
    differences = {name: statistics.paired(each, recipes["erm"]) for name, each in changed.items()}
    for method, (plan, frozen_name) in METHODS.items():
        evidence, row = Evidence(plans()[plan], results), method.lower()
        if evidence.complete:
            name = f"{method}\nfine-tuning a ResNet-18"
            differences[name] = evidence.differences(Comparison(row, "erm"))
        else:
            name = f"{frozen_name}\non frozen features"
            differences[name] = statistics.paired(frozen[row], frozen["erm"])
    return {name: statistics.interval(values) for name, values in differences.items()}


def figure(results: Path) -> go.Figure:
    """It is narrow, so that its text can be read on a phone."""
    found = gains(results)
    rows = {name: (gain.mean, gain.high - gain.mean) for name, gain in found.items()}
    label = "points over ERM, with 95% interval"
    drawn = plots.intervals("Measured: what helps on an unseen style of PACS", rows, label, True)
    for place, gain in enumerate(found.values()):
        where = {"x": gain.high, "y": place, "xanchor": "left", "xshift": 4}
        drawn.add_annotation(where, text=f"{gain.mean:+z.1f}", showarrow=False)
    drawn.update_traces(marker_color=plots.BLUE).update_yaxes(showgrid=False)
    size = {"width": 440, "height": 100 + 42 * len(rows), "margin": {"t": 40, "r": 15}}
    return drawn.update_layout(size, font=FONT | {"size": 14}, title_font_size=16)


if __name__ == "__main__":
    write_svg(figure(ROOT / "results"), ROOT / "docs/found.svg")
