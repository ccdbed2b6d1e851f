"""Empirical risk minimisation: pool the sources and minimise the task loss.

Vapnik, An overview of statistical learning theory, 1999.
"""

from dglib.algorithms.base import Algorithm, Batch, Losses


class ERM(Algorithm):
    def update(self, batch: Batch) -> Losses:
        task = self.task_loss(self.features(batch), batch.y)
        self.descend(task)
        return {"task": task}
