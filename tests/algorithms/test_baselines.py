"""What defines each baseline, against a separate calculation."""

import math
from copy import deepcopy
from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import assert_stepped, feats, grad, hidden, leaves, loss, tiny, xent
from sklearn.metrics.pairwise import euclidean_distances, rbf_kernel

from dglib.algorithms import CORAL, MMD


def test_erm_descends_the_pooled_loss():
    erm, batch = tiny("erm")
    w = leaves(erm.network)
    erm.update(batch)
    assert_stepped(erm.network, w, grad(loss(w, *batch), w))


def test_groupdro_weights_follow_exponentiated_losses():
    dro, batch = tiny("groupdro", eta=2)
    q = torch.ones(3).double()
    for _ in range(2):
        w = leaves(dro.network)
        losses = torch.stack([loss(w, x, y) for x, y in zip(*batch, strict=True)])
        q = q * (2 * losses.detach()).exp()
        q = q / q.sum()
        dro.update(batch)
        torch.testing.assert_close([p.grad for p in dro.network.parameters()], grad(q @ losses, w))


def test_mixup_blends_inputs_and_labels_across_domains():
    mixup, (x, y) = _, batch = tiny("mixup", sources=2, alpha=2, form="original")
    share, w = deepcopy(mixup.rng).beta(2, 2), leaves(mixup.network)
    labels = torch.eye(3).double()[y]
    logits = feats(w, share * x + (1 - share) * x.flip(0)) @ w[4].T + w[5]
    soft = share * labels + (1 - share) * labels.flip(0)
    mixup.update(batch)
    assert_stepped(mixup.network, w, grad(-(soft * logits.log_softmax(2)).sum(2).mean(), w))


def test_coral_distance_is_the_gap_between_numpy_covariances():
    z = torch.randn(3, 9, 5).double()
    gaps = [((np.cov(a.T) - np.cov(b.T)) ** 2).sum() for a, b in combinations(z.numpy(), 2)]
    assert CORAL.original_distance(z).item() == pytest.approx(np.mean(gaps) / (4 * 25))
    means = [((a.mean(0) - b.mean(0)) ** 2).mean() for a, b in combinations(z.numpy(), 2)]
    assert CORAL.distance(z).item() == pytest.approx(np.mean(gaps) / 25 + np.mean(means))


def test_mmd_distance_is_the_unbiased_statistic_of_scikit_learns_kernels():
    z = np.random.default_rng(0).normal(size=(3, 9, 5)) + np.arange(3)[:, None, None]
    spread = euclidean_distances(z.reshape(-1, 5), squared=True).mean()

    def kernel(a, b):
        return np.mean([rbf_kernel(a, b, gamma=1 / (w * spread)) for w in (0.25, 1, 4)], axis=0)

    apart = ~np.eye(9, dtype=bool)
    each = [
        kernel(a, a)[apart].mean() + kernel(b, b)[apart].mean() - 2 * kernel(a, b).mean()
        for a, b in combinations(z, 2)
    ]
    assert MMD.original_distance(torch.tensor(z)).item() == pytest.approx(np.mean(each))


@pytest.mark.parametrize("name", ["coral", "mmd"])
def test_a_penalty_is_added_with_its_weight(name):
    method, batch = tiny(name, weight=30)
    w = leaves(method.network)
    method.update(batch)
    total = loss(w, *batch) + 30 * method.distance(feats(w, batch.x))
    assert_stepped(method.network, w, grad(total, w))


@pytest.mark.parametrize("name", ["dann", "cdann"])
def test_the_discriminator_descends_what_the_featurizer_climbs(name):
    method, (x, y) = _, batch = tiny(name, weight=3, form="original")
    method.step = 2
    w, d = leaves(method.network), leaves(method.discriminator)
    out = hidden(d, feats(w, x)) @ d[2].T + d[3]
    domain = 0
    for s in range(3):
        for i, label in enumerate(y[s].tolist()):
            if name == "dann":
                domain += -out[s, i].log_softmax(0)[s] / 24
            else:
                domain += -out[s, i, 3 * label : 3 * label + 3].log_softmax(0)[s] / 24
                share = 1 / (y[s].tolist().count(label) * len(set(y[s].tolist())))
                domain += -out[s, i, 9:].log_softmax(0)[s] * share / 3
    method.update(batch)
    assert_stepped(method.discriminator, d, grad(domain, d))
    assert_stepped(method.network, w, grad(loss(w, x, y) - 3 * math.tanh(1) * domain, w))


def test_mtl_classifies_from_each_domains_own_mean():
    mtl, (x, y) = _, batch = tiny("mtl", form="original")
    w = leaves(mtl.network)
    logits = [z @ w[4][:, :6].T + w[4][:, 6:] @ z.mean(0) + w[5] for z in feats(w, x)]
    mtl.update(batch)
    assert_stepped(mtl.network, w, grad(xent(torch.stack(logits), y), w))


def test_sagnet_shuffles_styles_and_confuses_the_style_network():
    sagnet, batch = tiny("sagnet", weight=5, form="original")
    w, s, y = leaves(sagnet.network), leaves(sagnet.style_network), batch.y.flatten()
    torch.manual_seed(1)
    other, share = torch.rand(24).argsort(), torch.rand(24, 1).double()
    h = hidden(w, batch.x.flatten(0, 1))
    mean, std = h.mean(1, keepdim=True), (h.var(1, correction=0, keepdim=True) + 1e-5).sqrt()
    mixed = [share * v + (1 - share) * v[other] for v in (mean, std)]
    z = torch.relu(((h - mean) / std * mixed[1] + mixed[0]) @ w[2].T + w[3])

    def from_style(u):
        return hidden(u, torch.cat([mean, std], 1)) @ u[2].T + u[3]

    learned = [
        p - 1e-3 * g / (g.abs() + 1e-8)
        for p, g in zip(s, grad(xent(from_style(s), y), s), strict=True)
    ]
    torch.manual_seed(1)
    sagnet.update(batch)
    torch.testing.assert_close(leaves(sagnet.style_network), learned)
    uniform = sum(xent(from_style(learned), torch.full_like(y, c)) for c in range(3)) / 3
    assert_stepped(sagnet.network, w, grad(xent(z @ w[4].T + w[5], y) + 5 * uniform, w))


def test_rsc_mutes_the_strongest_features_of_the_most_affected_examples():
    rsc, batch = tiny("rsc", drop_features=1 / 3, drop_examples=0.25)
    w, y = leaves(rsc.network), batch.y.flatten()
    z = feats(w, batch.x.flatten(0, 1))
    masks, falls = torch.ones_like(z), []
    for i, label in enumerate(y):
        masks[i, w[4][label].argsort()[-2:]] = 0  # a linear head's gradient is its class's row
        p, muted = ((w[4] @ v + w[5]).softmax(0)[label] for v in (z[i], z[i] * masks[i].clone()))
        falls.append((p - muted).item())
    masks[np.argsort(falls)[:18]] = 1
    rsc.update(batch)
    assert_stepped(rsc.network, w, grad(xent((z * masks) @ w[4].T + w[5], y), w))
