"""Meta-learning for domain generalization. docs/python.md describes each name below."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from dglib.user_code.files import UserFiles

__version__ = "0.2.0"
sys.meta_path.append(UserFiles())

if TYPE_CHECKING:
    from dglib.algorithms import Algorithm as Algorithm
    from dglib.data.catalog import load as load
    from dglib.data.domains import Domains as Domains
    from dglib.errors import DglibError as DglibError
    from dglib.estimators import DomainClassifier as DomainClassifier
    from dglib.estimators import DomainRegressor as DomainRegressor
    from dglib.fitting.fit import fit as fit
    from dglib.hparams import Hparams as Hparams
    from dglib.hparams import hparam as hparam
    from dglib.sweeps import Study as Study
    from dglib.sweeps import sweep as sweep
    from dglib.tracking import TensorBoard as TensorBoard
    from dglib.training.run import Run as Run
    from dglib.training.train import train as train

# Imported on first use, so that `dglib --help` and `dglib report` do not wait for torch.
_HOMES = {
    "Algorithm": "algorithms",
    "DglibError": "errors",
    "DomainClassifier": "estimators",
    "DomainRegressor": "estimators",
    "Domains": "data.domains",
    "Hparams": "hparams",
    "Run": "training.run",
    "Study": "sweeps",
    "TensorBoard": "tracking",
    "fit": "fitting.fit",
    "hparam": "hparams",
    "load": "data.catalog",
    "sweep": "sweeps",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dglib' has no attribute {name!r}")
    return getattr(import_module(f"dglib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
