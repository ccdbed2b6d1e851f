"""What a checkpoint keeps of a user's method, and what it says of the rest."""

import warnings

import numpy as np
import pytest
import torch
from format_1.cases import stopped
from helpers import blobs, needs, same_weights
from torch import nn
from torch.optim import lr_scheduler

import dglib
from dglib.algorithms import ALGORITHMS, ERM

OPTIONS = {"steps": 8, "eval_every": 8, "progress": False}
SCHEDULES = {
    "cosine": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 8),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9),
    "milestones": lambda optimizer: lr_scheduler.MultiStepLR(optimizer, [2, 6]),
    "numpy": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: np.exp(-step / 3)),
}


def resumed(data, method, out, edited=None, **more):
    options = OPTIONS | {"out": out, "checkpoint_seconds": 0} | more
    stopped(lambda: dglib.train(data, "d", method, **options), 4)
    return dglib.train(data, "d", edited or method, **options)


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("nested", [False, True])
def test_a_schedule_goes_on_where_it_stopped(data, tmp_path, name, nested):
    class Scheduled(ERM):
        def setup(self):
            schedule = SCHEDULES[name](self.optimizer)
            self.held = {"all": [schedule]} if nested else schedule

        def update(self, batch):
            losses = super().update(batch)
            (self.held["all"][0] if nested else self.held).step()
            return losses

    with warnings.catch_warnings(action="error"):
        run = resumed(data, Scheduled, tmp_path)
    assert same_weights(run, dglib.train(data, "d", Scheduled, **OPTIONS))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_our_own_methods_have_no_state_that_is_lost(data, tmp_path, name):
    with warnings.catch_warnings(action="error"):
        run = resumed(data, name, tmp_path, **needs(name))
    unbroken = dglib.train(data, "d", name, **OPTIONS | needs(name))
    assert run.result["metrics"] == unbroken.result["metrics"]


def test_state_that_cannot_be_kept_is_named_when_saving_and_when_resuming(data, tmp_path):
    class Odd:
        def state_dict(self):
            return {"file": object()}

        def load_state_dict(self, state):
            raise AssertionError

    class Forgetful(ERM):
        def setup(self):
            self.count, self.mean, self.noise = 0, torch.zeros(1), np.random.default_rng(0)
            self.odd, self.constant, self.weights = Odd(), [0.5], list(self.network.parameters())

        def update(self, batch):
            self.count += 1
            self.mean.add_(self.noise.normal())
            return super().update(batch)

    with pytest.warns(UserWarning) as given:
        resumed(data, Forgetful, tmp_path)
    named = "cannot keep Forgetful's self.count, self.mean, self.noise, self.odd, so"
    assert [named in str(each.message) for each in given] == [True, True]


@pytest.mark.parametrize(
    "setup",
    [
        lambda self: setattr(self, "extra", nn.Linear(2, 2)),
        lambda self: setattr(self, "second", self.adam(self.network.parameters())),
        lambda self: setattr(self, "optimizer", self.adam(self.network.classifier.parameters())),
    ],
)
def test_the_checkpoint_of_a_class_that_was_edited_is_named(data, tmp_path, setup):
    mine, edited = type("Mine", (ERM,), {}), type("Mine", (ERM,), {"setup": setup})
    with pytest.raises(dglib.DglibError, match="checkpoint.pt does not fit .*\nUndo the edit"):
        resumed(data, mine, tmp_path, edited)
    assert dglib.train(data, "d", mine, out=tmp_path, **OPTIONS).result["selected_step"] == 8


def test_critics_that_were_made_on_first_use_are_resumed(tmp_path):
    data, options = blobs("abcdefghijklmn", 20), {"estimator": "critic", "test_steps": 1}
    run = resumed(data, "doml", tmp_path, **options)
    assert same_weights(run, dglib.train(data, "d", "doml", **OPTIONS, **options))
