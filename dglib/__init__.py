"""Meta-learning for domain generalization. docs/python.md describes each name below."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dglib.algorithms import Algorithm as Algorithm
    from dglib.data.catalog import load as load
    from dglib.data.domains import Domains as Domains
    from dglib.errors import DglibError as DglibError
    from dglib.hparams import Hparams as Hparams
    from dglib.hparams import hparam as hparam
    from dglib.study.study import Study as Study
    from dglib.study.sweeps import sweep as sweep
    from dglib.training.loop import train as train
    from dglib.training.run import Run as Run

# Imported on first use, so that `dglib --help` and `dglib report` do not wait for torch.
_HOMES = {
    "Algorithm": "algorithms",
    "DglibError": "errors",
    "Domains": "data.domains",
    "Hparams": "hparams",
    "Run": "training.run",
    "Study": "study.study",
    "hparam": "hparams",
    "load": "data.catalog",
    "sweep": "study.sweeps",
    "train": "training.loop",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dglib' has no attribute {name!r}")
    return getattr(import_module(f"dglib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
