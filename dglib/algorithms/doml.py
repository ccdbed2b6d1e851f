"""Discrepancy-optimal meta-learning.

An inner loop aligns the meta-sources, by lowering the Y-discrepancy among them. The outer step
moves the featurizer so that, after such an alignment, a domain left out of it lies close too.
Before predicting, a copy is aligned on all the sources.

Jia and Zhang, Discrepancy-optimal meta-learning for domain generalization; journal version in
Machine Learning 113, 2024. Line numbers are those of its Algorithms 1 and 2.
"""

import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import combinations, islice
from typing import Literal

import torch
from torch import Tensor

from dglib.algorithms.base import Algorithm, Batch, Losses
from dglib.discrepancy import BANDS, Adversarial, ClosedForm, Estimator
from dglib.episodes import Episodes
from dglib.hparams import LEARNING_RATES, Hparams, around, hparam, log_uniform, one_of
from dglib.models import Network


class DOMLHparams(Hparams):
    beta: float = hparam(1.0, search=around())
    estimator: Literal["closed-form", "critic", "ce-gap"] = hparam("closed-form", paper="ce-gap")
    root: Literal["clamp", "tangent"] = hparam("clamp")  # of the closed form's square
    inner: Literal["disc", "task", "disc+task"] = hparam("disc")
    outer: Literal["disc", "task", "none"] = hparam("disc")
    task_on: Literal["sources", "meta-sources"] = hparam("sources")
    meta_sources: tuple[int, ...] | None = hparam(None)  # allowed set sizes; None is 2 and up
    inner_steps: int = hparam(5)
    test_steps: int = hparam(15)
    inner_lr: float | None = hparam(None, search=LEARNING_RATES)  # None is `lr`
    critic_lr: float | None = hparam(None, search=LEARNING_RATES)  # None is `lr`
    critic_decay: float = hparam(0.0, search=log_uniform(-6, -2))
    adam_beta1: float = hparam(0.9, paper=0.5, search=one_of(0.0, 0.5), below=1)
    adam_beta2: float = hparam(0.999, paper=0.9, below=1)


class DOML(Algorithm):
    Hparams = DOMLHparams
    hp: DOMLHparams
    min_sources = 2

    def setup(self) -> None:
        hp, classes = self.hp, self.network.outputs
        self.episodes = Episodes(self.n_sources, hp.meta_sources)
        self.adapted = deepcopy(self.network.featurizer)  # ψ′, one buffer for every episode
        inner_lr = hp.rate(hp.inner_lr)
        self.inner_optimizer = self.adam(self.adapted.parameters(), lr=inner_lr, weight_decay=0)
        kinds = BANDS if self.network.task.name == "regression" else classes
        self.disc: Estimator = ClosedForm(kinds, tangent=hp.root == "tangent")
        if hp.estimator != "closed-form":
            lr = hp.rate(hp.critic_lr)
            shape = self.n_sources, self.adapted.width, classes
            self.disc = Adversarial(*shape, hp.estimator == "critic", lr, hp.critic_decay)
        if self.episodes.sizes == [1] and hp.inner == "disc" and hp.outer != "none":
            warnings.warn("One meta-source makes no pair: DOML skips its inner loop.", stacklevel=1)

    def update(self, batch: Batch) -> Losses:
        if self.hp.outer == "none":  # plain domain-invariant learning
            return self.align(batch, self.network, self.disc, self.optimizer)

        target, sources = self.episodes.draw(self.rng)  # line 2
        meta_sources, episode = batch.pick(sources), batch.pick([*sources, target])

        losses = {}
        self.restart_inner_loop()
        if len(sources) > 1 or self.hp.inner != "disc":
            for _ in range(self.hp.inner_steps):  # lines 3 and 4
                z = self.features(meta_sources, self.adapted)
                inner = self.inner_loss(z, meta_sources.y, sources, self.network, self.disc)
                self.descend(inner, self.inner_optimizer)
                losses["inner"] = inner

        if self.hp.outer == "disc":  # line 5
            z = self.features(episode, self.adapted)
            pairs = [(source, target) for source in sources]
            outer = self.disc(z, episode.y, [*sources, target], pairs).mean()
        else:
            outer = self.task_loss(self.adapted(batch.x[target]), batch.y[target])
        self.adapted.zero_grad()
        (self.hp.beta * outer).backward()

        # Line 6, first order: the gradient at ψ′ is applied to ψ. It joins the task gradient
        # in one Adam step, because an Adam of its own would divide β out again.
        self.optimizer.zero_grad()
        psi = self.network.featurizer.parameters()
        for weight, adapted in zip(psi, self.adapted.parameters(), strict=True):
            weight.grad, adapted.grad = adapted.grad, None
        labelled = batch if self.hp.task_on == "sources" else meta_sources
        task = self.task_loss(self.features(labelled), labelled.y)  # line 7
        task.backward()
        self.optimizer.step()  # lines 6 and 8
        return losses | {"task": task, "outer": outer}

    def predictor(self, batches: Iterator[Batch]) -> Network:
        """Algorithm 2, on copies of everything that it changes."""
        network, disc, optimizer = deepcopy((self.network, self.disc, self.optimizer))
        for batch in islice(batches, self.hp.test_steps):
            self.align(batch, network, disc, optimizer)
        return network

    def align(
        self, batch: Batch, network: Network, disc: Estimator, optimizer: torch.optim.Optimizer
    ) -> Losses:
        """Algorithm 2, lines 4 to 7: the inner objective and the task, on all the sources."""
        z = self.features(batch, network.featurizer)
        inner = self.inner_loss(z, batch.y, range(self.n_sources), network, disc)
        task = network.loss(network.classifier(z), batch.y).mean()
        self.descend(task + self.hp.beta * inner, optimizer)
        return {"task": task, "inner": inner}

    def inner_loss(
        self, z: Tensor, y: Tensor, domains: Sequence[int], network: Network, disc: Estimator
    ) -> Tensor:
        loss = z.new_zeros(())
        if "disc" in self.hp.inner and len(domains) > 1:
            loss = loss + disc(z, y, domains, list(combinations(domains, 2))).mean()
        if "task" in self.hp.inner:
            loss = loss + network.loss(network.classifier(z), y).mean()
        return loss

    @torch.no_grad()
    def restart_inner_loop(self) -> None:
        """ψ′ ← ψ, under an Adam that remembers nothing."""
        psi = self.network.featurizer.parameters()
        torch._foreach_copy_([*self.adapted.parameters()], [*psi])
        if memory := [t for state in self.inner_optimizer.state.values() for t in state.values()]:
            torch._foreach_zero_(memory)

    @classmethod
    def cost(cls, hp: DOMLHparams, n_sources: int) -> float:
        """The mean over episodes. The largest costs 2 + k(N-1)/N, for k inner steps."""
        episodes, passes = Episodes(n_sources, hp.meta_sources), 0.0
        for size, share in zip(episodes.sizes, episodes.shares, strict=True):
            inner = hp.inner_steps * size if size > 1 or hp.inner != "disc" else 0
            outer = size + 1 if hp.outer == "disc" else 1
            task = n_sources if hp.task_on == "sources" else size
            passes += share * (inner + outer + task) / n_sources
        return 1.0 if hp.outer == "none" else passes
