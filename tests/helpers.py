"""Generated data and tiny models. They test plumbing, and yield no accuracy figure."""

import subprocess
import sys
import time
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import dglib
from dglib.algorithms import find
from dglib.data.batches import Batch
from dglib.models import Architecture
from dglib.training.trainer import Trainer


def blobs(domains="abcd", n=60):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=n * len(domains))
    x = rng.normal(size=(len(y), 6)) + 2 * np.eye(6)[y]
    x += np.repeat(rng.normal(size=(len(domains), 6)), n, axis=0) / 2
    return dglib.Domains.from_arrays(x, y, [name for name in domains for _ in range(n)])


def patients(n=200):
    rng = np.random.default_rng(0)
    dose, ward = rng.normal(50, 10, n).round(1), rng.choice(["East", "West", None], n)
    return pd.DataFrame(
        {
            "dose": np.where(rng.random(n) < 0.1, np.nan, dose),
            "ward": ward,
            "smoker": rng.random(n) < 0.3,
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=n), "D"),
            "label": np.where(dose + 10 * (ward == "East") > 53, "ill", "well"),
            "domain": np.resize(list("abcd"), n),
        }
    )


def write_images(root, domains="abcd", classes=("cat", "dog"), n=4, size=24):
    rng = np.random.default_rng(0)
    for domain in domains:
        for label in classes:
            (root / domain / label).mkdir(parents=True)
            for i in range(n):
                pixels = rng.integers(256, size=(size, size, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(root / domain / label / f"{i}.png")
    return root


def with_maps(shape):
    """A user's backbone that makes feature maps of any input."""
    spread = nn.Flatten(), nn.Linear(int(np.prod(shape)), 36), nn.Unflatten(1, (4, 3, 3))
    return nn.Sequential(*spread, nn.Conv2d(4, 8, 2), nn.ReLU(), nn.Flatten()), 32


def needs(name):
    """The settings without which a method refuses vectors."""
    return {"backbone": with_maps} if find(name).needs_feature_maps else {}


def tiny(name, sources=3, n=8, **settings):
    """An algorithm on a 4-6-6-3 network in float64, and a batch whose domains differ."""
    torch.manual_seed(0)
    method = find(name)
    network = Architecture("mlp", (4,), 3, width=6).build(make_head=method.make_head)
    for layer in (network.featurizer.body[1], network.featurizer.body[3]):
        layer.bias.data += 0.3  # keeps the units alive
    hp = method.Hparams.parse(settings)
    algorithm = method(network, hp, sources, 10, np.random.default_rng(0)).double()
    x = torch.randn(sources, n, 4).double() + torch.arange(sources)[:, None, None]
    y = torch.stack([torch.randint(3, (n,)).clamp(max=d % 3) for d in range(sources)])
    return algorithm, Batch(x, y)


def leaves(module):
    return [p.detach().clone().requires_grad_() for p in module.parameters()]


def hidden(w, x):
    return torch.relu(x @ w[0].T + w[1])


def feats(w, x):
    """The tiny network, written out."""
    return torch.relu(hidden(w, x) @ w[2].T + w[3])


def xent(logits, y):
    return (logits.logsumexp(-1) - logits.gather(-1, y[..., None])[..., 0]).mean()


def loss(w, x, y):
    return xent(feats(w, x) @ w[4].T + w[5], y)


def grad(value, w):
    return torch.autograd.grad(value, w, materialize_grads=True, retain_graph=True)


def assert_stepped(module, before, gradients, lr=1e-3):
    """The module has these gradients, and has taken Adam's first step along them."""
    for now, old, g in zip(module.parameters(), before, gradients, strict=True):
        torch.testing.assert_close(now.grad, g, rtol=1e-5, atol=1e-8)
        torch.testing.assert_close(now, old - lr * g / (g.abs() + 1e-8), rtol=0, atol=1e-6)


def same_weights(a, b):
    a, b = a.network.state_dict(), b.network.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)


def command(*args):
    return [sys.executable, "-m", "dglib", *map(str, args)]


def run_command(*args):
    return subprocess.run(command(*args), capture_output=True, text=True, check=False)


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def clinics(sizes=(200, 200, 200), seed=0, slope=1.5, intercept=0.0):
    """The risk rises with `level`, which is around 100. `other` is noise."""
    rng, count = np.random.default_rng(seed), sum(sizes)
    z = rng.normal(size=count)
    table = pd.DataFrame(
        {"level": (100 + 15 * z).round(1), "other": rng.normal(size=count).round(3)}
    )
    table["label"] = (slope * z + intercept + rng.logistic(size=count) > 0).astype(int)
    return table.assign(domain=np.repeat([f"clinic {i}" for i in range(len(sizes))], sizes))


def stopped(call, after_steps):
    """Interrupt `call` after that many training steps. It is an error if it ends before."""
    steps, next_batch = iter(range(after_steps)), Trainer.next_batch

    def counted(self):
        if next(steps, None) is None:
            raise KeyboardInterrupt
        return next_batch(self)

    with mock.patch.object(Trainer, "next_batch", counted), pytest.raises(KeyboardInterrupt):
        call()
