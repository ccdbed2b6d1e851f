import datetime
import gc
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import needs, same_weights

import dglib
from benchmarks.harness import trainer_for
from dglib import DglibError
from dglib.algorithms import ALGORITHMS, ERM
from dglib.training.plan import make_plan

SHORT = {"steps": 8, "eval_every": 2, "dropout": 0.1, "progress": False}
TINY_RESNET = {"backbone": "test_resnet", "pretrained": False, "image_size": 32, "steps": 2}


@pytest.mark.parametrize("name", ALGORITHMS)
def test_scrambling_the_target_changes_no_weight_and_no_selection(name, digits):
    digits = digits.sample(60)
    rows, rng = digits.rows("30"), np.random.default_rng(0)
    scrambled = replace(digits, x=digits.x.copy(), y=digits.y.copy())
    scrambled.x[rows] = rng.integers(256, size=digits.x[rows].shape)
    scrambled.y[rows] = rng.integers(10, size=len(rows))
    a, b = (dglib.train(data, "30", name, **SHORT | needs(name)) for data in (digits, scrambled))
    assert same_weights(a, b) and a.result["selected_step"] == b.result["selected_step"]
    assert a.history.filter(regex="^val|^loss").equals(b.history.filter(regex="^val|^loss"))
    assert not a.history["target_accuracy"].equals(b.history["target_accuracy"])


@pytest.mark.parametrize("name", ALGORITHMS)
def test_one_seed_gives_one_result_and_the_saved_run_gives_it_again(name, data, tmp_path):
    options = SHORT | needs(name)
    first = dglib.train(data, "d", name, seed=3, out=tmp_path, **options)
    torch.manual_seed(99)
    state = torch.get_rng_state()
    assert same_weights(first, dglib.train(data, "d", name, seed=3, **options))
    assert torch.equal(state, torch.get_rng_state())
    assert not same_weights(first, dglib.train(data, "d", name, seed=4, **options))
    reopened, rows = dglib.Run.open(tmp_path, **needs(name)), data.rows("d")
    assert (reopened.predict(data.x[rows]) == data.y[rows]).mean() == first.target_accuracy
    assert reopened.history.equals(first.history)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm_learns(name, data):
    options = {"lr": 0.01} | needs(name) if needs(name) else {}
    if name == "irm":  # its penalty is least for a network that says nothing, as a new one does
        options = {"warm_up": 0.8}
    run = dglib.train(data, "d", name, steps=40, progress=False, **options)
    assert run.val_accuracy > 0.7  # chance: 1/3


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize("preset", ["smoke", "laptop", "paper"])
def test_every_algorithm_runs_on_images_at_every_preset(name, preset, folder):
    options = {} if preset == "smoke" else TINY_RESNET | {"batch_size": 2, "precision": "fp32"}
    if needs(name) and preset == "laptop" or (name, preset) == ("miro", "smoke"):
        with pytest.raises(DglibError, match=f"{name} needs a"):
            dglib.train(folder, "d", name, preset=preset, **options)
        return
    run = dglib.train(folder, "d", name, preset=preset, progress=False, **options)
    config, paths = run.result["config"], sorted(folder.glob("d/*/*"))
    assert (config["freeze"], config["augment"]) == (preset == "laptop", preset != "laptop")
    # On noise, any network scores about a half. The loss shows whether it is the same network.
    right = run.predict_proba(paths)[range(8), [int(p.parent.name == "dog") for p in paths]]
    reported = run.result["metrics"]["target"]["log-loss"]
    assert -np.log(right).mean() == pytest.approx(reported, abs=1e-6)


@pytest.mark.parametrize("preset", ["laptop", "paper"])
def test_a_run_in_bf16_predicts_nearly_what_it_scored(preset, folder):
    """Prediction is in fp32 on every machine. bf16 keeps under three digits."""
    options = TINY_RESNET | {"batch_size": 2, "precision": "bf16", "image_size": 64}
    run, paths = dglib.train(folder, "d", preset=preset, **options), sorted(folder.glob("d/*/*"))
    right = run.predict_proba(paths)[range(8), [int(p.parent.name == "dog") for p in paths]]
    reported = run.result["metrics"]["target"]["log-loss"]
    assert -np.log(right).mean() == pytest.approx(reported, rel=2**-7)


def test_the_paper_preset_is_the_papers_protocol(folder):
    settings = make_plan(dglib.load(folder), "d", "doml", "paper", 0, {}).settings
    expected = {"backbone": "resnet50.tv_in1k", "image_size": 224, "batch_size": 32, "lr": 5e-5}
    expected |= {"steps": 5000, "estimator": "ce-gap", "inner_steps": 5, "test_steps": 15}
    assert expected.items() <= settings.items() and settings["augment"] and not settings["freeze"]


def test_the_selected_weights_are_those_of_the_best_validation(data):
    run = dglib.train(data, "d", steps=60, eval_every=3, lr=0.05)
    best = run.history.loc[run.history["val_accuracy"].idxmax()]
    assert run.result["selected_step"] == best["step"] < 60
    assert run.target_accuracy == best["target_accuracy"]
    val = np.concatenate([data.split(name, 0)[1] for name in "abc"])
    assert (run.predict(data.x[val]) == data.y[val]).mean() == run.val_accuracy


