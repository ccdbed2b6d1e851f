import json

import numpy as np
import pytest
import torch
from helpers import needs, same_weights
from hypothesis import given
from hypothesis import strategies as st

import dglib
from dglib.algorithms import ALGORITHMS
from dglib.algorithms.erm import ERM
from dglib.training.averaging import SWAD, MovingAverage
from dglib.training.inputs import make_feed
from dglib.training.plan import make_plan
from dglib.training.trainer import Trainer


def follow(make, values):
    """The mean of a single weight that takes each of the values in turn."""
    weight = torch.full((1,), 1000.0, dtype=torch.float64)
    average = make([weight])
    for step, value in enumerate(values, 1):
        weight.fill_(value)
        average.observe(step)
    return average.mean[0].item()


def swad_of_step_numbers(losses, every):
    checks = iter(losses)
    steps = range(1, len(losses) * every + 1)
    return follow(lambda weights: SWAD(weights, lambda: next(checks), every, 1.3), steps)


def test_the_moving_average_by_hand():
    found = follow(lambda weights: MovingAverage(weights, 0.5), [8, 4, 2])
    assert found == pytest.approx((8 / 4 + 4 / 2 + 2) / (1 / 4 + 1 / 2 + 1))


def test_swad_by_hand():
    # The valley starts at check 3, survives a short rise, and ends at check 8.
    losses = [3, 2, 1, 1.1, 1.2, 5, 0.5, 2, 2, 2, 2, 2, 2, 0.1]
    assert swad_of_step_numbers(losses, every=10) == pytest.approx((30 + 80) / 2)


@given(
    st.lists(st.sampled_from([1, 1.2, 1.5, 2, 3, 4]), min_size=1, max_size=30), st.integers(1, 3)
)
def test_swad_averages_between_the_two_steps_that_its_paper_defines(losses, every):
    checks = range(len(losses))
    start = next(t for t in checks if losses[t] == min(losses[t : t + 3]))
    rises = (t for t in checks[start:] if t + 6 <= len(losses))
    end = next((t for t in rises if min(losses[t : t + 6]) > 1.3 * losses[start]), checks[-1])
    assert swad_of_step_numbers(losses, every) == pytest.approx(every * (start + end + 2) / 2)


def test_the_saved_weights_are_the_average_of_those_that_training_went_through(data):
    seen = []

    class Watched(ERM):
        def update(self, batch):
            losses = super().update(batch)
            seen.append(self.network.classifier.weight.detach().clone())
            return losses

    run = dglib.train(data, "d", Watched, steps=9, eval_every=9, average="ema", ema_decay=0.8)
    shares = 0.8 ** torch.arange(8, -1, -1.0)
    expected = torch.einsum("t,tij->ij", shares / shares.sum(), torch.stack(seen))
    torch.testing.assert_close(run.network.classifier.weight, expected)


@pytest.mark.parametrize("average", ["ema", "swad"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_averaging_changes_what_is_saved_and_not_how_training_goes(
    data, name, average, monkeypatch
):
    monkeypatch.setattr(SWAD, "CHECKS", 4)  # so that no evaluation falls on the start of its mean
    options = {"steps": 17, "eval_every": 9, "lr": 0.05, "batch_size": 4, "progress": False}
    options |= needs(name)
    plain = dglib.train(data, "d", name, dropout=0.1, **options)
    averaged = dglib.train(data, "d", name, dropout=0.1, average=average, **options)
    assert averaged.history["loss/task"].tolist() == plain.history["loss/task"].tolist()
    assert not same_weights(plain, averaged)
    rows = data.rows("d")
    assert np.mean(averaged.predict(data.x[rows]) == data.y[rows]) == averaged.target_accuracy


@pytest.mark.parametrize("average", ["ema", "swad"])
def test_an_average_goes_on_from_any_checkpoint(data, average, tmp_path):
    plan = make_plan(data, "d", "erm", "laptop", 0, {"steps": 40, "lr": 0.05, "average": average})

    def mean(resume):
        torch.manual_seed(0)
        trainer = Trainer(plan, make_feed(plan, torch.device("cpu")))
        for _ in range(40):
            trainer.advance()
            if resume:
                torch.save(trainer.state_dict(), tmp_path / "state")
                trainer = Trainer(plan, make_feed(plan, torch.device("cpu")))
                trainer.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
        return trainer.average.mean

    torch.testing.assert_close(mean(True), mean(False), rtol=0, atol=0)


def test_folders_from_before_a_key_existed_have_its_default(data, tmp_path):
    def forget(path, settings):
        stored = json.loads(path.read_text())
        del settings(stored)["average"]
        path.write_text(json.dumps(stored))

    options = {"preset": "smoke", "progress": False}
    dglib.train(data, "d", out=tmp_path / "run", **options)
    dglib.sweep(data, ["erm"], seeds=1, out=tmp_path / "study", **options)
    forget(tmp_path / "run/result.json", lambda stored: stored["config"])
    forget(tmp_path / "study/sweep.json", lambda stored: stored["algorithms"]["erm"])
    with pytest.raises(dglib.DglibError, match="average is 'none' there and 'ema' here"):
        dglib.train(data, "d", out=tmp_path / "run", average="ema", **options)
    assert "average" not in dglib.train(data, "d", out=tmp_path / "run", **options).result["config"]
    assert len(dglib.sweep(data, ["erm"], seeds=2, out=tmp_path / "study", **options).runs) == 8
