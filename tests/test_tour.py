"""nbval runs the tour as it is committed. These run it as papermill's users do."""

import re
from pathlib import Path

import nbformat
import papermill
import pytest

import dglib
from dglib.viz.digits import AngleExplorer, UnseenDigits

TOUR = Path(__file__).parents[1] / "notebooks/00_tour.ipynb"


def test_papermill_passes_parameters_and_the_report_needs_no_network(tmp_path):
    parameters = {"preset": "smoke", "target": 30, "seed": 4, "algorithms": "erm,coral"}
    papermill.execute_notebook(TOUR, None, parameters | {"out_dir": "out"}, cwd=tmp_path)
    assert re.search(r"\| 30 .*\| coral .*\(n=3\)", (tmp_path / "out/table.md").read_text(), re.S)
    report = (tmp_path / "out/report.html").read_text()
    body = report.split("</script>", 1)[1]
    assert len(report) > 10**6 and body.count("Plotly.newPlot") == 4 and "src=" not in body


def test_a_misspelt_parameter_is_an_error(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match="notebook parameter 'taget'"):
        papermill.execute_notebook(TOUR, tmp_path / "out.ipynb", {"taget": 30}, cwd=tmp_path)


def test_the_slider_changes_the_figure_to_the_true_accuracy(digits):
    run = dglib.train(digits, "75", steps=50, progress=False)
    explorer = AngleExplorer(UnseenDigits(digits, "75"), {"erm": run})
    picture, bars = explorer.figure.data
    assert bars.x[0] == pytest.approx(100 * run.target_accuracy, abs=0.05)
    before = picture.z, bars.x[0]
    explorer.slider.value = 30
    assert picture.z != before[0] and bars.x[0] > before[1] + 10


def test_the_committed_tour_has_outputs_for_nbval_to_compare_and_static_figures():
    cells = [cell for cell in nbformat.read(TOUR, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert all(cell.execution_count for cell in cells)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
