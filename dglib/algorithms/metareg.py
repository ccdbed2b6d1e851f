"""MetaReg: learn a regulariser under which training on one domain helps another.

The regulariser is R(θ) = Σ φᵢ|θᵢ|. While a task network per source is trained, φ descends the
loss on one domain after a few regularised steps on another. A fresh network is then trained on
all the sources with φ fixed.

Balaji, Sankaranarayanan and Chellappa, MetaReg: towards domain generalization using
meta-regularization, NeurIPS 2018.
"""

from collections.abc import Iterable
from copy import deepcopy
from typing import Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.hparams import Hparams, around, hparam
from dglib.models.featurizer import trainable


class MetaRegHparams(Hparams):
    regularize: Literal["classifier", "network"] = hparam("classifier")
    all_but_one: bool = hparam(False)
    unroll: int = hparam(3, least=1)
    inner_lr: float = hparam(0.05, paper=5e-4, search=around())
    phi_init: float = hparam(1e-5, search=around())
    phi_lr: float = hparam(1e-5, search=around())
    meta_fraction: float = hparam(0.5)  # steps that learn φ, per final step; 0 is plain L1
    phi: Literal["learnt", "mean", "shuffled"] = hparam("learnt")  # the last two are controls


class MetaReg(Algorithm):
    Hparams = MetaRegHparams
    hp: MetaRegHparams
    min_sources = 2

    def setup(self) -> None:
        whole = self.second_order = self.hp.regularize == "network"
        self.preparation_steps = round(self.hp.meta_fraction * self.steps)
        # All start from the final network's first weights, so φᵢ means the same unit in each.
        self.shared = None if whole else deepcopy(self.network.featurizer)
        self.tasks = nn.ModuleList(deepcopy(self.task_network) for _ in range(self.n_sources))
        trained = (
            self._parameter_groups(self.shared, self.tasks)
            if self.shared
            else self.tasks.parameters()
        )
        self.task_optimizer = self._make_optimizer(trained)
        weights = penalised(trainable(self.task_network).values())
        self.phi = nn.ParameterList(torch.full_like(w, self.hp.phi_init) for w in weights)
        self.phi_optimizer = self.adam(self.phi.parameters(), lr=self.hp.phi_lr, weight_decay=0)

    @property
    def task_network(self) -> nn.Module:
        return self.network if self.hp.regularize == "network" else self.network.classifier

    def prepare(self, batch: Batch) -> Losses:
        inputs = Batch(self.features(batch, self.shared), batch.y) if self.shared else batch
        own = [self.training_data(inputs, i) for i in range(self.n_sources)]
        pairs = zip(self.tasks, own, strict=True)
        each = [self.network.loss(task(x), y).mean() for task, (x, y) in pairs]
        supervised = torch.stack(each).mean()
        self.descend(supervised, self.task_optimizer)

        a, b = self.rng.permutation(self.n_sources)[:2].tolist()
        meta = self.meta_loss(
            Batch(inputs.x.detach(), inputs.y), a, a if self.hp.all_but_one else b
        )
        self.phi_optimizer.zero_grad()
        meta.backward(inputs=list(self.phi))
        self.phi_optimizer.step()
        for phi in self.phi:  # a negative φ would reward a weight for growing without end
            phi.detach().clamp_(min=0)
        if self.step == -1 and self.hp.phi != "learnt":  # the last step of the preparation
            self.replace_phi_by_control()
        return {"supervised": supervised, "meta": meta}

    @torch.no_grad()
    def replace_phi_by_control(self) -> None:
        """Keep how large the learnt φ is, and forget which weight each entry belongs to."""
        mean = torch.cat([phi.flatten() for phi in self.phi]).mean()
        for phi in self.phi:
            if self.hp.phi == "mean":
                phi.fill_(mean)
            else:
                phi.copy_(phi.flatten()[self.rng.permutation(phi.numel())].view(phi.shape))

    def meta_loss(self, inputs: Batch, a: int, b: int) -> Tensor:
        """L_b after `unroll` SGD steps of task network a on L_a + R, differentiable in φ."""
        task, (x, y) = self.tasks[a], self.training_data(inputs, a)
        theta = trainable(task)
        for _ in range(self.hp.unroll):
            loss = self.network.loss(functional_call(task, theta, x), y).mean()
            loss = loss + self.penalty(theta.values(), self.phi)
            grads = torch.autograd.grad(
                loss, list(theta.values()), create_graph=True, materialize_grads=True
            )
            steps = zip(theta.items(), grads, strict=True)
            theta = {name: weight - self.hp.inner_lr * g for (name, weight), g in steps}
        return self.network.loss(functional_call(task, theta, inputs.x[b]), inputs.y[b]).mean()

    def update(self, batch: Batch) -> Losses:
        task = self.task_loss(self.features(batch), batch.y)
        theta = trainable(self.task_network).values()
        penalty = self.penalty(theta, (p.detach() for p in self.phi))
        self.descend(task + penalty)
        return {"task": task, "penalty": penalty}

    def training_data(self, inputs: Batch, i: int) -> tuple[Tensor, Tensor]:
        """What task network i learns from: domain i, or every domain but i."""
        others = [d for d in range(self.n_sources) if d != i]
        x, y = inputs.pick(others if self.hp.all_but_one else [i])
        return x.flatten(0, 1), y.flatten()

    @staticmethod
    def penalty(theta: Iterable[Tensor], phi: Iterable[Tensor]) -> Tensor:
        terms = [(p * w.abs()).sum() for p, w in zip(phi, penalised(theta), strict=True)]
        return torch.stack(terms).sum()

    @classmethod
    def cost(cls, hp: MetaRegHparams, n_sources: int) -> float:
        seen = n_sources - 1 if hp.all_but_one else 1
        unrolled = seen + (3 * hp.unroll * seen + 1) / n_sources  # a second-order pass counts 3
        return 1 + hp.meta_fraction * (unrolled if hp.regularize == "network" else 1)


def penalised(parameters: Iterable[Tensor]) -> list[Tensor]:
    """The weights, without biases and norm scales."""
    return [p for p in parameters if p.ndim > 1]
