"""IRM and the ten methods beside it, each against a calculation of its own."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import assert_stepped, feats, grad, leaves, loss, tiny, with_maps, xent
from scipy import optimize, stats

import dglib
from dglib.algorithms import find
from dglib.algorithms.eqrm import quantile
from dglib.algorithms.selfreg import partners
from dglib.data.batches import Batch
from dglib.models import Architecture
from dglib.models.factories import Factory


def logits(w, x):
    return feats(w, x) @ w[4].T + w[5]


def risks(w, batch):
    return torch.stack([loss(w, x, y) for x, y in zip(*batch, strict=True)])


def assert_descends(name, objective, lr=1e-3, **settings):
    algorithm, batch = tiny(name, **settings)
    w = leaves(algorithm.network)
    algorithm.update(batch)
    assert_stepped(algorithm.network, w, grad(objective(w, batch), w), lr)


@pytest.mark.parametrize("warm_up, weight", [(0, 7), (0.5, 1)])
def test_irm(warm_up, weight):
    def slope(out, y):  # of the cross-entropy of s · out, at s = 1
        return ((out.softmax(1) * out).sum(1) - out[range(len(y)), y]).mean()

    def objective(w, batch):
        both = zip(logits(w, batch.x), batch.y, strict=True)
        penalty = sum(slope(out[::2], y[::2]) * slope(out[1::2], y[1::2]) for out, y in both) / 3
        return risks(w, batch).mean() + weight * penalty

    assert_descends("irm", objective, weight=7, warm_up=warm_up)


def test_vrex():
    def objective(w, batch):
        r = risks(w, batch)
        return r.mean() + 7 * (r.square().mean() - r.mean() ** 2)

    assert_descends("vrex", objective, weight=7, warm_up=0)


def test_adam_forgets_at_the_end_of_the_warm_up():
    algorithm, batch = tiny("vrex", warm_up=0.3)  # of ten steps
    counts = []
    for algorithm.step in range(5):
        algorithm.update(batch)
        counts.append(int(next(iter(algorithm.optimizer.state.values()))["step"]))
    assert counts == [1, 2, 3, 1, 2]


def test_sd():
    def objective(w, batch):
        return loss(w, *batch) + 0.3 * logits(w, batch.x).square().sum() / (24 * 3)

    assert_descends("sd", objective, weight=0.3)


def test_andmask():
    algorithm, batch = tiny("andmask")
    w, expected = leaves(algorithm.network), []
    for a, b, c in zip(*(grad(risk, w) for risk in risks(w, batch)), strict=True):
        agreed = ((a > 0) & (b > 0) & (c > 0)) | ((a < 0) & (b < 0) & (c < 0))
        expected.append(agreed * (a + b + c) / 3 * agreed.numel() / max(1, agreed.sum()))
    algorithm.update(batch)
    assert_stepped(algorithm.network, w, expected)
    assert 0 < expected[0].count_nonzero() < expected[0].numel()


def test_fish_keeps_a_share_of_a_walk_through_the_sources():
    algorithm, batch = tiny("fish", optimizer="sgd", adam_beta1=0, lr=0.1, meta_lr=0.25)
    start = w = leaves(algorithm.network)
    for x, y in zip(*batch, strict=True):
        w = [each - 0.1 * g for each, g in zip(w, grad(loss(w, x, y), w), strict=True)]
    algorithm.update(batch)
    expected = [a + (b - a) / 4 for a, b in zip(start, w, strict=True)]
    torch.testing.assert_close(leaves(algorithm.network), expected)


def test_fishr_against_one_gradient_per_example():
    def objective(w, batch):
        variances = []
        for xs, ys in zip(*batch, strict=True):
            each = (loss(w, x, y) for x, y in zip(xs, ys, strict=True))
            found = (torch.autograd.grad(one, w[4:], create_graph=True) for one in each)
            rows = torch.stack([torch.cat([g.flatten() for g in pair]) for pair in found])
            variances.append(rows.var(0, correction=0))
        mean = sum(variances) / 3
        return loss(w, *batch) + 50 * sum((v - mean).square().mean() for v in variances) / 3

    assert_descends("fishr", objective, weight=50, warm_up=0)


def test_selfreg(monkeypatch):
    algorithm, batch = tiny("selfreg")
    w, y = leaves(algorithm.network), batch.y.flatten()
    first, second = drawn = partners(y), partners(y)
    assert all(torch.equal(y[p], y) and sorted(p.tolist()) == [*range(24)] for p in drawn)
    assert not torch.equal(first, second)
    left = iter(drawn)
    monkeypatch.setattr("dglib.algorithms.selfreg.partners", lambda _: next(left))
    share = deepcopy(algorithm.rng).beta(0.5, 0.5)
    z, out = feats(w, batch.x.flatten(0, 1)), logits(w, batch.x.flatten(0, 1))
    pull = 0
    for weight, own, other in (1, out, out), (0.3, z, algorithm.projection(z)):
        mixed = torch.lerp(other[second], other[first], share)
        gaps = share * (own - other[first]) ** 2 + (1 - share) * (own - mixed) ** 2
        pull = pull + weight * gaps.mean()
    task = xent(out, y)
    algorithm.update(batch)
    assert_stepped(algorithm.network, w, grad(task + min(1, task.item()) * pull, w))


def test_eqrms_quantile_is_scipys_and_its_exact_form_has_the_true_gradient():
    def expected(values):
        density = stats.gaussian_kde(values, 1.06 * len(values) ** -0.2)
        return optimize.brentq(lambda t: density.integrate_box_1d(-np.inf, t) - 0.8, -9, 9)

    values = torch.tensor([0.3, 1.1, 0.7, 0.2], dtype=torch.float64, requires_grad=True)
    plain = values.detach().numpy()
    for exact in False, True:
        assert quantile(values, 0.8, exact).item() == pytest.approx(expected(plain))
    (found,) = torch.autograd.grad(quantile(values, 0.8, True), values)
    np.testing.assert_allclose(found, optimize.approx_fprime(plain, expected, 1e-6), atol=1e-4)
    assert quantile(torch.ones(3), 0.8, False) == 1


def test_eqrm_is_erm_at_first_and_then_takes_smaller_steps():
    assert_descends("eqrm", lambda w, batch: loss(w, *batch))
    late = {"warm_up": 0, "late_lr_factor": 0.1}
    assert_descends("eqrm", lambda w, batch: quantile(risks(w, batch), 0.75, False), 1e-4, **late)


def built(name, backbone, **settings):
    method = find(name)
    network = Architecture(backbone, (4,), 3, 6).build(False, extend=method.extend_featurizer)
    hp = method.Hparams.parse(settings)
    batch = Batch(torch.randn(3, 8, 4) + torch.arange(3)[:, None, None], torch.randint(3, (3, 8)))
    return method(network, hp, 3, 10, np.random.default_rng(0)), batch


@pytest.mark.parametrize("form", ["domainbed", "original"])
def test_arm_gives_each_source_its_own_context_as_further_inputs(form):
    algorithm, batch = built("arm", "mlp", form=form)
    before, losses = deepcopy(algorithm.network), []
    layer, rest = before.featurizer.body[1], before.featurizer.body[2:]
    for x, y in zip(*batch, strict=True):
        joined = torch.cat([x, layer.context(x).mean(0).expand(8, -1)], dim=1)
        hidden = joined @ torch.cat([layer.first.weight, layer.side.weight], 1).T + layer.first.bias
        losses.append(xent(before.classifier(rest(hidden)), y))
        torch.testing.assert_close(before(x), before.classifier(rest(hidden)))
    torch.testing.assert_close(algorithm.update(batch)["task"], sum(losses) / 3)
    unmoved = torch.equal(algorithm.first_layer.context[0].weight, layer.context[0].weight)
    assert unmoved == (form == "domainbed")


def test_arm_is_not_shown_batches_of_one_class():
    y = np.tile(np.repeat([0, 1], 1024), 2)
    data = dglib.Domains.from_arrays(y[:, None] * 1.0, y, np.repeat([0, 1], 2048))
    run = dglib.train(data, "1", "arm", steps=1, progress=False)
    means = []
    run.network.featurizer.register_forward_pre_hook(lambda _, x: means.append(x[0].mean().item()))
    run.predict(data.x[:2048])
    assert len(means) == 4 and all(0.4 < mean < 0.6 for mean in means)


def test_mixstyle_mixes_two_examples_statistics_and_keeps_the_content():
    algorithm, _ = built("mixstyle", Factory.of(with_maps), alpha=1)
    maps = torch.randn(6, 2, 9, 9) * torch.rand(6, 2, 1, 1).add(1) + torch.randn(6, 2, 1, 1)
    with torch.random.fork_rng():
        partner = torch.rand(6).argsort()
    share = torch.tensor(deepcopy(algorithm.rng).beta(1, 1, (6, 1))).float()
    mixed = algorithm.mix(maps)
    for statistic in torch.mean, torch.std:
        own = statistic(maps, (2, 3))
        expected = share * own + (1 - share) * own[partner]
        torch.testing.assert_close(statistic(mixed, (2, 3)), expected)
    assert np.corrcoef(maps[3, 1].flatten(), mixed[3, 1].flatten())[0, 1] == pytest.approx(1)


def test_mixstyle_is_erm_unless_it_mixes():
    for chance in 0, 1:
        algorithm, batch = built("mixstyle", Factory.of(with_maps), chance=chance, alpha=5)
        plain = algorithm.task_loss(algorithm.features(batch), batch.y)
        assert torch.equal(algorithm.update(batch)["task"], plain) == (chance == 0)


def test_miro_is_a_gaussians_log_likelihood_of_the_pretrained_maps():
    algorithm, batch = built("miro", Factory.of(with_maps))
    body, x = algorithm.network.featurizer.body, batch.x.flatten(0, 1)
    pretrained = deepcopy(body)
    body[1].weight.data += 0.2
    expected = 0
    for end in 3, 5:
        likelihood = torch.distributions.Normal(body[:end](x), math.sqrt(0.1))
        expected += -likelihood.log_prob(pretrained[:end](x)).mean() - math.log(2 * math.pi) / 2
    before = algorithm.raw_variances[0].clone()
    torch.testing.assert_close(algorithm.train().update(batch)["penalty"], expected)
    assert (algorithm.raw_variances[0] - before).abs().max().item() == pytest.approx(0.01, 0.01)
    torch.testing.assert_close(leaves(algorithm.pretrained), leaves(pretrained))


@pytest.mark.parametrize("name, kind", [("sgd", torch.optim.SGD), ("adamw", torch.optim.AdamW)])
def test_the_other_optimisers_are_torchs(name, kind):
    algorithm, batch = tiny("erm", optimizer=name, weight_decay=0.3, lr=0.05)
    w = leaves(algorithm.network)
    theirs = kind(w, lr=0.05, weight_decay=0.3, **{"momentum": 0.9} if name == "sgd" else {})
    for _ in range(3):
        algorithm.update(batch)
        theirs.zero_grad()
        loss(w, *batch).backward()
        theirs.step()
    torch.testing.assert_close(leaves(algorithm.network), w)
