import csv
import html
import io
import json
import math
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

import dglib
from dglib.study import records, statistics
from dglib.study.records import Record
from dglib.viz.pages import report_page
from dglib.viz.results import accuracy_figure


def write_study(folder, runs, algorithms, targets, trials=1, seeds=1, leave_one_out=False):
    grid = {"algorithms": algorithms, "targets": [[t] for t in targets], "trials": trials}
    grid |= {"seeds": seeds, "leave_one_out": leave_one_out}
    settings = {"backbone": "mlp", "freeze": False, "pretrained": False, "estimator": "ce-gap"}
    about = {
        "format": 1,
        "fingerprint": "",
        "dataset": "made up",
        "preset": "laptop",
        "split": "seeded",
    }
    about |= {"domains": [*targets, "x", "y"], "grids": [grid]}
    about["algorithms"] = dict.fromkeys(algorithms, settings)
    (folder / "sweep.json").write_text(json.dumps(about))
    records.rewrite(folder, runs)
    return dglib.Study.open(folder)


def flat(algorithm, target, seed, accuracy):
    return Record(algorithm, [target], seed, 0, steps=[1], val=[0.5], test={target: [accuracy]})


def test_each_rule_picks_what_a_hand_calculation_picks(tmp_path):
    def run(trial, held_out, val, oracle=None, **test):
        oracle = {"t": oracle} if oracle else {}
        return Record("erm", held_out, 0, trial, steps=[1, 2], val=val, test=test, oracle=oracle)

    runs = [
        run(0, ["t"], [0.9, 0.9], [0.2, 0.21], t=[0.11, 0.12]),
        run(1, ["t"], [0.5, 0.8], [0.3, 0.23], t=[0.13, 0.14]),
        run(0, ["t", "x"], [1, 1], t=[1, 1], x=[0.9, 0.1]),
        run(0, ["t", "y"], [1, 1], t=[1, 1], y=[0.1, 0.2]),
        run(1, ["t", "x"], [0, 0], t=[0, 0], x=[0.6, 0.7]),
        run(1, ["t", "y"], [0, 0], t=[0, 0], y=[0.6, 0.4]),
    ]
    study = write_study(tmp_path, runs, ["erm"], ["t"], trials=2, leave_one_out=True)
    rules = "training-domain", "leave-one-domain-out", "oracle"
    assert [study.table(rule).frame["mean"][0] for rule in rules] == pytest.approx([11, 13, 23])


