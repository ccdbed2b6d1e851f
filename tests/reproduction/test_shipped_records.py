"""Today's code still gives the records in results/."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from dglib import DglibError, Study, sweep
from dglib.reports import tables
from dglib.study import statistics
from tools.rerun_records import largest_gap, records, rerun

LAPTOP = Path(__file__).parents[2] / "results/laptop"
FOLDER = LAPTOP / "rotated-mnist"
# Processors round differently, and training spreads that. Another seed is further off than this.
TOLERANCE = 0.01


def test_a_shipped_run_comes_out_the_same(real_data):
    erm = (run for run in records(FOLDER) if run["algorithm"] == "erm" and run["trial"] == 0)
    first, other_seed, *_ = (run for run in erm if run["held_out"] == ["75"])
    assert largest_gap(first, rerun(FOLDER, first)) < TOLERANCE < largest_gap(first, other_seed)


def test_the_gap_after_tuning_once_is_the_dropouts_on_art():
    """The figures under "Why rows are matched" in docs/results.md."""
    study = Study.open(LAPTOP / "tuned-once/fresh")
    rows = tables.cells(study, "training-domain", tables.metric(study))
    dropout = {
        run.algorithm: run.drawn.get("dropout", 0)
        for run in study.runs.itertuples()
        if run.held_out == ["art_painting"]
    }
    assert dropout == {"erm": 0.5, "doml": 0, "doml:adam_beta1=0.9": 0.5}

    def gap(row, targets):
        each = [statistics.paired(rows[row][target], rows["erm"][target]) for target in targets]
        return [round(value, 1) for value in statistics.interval(np.mean(each, axis=0))[:3]]

    art, *others = rows["erm"]
    assert gap("doml", rows["erm"]) == [-1.5, -2.4, -0.6] and gap("doml", [art])[0] == -4.6
    assert gap("doml", others) == [-0.4, -1.6, 0.7]
    assert gap("doml:adam_beta1=0.9", [art]) == [0.2, -0.8, 1.3]


def test_runs_whose_settings_were_given_to_them_cannot_be_extended(data, tmp_path):
    out = shutil.copytree(LAPTOP / "tuned-once/fresh", tmp_path / "fresh")
    with pytest.raises(DglibError, match="cannot add to them"):
        sweep(data, ["erm"], out=out, backbone="mlp", freeze=False)
