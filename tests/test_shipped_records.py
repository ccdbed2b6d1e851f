"""Today's code still gives the records in results/."""

from pathlib import Path

import pytest

from dglib import Study
from dglib.reproduction import ledger
from dglib.reproduction.confirmation import Confirmation
from tools.rerun_records import largest_gap, records, rerun

LAPTOP = Path(__file__).parents[1] / "results/laptop"
FOLDER = LAPTOP / "rotated-mnist"
CONFIRMED = ["ablations", "metareg-amazon", "metareg-digits", "metareg-pacs", "pacs", "set-sizes"]
# Processors round differently, and training spreads that. Another seed is further off than this.
TOLERANCE = 0.01


def test_a_shipped_run_comes_out_the_same(real_data):
    erm = (run for run in records(FOLDER) if run["algorithm"] == "erm" and run["trial"] == 0)
    first, other_seed, *_ = (run for run in erm if run["held_out"] == ["75"])
    assert largest_gap(first, rerun(FOLDER, first)) < TOLERANCE < largest_gap(first, other_seed)


@pytest.mark.parametrize("name", CONFIRMED)
def test_a_shipped_plan_follows_from_its_tuning_and_pilot_alone(name, tmp_path, monkeypatch):
    shipped, again = Confirmation(name, LAPTOP, "laptop"), Confirmation(name, tmp_path, "laptop")
    stages = {stage: Study.open(shipped.folder / stage) for stage in ("tuning", "pilot")}
    monkeypatch.setattr(Confirmation, "_sweep", lambda self, data, stage, *_, **__: stages[stage])
    again.folder.mkdir(parents=True)
    again.write_plan(data=None)
    assert again.plan() == shipped.plan()


def test_a_run_of_each_stage_of_a_confirmation_can_be_repeated(real_data, tmp_path):
    ledger.reproduce(tmp_path, "smoke", ["confirm-metareg-digits"], 1, None)
    for stage in ("tuning", "pilot", "fresh"):
        folder = tmp_path / "smoke/confirmations/metareg-digits" / stage
        last = records(folder)[-1]
        assert largest_gap(last, rerun(folder, last)) == 0