def test_a_domainbed_folder_validates_on_out_and_tests_on_in(tmp_path):
    for seed, best in enumerate((0.4, 0.6)):
        args = {"fingerprint": "", "dataset": "Toy", "algorithm": "ERM", "test_envs": [0]}
        args |= {"trial_seed": seed, "hparams_seed": 0}
        steps = [(0, best, 0.9, 0.7), (100, 0.1, 0.95, 0.6)]
        lines = [
            {"args": args, "step": step, "env0_in_acc": test, "env0_out_acc": 1}
            | {"env1_in_acc": 0, "env1_out_acc": a, "env2_in_acc": 0, "env2_out_acc": b}
            for step, test, a, b in steps
        ]
        (tmp_path / f"run{seed}").mkdir()
        (tmp_path / f"run{seed}/results.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "run0/done").touch()
    study = dglib.Study.open(tmp_path)
    first = study.table().frame.iloc[0]
    assert (first["mean"], first["se"]) == pytest.approx((50, 10 / math.sqrt(2)))
    assert first["missing_runs"] == 1 and study.table("oracle").frame["mean"][0] == 10


def test_a_tables_statistics_equal_scipys(tmp_path):
    values = np.random.default_rng(0).uniform(0.5, 0.6, (3, 2, 4)) + [[[0]], [[0.1]], [[0]]]
    names = ["erm", "good", "same"]
    runs = [flat(names[a], "tu"[t], s, values[a, t, s]) for a, t, s in np.ndindex(values.shape)]
    frame = write_study(tmp_path, runs, names, ["t", "u"], seeds=4).table().frame
    good, means = frame.iloc[5], 100 * values.mean(1)
    test = stats.ttest_rel(means[1], means[0])
    assert (good["mean"], good["se"]) == pytest.approx((means[1].mean(), stats.sem(means[1])))
    assert (good.gain_low, good.gain_high) == pytest.approx(tuple(test.confidence_interval()))
    assert good.p_holm == pytest.approx(2 * test.pvalue)
    assert good.p_mann_whitney == pytest.approx(1 / 70)


def test_known_answers():
    assert statistics.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert statistics.mann_whitney([4, 5, 6], [1, 2, 3]) == pytest.approx(0.05)
    assert statistics.interval([1, 1, 1]).p == 0.25 and statistics.interval([0, 0]).p == 1


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_lies_between_no_correction_and_bonferroni(p_values):
    for p, adjusted in zip(p_values, statistics.holm(p_values), strict=True):
        assert p <= adjusted <= min(1, len(p_values) * p)


@pytest.mark.parametrize("methods, seeds", [(1, 3), (12, 3), (4, 10)])
def test_with_no_true_difference_one_is_claimed_about_5_percent_of_the_time(methods, seeds):
    """Targets of one repetition share its draws, so their noise is correlated."""
    rng, claimed = np.random.default_rng(methods), []
    for _ in range(1000):
        shape = methods + 1, 4, seeds
        scores = rng.normal(size=shape) + rng.normal(size=(methods + 1, 1, seeds))
        erm, *others = (dict(enumerate(row)) for row in (scores + rng.normal(size=seeds)).mean(1))
        p_values = [statistics.interval(statistics.paired(other, erm)).p for other in others]
        claimed.append(min(statistics.holm(p_values)) < 0.05)
    assert 0.015 < np.mean(claimed) < 0.065


@pytest.fixture
def ragged(tmp_path):
    """One seed, a missing run and a NaN run, under awkward names."""
    runs = [
        flat("erm", "=1+1", 0, 0.5),
        flat("erm", "u|v", 0, 0.7),
        flat("a_b & <i>", "=1+1", 0, 0.6),
    ]
    runs.append(Record("=1+1", ["u|v"], 0, 0, status="diverged", error="<b>NaN</b>"))
    return write_study(tmp_path, runs, ["erm", "a_b & <i>", "=1+1"], ["=1+1", "u|v"]).table()


@pytest.mark.parametrize("format", ["md", "latex", "html"])
def test_gaps_are_visible(ragged, format):
    text = ragged.render(format)
    assert ("50.0 &" if format == "latex" else "50.0 (n=1)") in text
    assert "(n=0; 1 missing)" in text and "(n=0; 1 NaN)" in text
    assert "0.0 (n=0" not in text and "training-domain validation" in text
    assert ragged.frame[ragged.frame["target"].isna()]["n"].tolist() == [1, 0, 0]


def test_csv_shows_gaps_and_runs_no_formula(ragged):
    rows = list(csv.DictReader(io.StringIO(ragged.render("csv"))))
    assert [rows[0][key] for key in ("target", "mean", "se", "n")] == ["'=1+1", "50", "", "1"]
    assert [rows[4][key] for key in ("algorithm", "mean", "missing_runs")] == ["a_b & <i>", "", "1"]
    assert [rows[7][key] for key in ("algorithm", "nan_runs")] == ["'=1+1", "1"]


def test_names_stay_text(ragged):
    from_markdown = MarkdownIt("commonmark").enable("table").render(ragged.render("md"))
    for page in (
        from_markdown,
        ragged._repr_html_(),
        report_page([ragged]).split("</script>", 1)[1],
    ):
        assert f"<td>{html.escape('a_b & <i>')}</td>" in page and "<th>u|v</th>" in page
        assert "<td>=1+1</td>" in page and "<i>" not in page and "<b>" not in page
    assert r"a\_b \& \textless{}i\textgreater{} &" in ragged.render("latex")
    assert "a_b &amp; &lt;i&gt;" in accuracy_figure(ragged).data[0].y


@pytest.fixture
def for_a_paper(tmp_path_factory):
    methods, targets = ["erm", "metareg", "doml:outer=none", "erm++"], ["art_painting", "sketch"]
    runs = [
        flat(method, target, seed, 0.8 + i / 100 + seed * (i + 1) / 500)
        for i, method in enumerate(methods)
        for target in targets
        for seed in range(2)
    ]
    study = write_study(tmp_path_factory.mktemp("paper"), runs, methods, targets, seeds=2)
    study.about["dataset"] = "pacs"
    return study.table()


def test_the_latex_table_is_ready_for_a_paper(for_a_paper):
    lines = [line for line in for_a_paper.render("latex").splitlines() if line[0] != "%"]
    (caption,) = (line for line in lines if line.startswith(r"\caption"))
    assert len(caption.split()) < 25 and "PACS, selected by training-domain" in caption
    assert "2 repetitions" in caption and r"\label{tab:pacs}" in lines
    assert r"Algorithm & Art painting & Sketch & Average & Gain over ERM & Holm p \\" in lines
    rows = lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")]
    assert [row.split(" & ")[0] for row in rows] == ["ERM", "MetaReg", "DOML (outer=none)", "ERM++"]
    assert rows[0].split(" & ")[1] == r"80.1 $\pm$ 0.1"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_latex_compiles(for_a_paper, ragged, tmp_path):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    parts = [start, for_a_paper.render("latex"), ragged.render("latex"), r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(parts), encoding="utf-8")
    line = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert compiled.returncode == 0 and "Overfull" not in compiled.stdout, compiled.stdout


@pytest.mark.parametrize(
    "precisions, ending",
    [
        (["", "", ""], "a CPU."),
        (["bf16", "bf16", "bf16"], "a CPU; bf16."),
        (["", "bf16", ""], "a CPU; bf16 in 1 of 3 runs."),
        (["fp16", "bf16", "fp16"], "a CPU; bf16 in 1 of 3 runs; fp16 in 2 of 3 runs."),
    ],
)
def test_a_caption_counts_the_runs_of_a_precision_that_not_all_had(tmp_path, precisions, ending):
    runs = [
        replace(flat("erm", "t", seed, 0.5), hardware="a CPU", precision=precision)
        for seed, precision in enumerate(precisions)
    ]
    runs.append(Record("erm", ["t"], 3, 0, status="diverged"))  # which records no precision
    assert write_study(tmp_path, runs, ["erm"], ["t"], seeds=4).table().caption.endswith(ending)
