"""What the methods share that begin as ERM, or nearly so, and bring in their penalty later.

DomainBed counts that time in steps of a run of 5,000. Here it is a share, so it suits any run.
"""

from dglib.algorithms.base import Algorithm
from dglib.hparams import log_uniform

ONE_TO_10_000_STEPS = log_uniform(-3.699, 0.301)


class WarmedUp(Algorithm):
    def past_warm_up(self) -> bool:
        """Call it in each step. Adam is reset at the switch, since the gradient's size jumps."""
        switch = round(self.hp.warm_up * self.steps)
        if self.step == switch:
            self.switch()
        return self.step >= switch

    def switch(self) -> None:
        self.optimizer.state.clear()
