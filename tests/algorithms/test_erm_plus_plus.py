"""ERM++, and its parts, which are settings of the loop."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import same_weights, stopped

import dglib
from benchmarks.harness import trainer_for
from dglib.algorithms import ALGORITHMS, ERM
from dglib.training.plan import make_plan

CPU = torch.device("cpu")
ON_VECTORS = [n for n, m in ALGORITHMS.items() if not (m.needs_pretraining or m.needs_feature_maps)]


def test_its_recipe_is_its_authors_and_gives_way_to_the_user(folder):
    data = dglib.load(folder)
    paper = make_plan(data, None, "ERM++", "paper", 0, {}).config
    assert (paper.backbone, paper.batch_norm, paper.refit) == ("resnet50.ram_in1k", "train", True)
    assert (int(paper.head_only * paper.steps), int(paper.average_from * paper.steps)) == (500, 600)
    own = make_plan(data, None, "erm++", "desktop", 0, {"backbone": "resnet18.tv_in1k"}).config
    assert (own.backbone, own.average, own.refit) == ("resnet18.tv_in1k", "mean", False)
    assert make_plan(data, None, "erm++", "laptop", 0, {}).config.backbone == "resnet50.a1_in1k"


def test_only_desktop_raises_its_rate_and_only_for_it(folder):
    def rate(method, preset, **own):
        return make_plan(dglib.load(folder), None, method, preset, 0, own).hp.lr

    assert rate("erm++", "desktop") == 1.5e-4
    assert rate("erm++", "paper") == rate("erm", "desktop") == 5e-5
    assert rate("erm++", "desktop", lr=1e-5) == 1e-5


def test_it_is_erm_with_those_settings(folder, tmp_path):
    tiny = {"backbone": "test_resnet", "pretrained": False, "image_size": 16, "batch_size": 2}
    tiny |= {"steps": 10, "preset": "paper", "eval_every": 5}
    parts = {"batch_norm": "train", "head_only": 0.1, "average": "mean", "average_from": 0.12}
    dglib.train(folder, None, "erm++", out=tmp_path / "run", **tiny)
    run = dglib.Run.open(tmp_path / "run")
    assert run.result["algorithm"] == "erm++"
    assert same_weights(run, dglib.train(folder, None, "erm", refit=True, **parts, **tiny))


def test_progress_calls_it_by_its_papers_name(data, capsys, monkeypatch):
    monkeypatch.setattr("dglib.storage.progress.FIRST_LINE", 0)
    dglib.train(data, None, "erm++", preset="smoke")
    assert "ERM++: step 1 of 6" in capsys.readouterr().err


@pytest.mark.parametrize("name", ON_VECTORS)
def test_only_the_head_trains_at_first_whatever_the_method(data, name):
    trainer = trainer_for(data, name, CPU, steps=8, head_only=0.5, weight_decay=0.1)
    network = trainer.algorithm.network

    def moved(until):
        before = deepcopy(network)
        trainer.train(until=until, evaluates=False)
        pairs = zip(before.named_parameters(), network.parameters(), strict=True)
        return {key.partition(".")[0] for (key, old), new in pairs if not torch.equal(old, new)}

    assert moved(until=4) == {"classifier"}
    assert moved(until=8) == {"classifier", "featurizer"}


def test_the_mean_is_of_the_steps_after_its_start(data):
    trainer = trainer_for(data, "erm", CPU, steps=10, average="mean", average_from=0.4)
    seen = []
    for _ in range(10):
        trainer.advance()
        seen.append(trainer.algorithm.network.classifier.weight.detach().clone())
    trainer.evaluate()
    torch.testing.assert_close(trainer.best_weights["classifier.weight"], sum(seen[4:]) / 6)


def test_a_refit_sees_every_source_row_and_reports_the_validation_that_was_held_out():
    rng, seen = np.random.default_rng(0), []

    class Watched(ERM):
        def update(self, batch):
            seen.append(set(batch.x[..., 0].flatten().tolist()))
            return super().update(batch)

    x = np.column_stack([np.arange(120), rng.normal(size=(120, 60))])  # the labels are noise
    data = dglib.Domains.from_arrays(x, rng.integers(2, size=120), np.arange(120) // 40)
    options = {"steps": 60, "eval_every": 20, "lr": 0.01}
    plain, refit = (
        dglib.train(data, 2, **options),
        dglib.train(data, 2, Watched, refit=True, **options),
    )
    assert len(seen) == 60 + plain.result["selected_step"]
    assert len(set().union(*seen[:60])) == 64 and set().union(*seen[60:]) == set(range(80))
    assert refit.result["metrics"]["val"] == plain.result["metrics"]["val"]
    columns = [name for name in plain.history if name.startswith("val")]
    assert refit.history[columns].equals(plain.history[columns])
    assert (
        refit.val_accuracy
        == plain.val_accuracy
        < 0.9
        < np.mean(refit.predict(x[:80]) == data.y[:80])
    )
    assert refit.target_accuracy == np.mean(refit.predict(x[80:]) == data.y[80:])


@pytest.mark.parametrize("after_steps", [5, 13])
def test_a_refit_resumes_in_either_training(data, tmp_path, after_steps):
    options = {"steps": 10, "eval_every": 10, "refit": True, "checkpoint_seconds": 0}
    stopped(lambda: dglib.train(data, "d", out=tmp_path, **options), after_steps)
    resumed = dglib.train(data, "d", out=tmp_path, **options)
    assert same_weights(resumed, dglib.train(data, "d", **options))
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_sweep_reports_the_refit_and_counts_its_cost(data, tmp_path):
    options = {"steps": 20, "eval_every": 5}
    study = dglib.sweep(data, ["erm:refit=true"], out=tmp_path, targets=["d"], seeds=1, **options)
    run = dglib.train(data, "d", refit=True, **options)
    assert study.table().frame["mean"][0] == pytest.approx(100 * run.target_accuracy, abs=1e-3)
    assert study.runs["passes"][0] == (20 + run.result["selected_step"]) * 3 * 32 / 1e6
    with pytest.raises(dglib.DglibError, match="need held out"):
        dglib.train(data, "d", refit=True, average="swad")


def test_what_a_refit_would_spoil_is_refused(data, tmp_path):
    options = {"targets": ["d"], "seeds": 1, "trials": 2, "preset": "smoke", "out": tmp_path}
    with pytest.raises(dglib.DglibError, match="none to validate an ensemble on"):
        dglib.sweep(data, ["erm:refit=true"], ensemble=True, **options)
    with pytest.raises(dglib.DglibError, match="no other rule can score it"):
        dglib.sweep(data, ["erm:refit=true"], **options).table("oracle")


def test_other_work_does_not_overwrite_the_training_before_a_refit(data, tmp_path):
    options = {"steps": 10, "checkpoint_seconds": 0, "out": tmp_path}
    stopped(lambda: dglib.train(data, "d", refit=True, **options), 5)
    for algorithm, more in ("coral", {}), ("erm", {}), ("coral", {"refit": True}):
        with pytest.raises(dglib.DglibError, match="holds work with other settings"):
            dglib.train(data, "d", algorithm, **options, **more)
    assert list(tmp_path.rglob("checkpoint.pt"))


def test_a_warm_up_that_ends_among_the_heads_steps_still_switches(data):
    trainer = trainer_for(data, "eqrm", CPU, steps=10, head_only=0.6, lr=0.01)
    trainer.train(evaluates=False)
    assert trainer.algorithm.optimizer.param_groups[0]["lr"] == pytest.approx(0.01 * 0.02)