def test_evaluation_does_not_depend_on_the_batch(folder):
    run = dglib.train(folder, "d", preset="paper", dropout=0.5, batch_size=2, **TINY_RESNET)
    paths = sorted(folder.glob("d/*/*"))
    torch.testing.assert_close(run.features(paths)[:1], run.features(paths[0]))
    assert not run.network.featurizer.body.bn1.running_mean.any()


@pytest.mark.parametrize(
    "labels", [["no", "yes"], [7, -2], [False, True], [(0, 1), (1, 0)], [datetime.date.min, "x"]]
)
def test_labels_come_back_as_they_were_given(labels, tmp_path):
    X = torch.tensor([[-1.0], [1.0]]).repeat(20, 1)
    data = dglib.Domains.from_arrays(X, labels * 20, torch.arange(40) // 20)
    for _ in range(2):  # the second call returns the finished run
        run = dglib.train(data, 1, steps=20, out=tmp_path)
        assert run.predict(X[:2]).tolist() == labels


def test_the_target_is_one_domain_several_or_none(data):
    several, none = (dglib.train(data, target, steps=2) for target in (["D", "a"], None))
    assert (several.result["target"], several.result["n_target"]) == (["a", "d"], 120)
    assert none.target_accuracy is None and none.result["sources"] == list("abcd")


def test_a_run_folder_is_returned_or_refused_but_never_overwritten(data, tmp_path):
    dglib.train(data, "d", steps=4, out=tmp_path)
    stored = (tmp_path / "result.json").read_text()
    keys = "format dataset algorithm sources target classes seed config val_accuracy"
    assert {*keys.split(), "target_accuracy", "n_target", "seconds", "versions"} <= {
        *json.loads(stored)
    }
    dglib.train(data, "d", steps=4, threads=2, out=tmp_path)
    with pytest.raises(DglibError, match="steps is 4 there and 5 here"):
        dglib.train(data, "d", steps=5, out=tmp_path)
    with pytest.raises(DglibError, match="fingerprint"):
        dglib.train(replace(data, x=data.x + 1), "d", steps=4, out=tmp_path)
    assert (tmp_path / "result.json").read_text() == stored
    (tmp_path / "result.json").write_text(stored.replace('"format": 2', '"format": 3'))
    with pytest.raises(DglibError, match="format 3.*Upgrade"):
        dglib.Run.open(tmp_path)


def test_a_nan_loss_stops_the_run_and_names_its_step(data):
    class Breaks(ERM):
        def update(self, batch):
            return super().update(batch._replace(x=batch.x * (np.nan if self.step == 6 else 1)))

    with pytest.raises(DglibError, match="task loss is NaN at step 7"):
        dglib.train(data, "d", Breaks, steps=10**9)


def test_running_out_of_memory_gives_advice(data):
    class Greedy(ERM):
        def update(self, batch):
            torch.empty(2**58)

    with pytest.raises(DglibError, match="Out of memory.*Lower batch_size"):
        dglib.train(data, "d", Greedy)


@pytest.mark.parametrize("name", ["doml", "mldg", "metareg"])
def test_inner_loops_leak_no_tensors(name, data):
    options = {"second_order": True} if name == "mldg" else {}
    trainer = trainer_for(data, name, torch.device("cpu"), steps=300, **options)

    def tensors_after(steps):
        for _ in range(steps):
            trainer.advance()
        trainer.read_losses()
        gc.collect()
        return sum(type(thing) is torch.Tensor for thing in gc.get_objects())

    assert tensors_after(30) + 10 >= tensors_after(100)


def test_training_imports_nothing_that_a_bare_server_lacks():
    code = (
        "import sys, dglib, numpy, benchmarks.gpu_check\n"
        "data = dglib.Domains.from_arrays(numpy.eye(9), range(9), [0, 1, 2] * 3)\n"
        "dglib.train(data, 0, steps=1)\n"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "torch" in loaded
    assert not loaded & {"plotly", "ipywidgets", "IPython", "mlxtend", "ray", "pandas", "joblib"}


@pytest.mark.parametrize("name", ["model.safetensors", "history.json", "checkpoint.pt"])
def test_someone_elses_files_are_left_alone(data, tmp_path, name):
    (tmp_path / name).write_text("theirs")
    with pytest.raises(DglibError, match=f"has a {name} that is not this run's"):
        dglib.train(data, "d", steps=1, out=tmp_path)
    assert (tmp_path / name).read_text() == "theirs"


@pytest.mark.parametrize("returned", [None, {"each": torch.ones(3)}])
def test_an_update_must_return_named_numbers(data, returned):
    with pytest.raises(DglibError, match="single numbers by name"):
        dglib.train(data, "d", type("Odd", (ERM,), {"update": lambda *_: returned}))


def test_too_little_data_to_measure_is_refused_before_training(data):
    with pytest.raises(DglibError, match="at least 4 validation"):
        dglib.train(data.sample(10), "d", steps=10**9, measure_discrepancy=True)
