"""nbval runs the notebooks as they are committed. These run them as papermill's users do."""

import re
import symtable
from pathlib import Path

import nbformat
import pandas as pd
import papermill
import pytest
from helpers import patients

import dglib
from dglib.course.lab import Lab
from dglib.viz.digits import UnseenDigits

TESTS = Path(__file__).parent
NOTEBOOKS = {path.name[:2]: path for path in sorted(TESTS.parent.glob("notebooks/*.ipynb"))}
PARAMETERS = {"00": {"target": 30, "algorithms": "erm,coral"}, "11": {"algorithms": "ERM,doml"}}


def execute(number, folder, **parameters):
    """Runs a notebook, moves all its controls, and returns what it printed."""
    notebook = nbformat.read(NOTEBOOKS[number], 4)
    probe = (TESTS / "move_controls.py").read_text("utf-8")
    notebook.cells.append(nbformat.v4.new_code_cell(probe))
    done = papermill.execute_notebook(notebook, None, parameters, cwd=folder, progress_bar=False)
    outputs = [output for cell in done.cells for output in cell.get("outputs", [])]
    assert "not JSON compliant" not in str(outputs)  # the warning that a NaN in a widget gives
    return "".join(output.text for output in outputs if output.get("name") == "stdout")


@pytest.mark.parametrize("number", NOTEBOOKS)
def test_it_runs_anywhere_with_no_data_and_its_controls_work(number, tmp_path, monkeypatch):
    monkeypatch.setenv("DGLIB_DATA", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    parameters = {"preset": "smoke", "seed": 4, "out_dir": "out"} | PARAMETERS.get(number, {})
    printed = execute(number, tmp_path, **parameters)
    assert re.search(r"Moved [1-9]\d* controls", printed) and "LIVE" not in printed
    script, body = (tmp_path / "out/report.html").read_text("utf-8").split("</script>", 1)
    assert len(script) > 10**6 and body.count("Plotly.newPlot") >= 2 and "src=" not in body
    if number == "00":
        table = (tmp_path / "out/table.md").read_text("utf-8")
        assert re.search(r"\| 30 .*\| coral .*\(n=3\)", table, re.S)


@pytest.mark.parametrize(
    "number, parameters, message",
    [
        ("00", {"taget": 30}, "notebook parameter 'taget'"),
        ("10", {"preset": "paper"}, "dglib download domainnet"),
    ],
)
def test_a_mistake_stops_it(number, parameters, message, tmp_path, monkeypatch):
    monkeypatch.setenv("DGLIB_DATA", str(tmp_path))
    with pytest.raises(papermill.PapermillExecutionError, match=message):
        execute(number, tmp_path, **parameters)


def test_notebook_13_takes_a_users_table_and_leaves_a_run_predictions_and_an_export(tmp_path):
    table = patients().rename(columns={"label": "outcome", "domain": "site"})
    table.to_csv(tmp_path / "visits.csv", index=False)
    columns = {"label": "outcome", "domain": "site", "ignore": "seen,smoker"}
    execute("13", tmp_path, path="visits.csv", preset="smoke", out_dir="out", **columns)
    run = dglib.Run.open(*tmp_path.glob("out/run-*"))
    assert pd.read_csv(tmp_path / "out/predictions.csv").label.tolist() == [*run.predict(table)]
    assert (tmp_path / "out/model.onnx").stat().st_size


def test_a_live_notebook_trains_and_resumes(real_data, tmp_path):
    asked = {"target": "sketch", "algorithms": "erm,mixup"}
    printed = execute("08", tmp_path, preset="smoke", live="true", out_dir="out", **asked)
    assert "LIVE" in printed and "RECORDED" not in printed
    log = tmp_path / "out/smoke/pacs/records.jsonl"
    first, *others = log.read_text().splitlines()
    log.write_text("\n".join(others) + "\n")
    Lab("08_pacs", "smoke", True, 0, tmp_path / "out").study("pacs", **asked)
    again, *kept = log.read_text().splitlines()
    assert kept == others and again.split('"seconds"')[0] == first.split('"seconds"')[0]


def test_papermills_text_false_is_false_and_records_hold_only_what_was_run(tmp_path):
    lab = Lab("08_pacs", "laptop", "false", 0, tmp_path)
    assert set(lab.study("pacs", "erm, DOML").runs["algorithm"]) == {"erm", "doml"}
    with pytest.raises(dglib.DglibError, match="recorded algorithm 'doml:beta=3'"):
        lab.study("pacs", "doml:beta=3")
    with pytest.raises(dglib.DglibError, match="live must be true or false, not 'ture'"):
        Lab("08_pacs", "laptop", "ture", 0, tmp_path)


def test_the_tours_slider_shows_the_true_accuracy(digits):
    run = dglib.train(digits, "75", steps=50, progress=False)
    unseen = UnseenDigits(digits, "75")
    at_target, at_source = (unseen.at({"erm": run}, angle).data[1].x[0] for angle in (75, 30))
    assert at_target == pytest.approx(100 * run.target_accuracy, abs=0.05)
    assert at_source > at_target + 10


@pytest.mark.parametrize("path", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_the_committed_notebook_is_small_and_has_outputs_and_still_figures(path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells) and "widgets" not in notebook.metadata
    assert sum("image/png" in out.get("data", {}) for cell in cells for out in cell.outputs) >= 2
    assert "vnd.jupyter.widget-view" not in path.read_text("utf-8")  # shows "model not found"
    assert path.stat().st_size < 500_000


@pytest.mark.parametrize("path", NOTEBOOKS.values(), ids=NOTEBOOKS)
def test_running_a_cell_again_cannot_break_another_cells_explorer(path):
    """So what an explorer's function reads may be assigned in one cell only."""
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    tables = [symtable.symtable(source, path.name, "exec") for source in cells]
    assigned = [s.get_name() for table in tables for s in table.get_symbols() if s.is_assigned()]

    def read_by(scope):
        own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
        return own.union(*map(read_by, scope.get_children()))

    for source, table in zip(cells, tables, strict=True):
        for name in re.findall(r"Explorer\(\s*(\w+)", source):
            scopes = [scope for each in tables for scope in each.get_children()]
            own = [scope for scope in table.get_children() if scope.get_name() == name]
            read = set().union(*map(read_by, own or [s for s in scopes if s.get_name() == name]))
            read = read.union(*(read_by(scope) for scope in scopes if scope.get_name() in read))
            assert not {each for each in read if assigned.count(each) > 1}, name
