"""Y-discrepancy: disc(S, T) = sup over classifiers g of |err_T(g∘f) - err_S(g∘f)|.

The estimators are differentiable and are for training. `measure` is for figures and claims.
"""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dglib.errors import DglibError
from dglib.tasks import cross_entropy, squared_error

Pairs = Sequence[tuple[int, int]]
Sample = tuple[Tensor, Tensor]  # features (n, d) and labels (n,)
BANDS = 5  # of a regression's labels


def as_classes(y: Tensor) -> Tensor:
    """Standardised labels as one of BANDS ranges, which are about equally likely if y is normal."""
    return (1.8 * y + BANDS / 2).floor().clamp(0, BANDS - 1).long() if y.is_floating_point() else y


class Estimator(nn.Module):
    def forward(self, z: Tensor, y: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
        """One discrepancy per pair of domains.

        z is (len(domains), n, d) and y is (len(domains), n); row k is of domain `domains[k]`.
        """
        raise NotImplementedError


def _sides(values: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
    """Per-domain values laid out as (pair, side, ...), with no index tensor to upload."""
    of = dict(zip(domains, values.unbind(), strict=True))
    return torch.stack([of[d] for pair in pairs for d in pair]).unflatten(0, (len(pairs), 2))


def _squared_distances(points: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
    if len(pairs) <= 4 * len(domains):
        a, b = _sides(points, domains, pairs).unbind(1)
        return (a - b).square().sum(1)
    # Many pairs: from the inner products, since a copy of both points per pair takes gigabytes.
    row = {domain: i for i, domain in enumerate(domains)}
    i, j = torch.tensor([(row[a], row[b]) for a, b in pairs], device=points.device).unbind(1)
    products = points @ points.T
    return products[i, i] + products[j, j] - 2 * products[i, j]


def class_means(z: Tensor, y: Tensor, classes: int) -> Tensor:
    """The mean of z · [y = c] for each class c: (..., n, d) to (..., classes · d)."""
    is_class = y[..., None, :] == torch.arange(classes, device=y.device)[:, None]
    return (is_class.to(z.dtype) @ z).flatten(-2) / z.shape[-2]


class ClosedForm(Estimator):
    """With the loss -⟨W_y, z/|z|⟩ and |W| ≤ 1, the sup is |M_S - M_T|.

    Row c of M is the mean of z/|z| · [y = c]. `unbiased` drops each example's product with
    itself from the square, which otherwise adds about 2/n to it.

    That square can be negative. Held at a floor, it then has no gradient. With `tangent`, the
    root is replaced by its tangent at the square with self-pairs, and always has one.
    """

    FLOOR = 1e-4  # of the square, which can be negative, and whose root is steep near zero

    def __init__(self, classes: int, unbiased: bool = True, tangent: bool = False) -> None:
        super().__init__()
        self.classes, self.unbiased, self.tangent = classes, unbiased, tangent

    def squared(self, z: Tensor, y: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
        return self._squares(z, y, domains, pairs)[0]

    def _squares(
        self, z: Tensor, y: Tensor, domains: Sequence[int], pairs: Pairs
    ) -> tuple[Tensor, Tensor]:
        """The estimate, and the square with self-pairs."""
        n = z.shape[1]
        z = F.normalize(z, dim=-1)
        means = class_means(z, as_classes(y), self.classes)
        square = _squared_distances(means, domains, pairs)
        if not self.unbiased:
            return square, square
        self_pairs = (z.square().sum((1, 2)) / n - means.square().sum(1)) / (n - 1)
        return square - _sides(self_pairs, domains, pairs).sum(1), square

    def forward(self, z: Tensor, y: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
        square, with_self_pairs = self._squares(z, y, domains, pairs)
        if not self.tangent:
            return square.clamp(min=self.FLOOR).sqrt()
        touching = with_self_pairs.detach().clamp(min=self.FLOOR).sqrt()
        return (square / touching + touching) / 2


class Adversarial(Estimator):
    """One persistent linear head per unordered pair, which climbs the gap by a step per call.

    Its loss is 1 - p(true class) if `bounded`, else the cross-entropy. In regression those are
    1 - exp(-squared error), and the squared error.
    """

    MADE_AT_ONCE = 45  # the pairs of ten domains. Any other head is made when it is first used.

    def __init__(
        self,
        n_domains: int,
        width: int,
        classes: int,
        bounded: bool,
        lr: float,
        decay: float = 0,
        beta1: float = 0.5,
        climbs_mean: bool = False,  # over the pairs of a call, and not their sum
    ) -> None:
        super().__init__()
        self.bounded, self.climbs_mean = bounded, climbs_mean
        pairs = islice(combinations(range(n_domains), 2), self.MADE_AT_ONCE)
        self.heads = nn.ModuleDict({f"{i}-{j}": nn.Linear(width, classes) for i, j in pairs})
        self.optimizer = torch.optim.Adam(
            self.parameters(), lr, betas=(beta1, 0.9), weight_decay=decay, fused=True
        )

    def _head(self, name: str) -> nn.Module:
        if name not in self.heads:
            like: Any = self.heads["0-1"]
            self.heads[name] = nn.Linear(like.in_features, like.out_features).to(like.weight)
            self.optimizer.param_groups[0]["params"] += self.heads[name].parameters()
        return self.heads[name]

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for key in state:
            if key.startswith(f"{prefix}heads."):
                self._head(key.split(".")[-2])
        super()._load_from_state_dict(state, prefix, *rest)

    def gaps(self, z: Tensor, y: Tensor, pairs: Pairs) -> Tensor:
        """z is (pair, side, n, d) and y is (pair, side, n)."""
        heads = [self._head(f"{min(pair)}-{max(pair)}") for pair in pairs]
        logits = torch.stack([head(rows) for head, rows in zip(heads, z, strict=True)])
        loss = (squared_error if y.is_floating_point() else cross_entropy)(logits, y)
        error = (1 - torch.exp(-loss) if self.bounded else loss).mean(2)
        return (error[:, 0] - error[:, 1]).abs()

    def forward(self, z: Tensor, y: Tensor, domains: Sequence[int], pairs: Pairs) -> Tensor:
        z, y = _sides(z, domains, pairs), _sides(y, domains, pairs)
        self.optimizer.zero_grad()
        gaps = self.gaps(z.detach(), y, pairs)
        (-(gaps.mean() if self.climbs_mean else gaps.sum())).backward()
        self.optimizer.step()
        return self.gaps(z, y, pairs)


def measure(a: Sample, b: Sample, rng: np.random.Generator, steps: int = 100) -> float:
    """The held-out 0-1 discrepancy between two samples of features.

    A fresh linear head is fitted on half of each sample to be right on one and wrong on the
    other, once for each sign. The larger gap on the other halves is the result.
    """
    if min(len(a[1]), len(b[1])) < 2:
        raise DglibError("Measuring a discrepancy takes at least 2 examples on each side.")
    (fit_a, score_a), (fit_b, score_b) = halves(a, rng), halves(b, rng)
    pooled = torch.cat([fit_a[0], fit_b[0]])
    centre, spread = pooled.mean(0), pooled.var(0).sum().sqrt().clamp(min=1e-12)
    classes = max(2, int(max(as_classes(y).max() for _, y in (a, b))) + 1)
    weight = torch.zeros(2, classes, pooled.shape[1], requires_grad=True)  # a head per sign
    bias = torch.zeros(2, classes, 1, requires_grad=True)

    def logits(sample: Sample) -> Tensor:  # (sign, class, n)
        return weight @ ((sample[0] - centre) / spread).T + bias

    def log_right_and_wrong(sample: Sample) -> tuple[Tensor, Tensor]:
        log_p, true = logits(sample).log_softmax(1), F.one_hot(sample[1], classes).T
        return (log_p * true).sum(1).mean(1), (log_p - 1e4 * true).logsumexp(1).mean(1)

    optimizer = torch.optim.Adam([weight, bias], lr=0.1)
    with torch.enable_grad():
        for _ in range(steps):
            (right_a, wrong_a), (right_b, wrong_b) = map(log_right_and_wrong, (fit_a, fit_b))
            optimizer.zero_grad()
            (-(right_a[0] + wrong_b[0] + right_b[1] + wrong_a[1])).backward()
            optimizer.step()
    error_a, error_b = ((logits(s).argmax(1) != s[1]).float().mean(1) for s in (score_a, score_b))
    return float((error_a - error_b).abs().max())


def floor(sample: Sample, rng: np.random.Generator) -> float:
    """What `measure` reports when there is no shift: two halves of one domain."""
    return measure(*halves(sample, rng), rng)


def halves(sample: Sample, rng: np.random.Generator) -> tuple[Sample, Sample]:
    z, y = sample[0].detach().float().cpu(), as_classes(sample[1].cpu())
    first, second = torch.from_numpy(rng.permutation(len(y))).tensor_split(2)
    return (z[first], y[first]), (z[second], y[second])
