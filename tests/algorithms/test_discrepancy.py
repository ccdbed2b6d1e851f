import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from dglib.data.benchmarks.digits import embedded_digits, rotate
from dglib.discrepancy import Adversarial, ClosedForm, floor, measure

PAIR = [0, 1], [(0, 1)]


@pytest.fixture(scope="module")
def halves():
    images, labels = embedded_digits()

    def sample(half, angle=0, shift=0):
        x = torch.tensor(rotate(images[half::4], angle)).flatten(1) / 255
        return x, (torch.tensor(labels[half::4]).long() + shift) % 10

    return sample


def test_measure_is_at_its_floor_for_one_domain_and_grows_with_the_angle(halves):
    rng = np.random.default_rng(0)
    by_angle = [measure(halves(0), halves(1, angle), rng) for angle in (0, 10, 20, 45)]
    assert by_angle[0] < 0.08 and abs(by_angle[0] - floor(halves(0), rng)) < 0.06
    assert all(np.diff(by_angle) > 0.05)


def test_measure_is_large_when_only_the_labels_are_permuted(halves):
    assert measure(halves(0), halves(1, shift=1), np.random.default_rng(0)) > 0.7


@pytest.mark.parametrize("kind", ["closed-form", "critic", "ce-gap"])
def test_each_estimator_orders_no_shift_rotation_and_permuted_labels(halves, kind):
    def estimate(other):
        z, y = map(torch.stack, zip(halves(0), other, strict=True))
        if kind == "closed-form":
            return ClosedForm(10)(z, y, *PAIR).item()
        critic = Adversarial(2, 784, 10, kind == "critic", lr=0.01)
        return [critic(z, y, *PAIR).item() for _ in range(20)][-1]

    same, turned, permuted = map(estimate, (halves(1), halves(1, 30), halves(1, shift=1)))
    assert 1.5 * same < turned < permuted


def test_closed_form_equals_a_brute_force_sup():
    z, y = torch.randn(2, 6, 2), torch.randint(2, (2, 6))
    heads = F.normalize(torch.randn(500_000, 4), dim=1).view(-1, 2, 2)
    error = [-(heads[:, y[d]] * F.normalize(z[d], dim=1)).sum(2).mean(1) for d in range(2)]
    brute = (error[0] - error[1]).abs().max().item()
    exact = ClosedForm(2, unbiased=False)(z, y, *PAIR).item()
    assert brute <= exact + 1e-6 and brute == pytest.approx(exact, rel=1e-3)


def test_dropping_self_pairs_removes_the_small_batch_bias():
    z, y = torch.randn(4000, 8, 5) + 1, torch.randint(3, (4000, 8))
    layout = range(4000), [(i, i + 1) for i in range(0, 4000, 2)]
    assert abs(ClosedForm(3).squared(z, y, *layout).mean()) < 0.01
    assert ClosedForm(3, unbiased=False).squared(z, y, *layout).mean() > 0.15


@given(st.integers(0, 10_000))
def test_closed_form_is_a_pseudo_metric(seed):
    torch.manual_seed(seed)
    z, y = torch.randn(3, 5, 4), torch.randint(3, (3, 5))
    pairs = [(0, 1), (1, 0), (1, 2), (0, 2)]
    ab, ba, bc, ac = ClosedForm(3, unbiased=False)(z, y, range(3), pairs)
    assert ab == ba and ac <= ab + bc + 1e-6


@pytest.mark.parametrize("bounded", [True, False])
def test_a_critic_climbs_only_its_own_pair_and_reports_the_new_gap(bounded):
    critic = Adversarial(3, 4, 3, bounded, lr=0.01)
    z, y = torch.randn(2, 9, 4), torch.randint(3, (2, 9))

    def gap():
        p = critic.heads["0-2"](z).softmax(2).gather(2, y[..., None])
        error = (1 - p if bounded else -p.log()).mean((1, 2))
        return abs(error[0] - error[1]).item()

    before, other = gap(), critic.heads["0-1"].weight.clone()
    assert critic(z, y, [2, 0], [(2, 0)]).item() == pytest.approx(gap(), abs=1e-6)
    assert gap() > before and torch.equal(other, critic.heads["0-1"].weight)
