"""The report that a notebook saves has what its cells show now, in their order."""

import re

import pytest
from kernel import running_kernel

import dglib
from dglib.course.notebook import save_figures

IMPORTS = """
import plotly.graph_objects as go
from dglib.course.notebook import save_figures, start
from dglib.viz.explorer import Explorer, menu

preset, seed = "smoke", 0

def figure(name):
    return go.Figure(layout={"title": f"figure named {name}"})
"""


@pytest.fixture(scope="module")
def kernel():
    with running_kernel() as kernel:
        kernel.run(IMPORTS)
        yield kernel


@pytest.fixture
def report(kernel, tmp_path):
    """Starts an empty notebook. Calling it saves the report, and names the figures in that."""
    kernel.run(f"out_dir = {str(tmp_path)!r}; start(globals())")

    def saved():
        kernel.run("save_figures(globals(), 'Title')", cellId="last")
        return re.findall(r"figure named (\w+)", (tmp_path / "report.html").read_text("utf-8"))

    return saved


def run_all(kernel, **cells):
    """As JupyterLab does, which names each cell."""
    kernel.run("start(globals())", cellId="set-up")
    for cell, name in cells.items():
        kernel.run(f"figure({name!r})", cellId=cell)


def test_a_cell_that_runs_again_replaces_its_figure_in_place(kernel, report):
    run_all(kernel, a="old", b="second")
    kernel.run("figure('new')", cellId="a")
    assert report() == ["new", "second"]


def test_a_second_run_all_gives_the_new_figures_in_the_new_order(kernel, report):
    run_all(kernel, a="old_a", b="old_b")
    run_all(kernel, b="b", inserted="inserted", a="a")
    assert report() == ["b", "inserted", "a"]


def test_running_only_the_set_up_cell_again_loses_nothing(kernel, report):
    run_all(kernel, a="a", b="b")
    run_all(kernel)
    assert report() == ["a", "b"]


def test_a_cell_that_is_deleted_fails_or_shows_nothing_has_no_figure(kernel, report):
    run_all(kernel, a="deleted", b="fails", c="silent", d="kept")
    kernel.run("1 / 0", fails=True, cellId="b", deletedCells=["a"])
    kernel.run("figure('silent');", cellId="c")
    assert report() == ["kept"]


def test_without_names_for_cells_the_report_begins_at_the_set_up_cell(kernel, report):
    for code in ("figure('old')", "start(globals())", "figure('same')", "figure('same')"):
        kernel.run(code)
    assert report() == ["same", "same"]


def test_an_explorer_gives_the_figure_that_it_shows_now(kernel, report):
    kernel.run("names = menu(['first', 'moved']); Explorer(figure, name=names)", cellId="a")
    kernel.run("names.value = 'moved'", cellId="b")
    assert report() == ["moved"]


def test_saving_before_the_set_up_cell_is_refused(tmp_path):
    with pytest.raises(dglib.DglibError, match="Run that cell first"):
        save_figures({"out_dir": tmp_path}, "Title")
