"""Names that have moved since a release, at the places where its notebooks import them."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED = {  # a module, or "module:name"
    "dglib.data.digits": "dglib.data.benchmarks.digits",
    "dglib.data.images:decode": "dglib.data.images.decoding:decode",
    "dglib.study.claims": "dglib.reproduction.claims",
    "dglib.study.experiments": "dglib.reproduction.experiments",
    "dglib.study.hull": "dglib.reproduction.hull",
    "dglib.study.published": "dglib.reproduction.published",
    "dglib.study.tables": "dglib.reports.tables",
}


def moved_name(module: str, name: str) -> Any:
    """For the `__getattr__` of a module that a name has left."""
    if f"{module}:{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, new_name = MOVED[f"{module}:{name}"].split(":")
    return getattr(import_module(home), new_name)


class MovedModules(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(MOVED[module.__name__])
