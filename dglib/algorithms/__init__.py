"""One file per method, over one base class."""

from dglib.algorithms.base import Algorithm
from dglib.algorithms.cdann import CDANN
from dglib.algorithms.coral import CORAL
from dglib.algorithms.dann import DANN
from dglib.algorithms.doml import DOML
from dglib.algorithms.erm import ERM
from dglib.algorithms.groupdro import GroupDRO
from dglib.algorithms.metareg import MetaReg
from dglib.algorithms.mixup import Mixup
from dglib.algorithms.mldg import MLDG
from dglib.algorithms.mmd import MMD
from dglib.algorithms.mtl import MTL
from dglib.algorithms.rsc import RSC
from dglib.algorithms.sagnet import SagNet
from dglib.algorithms.yardsticks import Constant, Linear, Trees, Yardstick
from dglib.errors import DglibError, unknown

_ALL = ERM, DOML, MetaReg, MLDG, GroupDRO, Mixup, CORAL, MMD, DANN, CDANN, MTL, SagNet, RSC
ALGORITHMS: dict[str, type[Algorithm]] = {method.__name__.lower(): method for method in _ALL}
YARDSTICKS: dict[str, type[Algorithm]] = {"constant": Constant, "linear": Linear, "trees": Trees}


def find(algorithm: str | type[Algorithm]) -> type[Algorithm]:
    """The class for a name in any letter case. A subclass of `Algorithm` stands for itself."""
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        if algorithm.update is Algorithm.update and not issubclass(algorithm, Yardstick):
            raise DglibError(f"{algorithm.__name__} needs a method update(self, batch).")
        return algorithm
    name = str(algorithm).strip().lower().replace("-", "")
    if name not in (known := ALGORITHMS | YARDSTICKS):
        raise unknown("algorithm", algorithm, known)
    return known[name]


def head_name(algorithm: type[Algorithm]) -> str:
    """What a run stores of its classifier: "linear", or the algorithm whose code makes it."""
    maker = next(each for each in algorithm.__mro__ if "make_head" in vars(each))
    return "linear" if maker is Algorithm else name_of(maker)


def head_maker(head: str, own: type[Algorithm] | None) -> type[Algorithm]:
    """The class that makes a stored classifier. A user's has to be given as `own`."""
    head = "mtl" if head == "marginal" else head  # its name in format 1
    if head == "linear":
        return Algorithm
    if head in (known := ALGORITHMS | YARDSTICKS):
        return known[head]
    if own is None:
        raise DglibError(
            f"This run's classifier is made by {head}, and opening a run executes no stored code.\n"
            f"Give that class: dglib.Run.open(folder, algorithm={head.split()[0]})"
        )
    return own


def name_of(algorithm: type[Algorithm]) -> str:
    """The name in records. A user's class never takes the name of a built-in one."""
    name = algorithm.__name__.lower()
    if (ALGORITHMS | YARDSTICKS).get(name) is algorithm:
        return name
    return f"{algorithm.__name__} (custom)" if name in ALGORITHMS else algorithm.__name__
