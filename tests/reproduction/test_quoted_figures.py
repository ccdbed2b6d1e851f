"""The figures that the README and results.md quote, from raw records and without the ledger."""

import json
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

ROOT = Path(__file__).parents[2]
DOML = [f"doml:beta={beta}" for beta in (1, 0.15, 0.02)]
METAREG = [f"metareg:inner_lr=0.0005:phi_lr={rate}" for rate in (0.0001, 0.001, 0.01)]
CLOSED_FORM, NO_OUTER_LOOP = "doml:estimator=closed-form", "doml:outer=none:beta=0.15"
CORAL = [f"coral:weight={weight}" for weight in (1, 0.2, 10)]
# Those of the finished plans. Later plans share their folder.
ROWS = ["erm", *DOML, *CORAL, *METAREG, CLOSED_FORM, NO_OUTER_LOOP]


def read_table(folder):
    lines = (ROOT / "results" / folder / "records.jsonl").read_text("utf-8").splitlines()
    runs = pd.DataFrame(map(json.loads, lines))
    runs["target"] = runs["held_out"].str[0]
    runs["validation"] = 100 * runs["val"].str[0]
    runs["accuracy"] = [100 * run.test[run.target][0] for run in runs.itertuples()]
    runs["apart"] = runs["discrepancy"].str["sources"]
    runs["to target"] = runs["discrepancy"].str["target"]
    values = ["validation", "accuracy", "apart", "to target", "passes"]
    return runs.pivot(index=["seed", "target"], columns="algorithm", values=values)


@pytest.fixture(scope="module")
def table():
    return read_table("desktop/pacs-resnet18")


@pytest.fixture(scope="module")
def resnet50():
    return read_table("desktop/pacs").rename(columns=lambda label: label.split(":")[0])


def prose(name):
    return " ".join((ROOT / name).read_text("utf-8").split())


def over_erm(table, grid, quantity="accuracy"):
    """For each seed and target, in the row that validates best. The earliest wins a tie."""
    chosen = table["validation"][grid].idxmax(axis=1)
    return table[quantity].apply(lambda row: row[chosen[row.name]] - row["erm"], axis=1)


def interval(differences, places):
    test = stats.ttest_1samp(differences.groupby("seed").mean(), 0)
    return " to ".join(f"{end:+.{places}f}" for end in test.confidence_interval())


def with_interval(differences, places=2):
    return f"{differences.mean():+.{places}f} ({interval(differences, places)})"


def test_the_readme(table):
    readme, doml, metareg = prose("README.md"), over_erm(table, DOML), over_erm(table, METAREG)
    assert f"{doml.mean():+.1f} points from ERM (95% interval {interval(doml, 1)})" in readme
    assert f"loses {-over_erm(table, DOML[:1]).mean():.1f} points" in readme
    assert f"{metareg.mean():z.1f} points from ERM (95% interval {interval(metareg, 1)})" in readme


def test_the_reading_of_domls_verdict(table):
    results, gain = prose("docs/results.md"), over_erm(table, DOML)
    moved = (over_erm(table, DOML[::-1]) - gain).mean()
    assert f"moves the gain by {abs(moved):.2f} points" in results
    assert f"Without that seed the gain is {with_interval(gain.loc[1:])}" in results


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("DOML, β as chosen", DOML),
        ("DOML, β = 1", DOML[:1]),
        ("no outer loop, β = 0.15", [NO_OUTER_LOOP]),
        ("closed form, β = 1", [CLOSED_FORM]),
        ("CORAL, weight 0.2", ["coral:weight=0.2"]),
    ],
)
def test_the_table_of_discrepancies(table, name, grid):
    places = {"apart": 3, "to target": 3, "accuracy": 1}
    cells = [with_interval(over_erm(table, grid, what), places[what]) for what in places]
    assert f"| {name} | {' | '.join(cells)} |" in prose("docs/results.md")


