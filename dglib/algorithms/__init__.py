"""One file per method, over one base class."""

from importlib import import_module

from dglib.algorithms.andmask import ANDMask
from dglib.algorithms.arm import ARM
from dglib.algorithms.base import Algorithm
from dglib.algorithms.cdann import CDANN
from dglib.algorithms.coral import CORAL
from dglib.algorithms.dann import DANN
from dglib.algorithms.doml import DOML
from dglib.algorithms.eqrm import EQRM
from dglib.algorithms.erm import ERM
from dglib.algorithms.erm_plus_plus import ERMPlusPlus
from dglib.algorithms.fish import Fish
from dglib.algorithms.fishr import Fishr
from dglib.algorithms.groupdro import GroupDRO
from dglib.algorithms.irm import IRM
from dglib.algorithms.metareg import MetaReg
from dglib.algorithms.miro import MIRO
from dglib.algorithms.mixstyle import MixStyle
from dglib.algorithms.mixup import Mixup
from dglib.algorithms.mldg import MLDG
from dglib.algorithms.mmd import MMD
from dglib.algorithms.mtl import MTL
from dglib.algorithms.rsc import RSC
from dglib.algorithms.sagnet import SagNet
from dglib.algorithms.sd import SD
from dglib.algorithms.selfreg import SelfReg
from dglib.algorithms.vrex import VREx
from dglib.errors import DglibError, unknown
from dglib.storage.user_code import load_named, names_a_file

_FIRST = ERM, DOML, MetaReg, MLDG, GroupDRO, Mixup, CORAL, MMD, DANN, CDANN, MTL, SagNet, RSC
_ALL = *_FIRST, IRM, VREx, ARM, SD, ANDMask, Fish, Fishr, SelfReg, EQRM, MixStyle, MIRO
ALGORITHMS: dict[str, type[Algorithm]] = {method.__name__.lower(): method for method in _ALL}
ALGORITHMS["erm++"] = ERMPlusPlus
# The seam to `fit`: a yardstick's module is imported only when it is asked for by name.
YARDSTICKS, _YARDSTICKS_HOME = ("constant", "linear", "trees"), "dglib.fitting.yardsticks"


def names() -> list[str]:
    return [*ALGORITHMS, *YARDSTICKS]


def find(algorithm: str | type[Algorithm]) -> type[Algorithm]:
    """The class for a name in any letter case, for "file.py:Class", or for itself."""
    if names_a_file(algorithm):
        spec, algorithm = algorithm, load_named(str(algorithm), "class")
        if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
            raise DglibError(f"{spec} is not a subclass of dglib.Algorithm.")
    if isinstance(algorithm, type) and issubclass(algorithm, Algorithm):
        if algorithm.update is Algorithm.update and not algorithm.plan_class:
            raise DglibError(f"{algorithm.__name__} needs a method update(self, batch).")
        return algorithm
    name = str(algorithm).strip().lower().replace("-", "")
    if name not in names():
        raise unknown("algorithm", algorithm, names())
    return ALGORITHMS.get(name) or getattr(import_module(_YARDSTICKS_HOME), name.title())


def head_name(algorithm: type[Algorithm]) -> str:
    """What a run stores of its classifier: "linear", or the algorithm that shapes its network."""
    shaping = {"make_head", "extend_featurizer"}
    maker = next(each for each in algorithm.__mro__ if shaping & vars(each).keys())
    return "linear" if maker is Algorithm else name_of(maker)


def head_maker(head: str, own: type[Algorithm] | None) -> type[Algorithm]:
    """The class that makes a stored classifier. A user's has to be given as `own`."""
    if head == "linear":
        return Algorithm
    if head in names():
        return find(head)
    if own is None:
        raise DglibError(
            f"This run's classifier is made by {head}, and opening a run executes no stored code.\n"
            f"Give that class: dglib.Run.open(folder, algorithm={head.split()[0]}), "
            f"or --algorithm FILE.py:{head.split()[0]}"
        )
    return own


def title_of(algorithm: type[Algorithm]) -> str:
    """The name that people read."""
    return "ERM++" if algorithm is ERMPlusPlus else algorithm.__name__


def name_of(algorithm: type[Algorithm]) -> str:
    """The name in records. A user's class never takes the name of a built-in one."""
    name = title_of(algorithm).lower()
    if name in names() and find(name) is algorithm:
        return name
    # Beside a later built-in, a user's `IRM` keeps the name that its folders already hold.
    taken = ALGORITHMS.get(name) in _FIRST or algorithm.__name__ in ALGORITHMS
    return f"{algorithm.__name__} (custom)" if taken else algorithm.__name__