def test_the_reading_of_the_verdicts_on_the_discrepancy(table):
    results, closed_form = prose("docs/results.md"), over_erm(table, [CLOSED_FORM], "apart")
    assert f"in all {(closed_form < 0).sum()} pairs of runs" in results
    loop = table["to target"][DOML[1]] - table["to target"][NO_OUTER_LOOP]
    assert f"discrepancy to the target by {with_interval(loop, 3)}" in results
    for what, words in ("apart", "among the sources"), ("to target", "to the target"):
        grids = DOML, [NO_OUTER_LOOP], [CLOSED_FORM]
        in_fp32 = [-over_erm(table, grid, what).loc[1:2].mean() for grid in grids]
        assert "{:.3f}, {:.3f} and {:.3f} ".format(*in_fp32) + words in results


def test_the_link_between_discrepancy_and_accuracy(table):
    def correlation(rows, within=("target",)):
        runs = table.stack().loc[:, :, rows]
        ranks = runs.groupby(list(within)).rank()
        return f"{ranks['apart'].corr(ranks['accuracy']):+.2f}"

    mild = [row for row in ROWS if over_erm(table, [row], "validation").mean() > -1]
    results = prose("docs/results.md")
    assert f"among the sources is {correlation(ROWS)}, within targets" in results
    assert len(ROWS) - len(mild) == 3 and f"below ERM it is {correlation(mild)}" in results
    assert f"their seed too, it is {correlation(mild, ('target', 'seed'))}" in results


def test_the_reading_of_metaregs_verdict(table):
    results, gain = prose("docs/results.md"), over_erm(table, METAREG)
    slowest, _, fastest = METAREG
    best, rows = over_erm(table, [fastest]), table.swaplevel(axis="columns")
    ends = rows[fastest] - rows[slowest]
    assert f"{best.mean():+.2f} points from ERM ({interval(best, 2)})" in results
    on_target = ends["accuracy"]
    assert f"{on_target.mean():+.2f} from the slowest ({interval(on_target, 2)})" in results
    assert f"two rates differ by {with_interval(ends['validation'])}" in results
    assert f"validate {over_erm(table, METAREG, 'validation').mean():.1f} points above" in results
    moved = (over_erm(table, METAREG[::-1]) - gain).mean()
    assert f"moves the gain by {abs(moved):.2f} points" in results
    assert f"where both have bf16, the gain is {with_interval(gain.loc[4:])}" in results


def cells_by_target(accuracies):
    """Mean ± standard error over the seeds, for each target and then for their average."""
    by_seed = accuracies.unstack("target")
    by_seed["average"] = by_seed.mean(axis=1)
    return [f"{each.mean():.1f} ± {each.sem():.1f}" for _, each in by_seed.items()]


def test_the_resnet50s_table(resnet50):
    columns = [cells_by_target(resnet50["accuracy"][row]) for row in ("erm", "doml", "metareg")]
    for name, *cells in zip(
        ["Art", "Cartoon", "Photo", "Sketch", "Average"], *columns, strict=True
    ):
        assert f"| {name} | {' | '.join(cells)} |" in prose("docs/results.md")


def test_the_reading_of_the_resnet50s_runs(resnet50):
    results, means = prose("docs/results.md"), resnet50.mean()
    doml, metareg = over_erm(resnet50, ["doml"]), over_erm(resnet50, ["metareg"])
    gains = "DOML is {} from ERM, and MetaReg {}."
    assert gains.format(with_interval(doml), with_interval(metareg)) in results
    in_brief = f"DOML is {doml.mean():+.1f} points from ERM and MetaReg {metareg.mean():+.1f},"
    assert in_brief in prose("README.md")
    assert f"{means['passes', 'doml'] / means['passes', 'erm']:.1f} times ERM's passes" in results
    assert f"{means['apart', 'doml']:.3f} against {means['apart', 'erm']:.3f}" in results
    assert f"leads ERM in {(metareg > 0).sum()} of the {len(metareg)} pairs" in results
    for row in "erm", "metareg":
        assert f"({means['validation', row]:.1f}% for both)" in results
