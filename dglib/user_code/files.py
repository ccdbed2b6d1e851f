"""`file.py:name`, as a command line names a class or a factory.

The file becomes a module whose name holds its path and a digest of its text. So a worker that
unpickles one of its classes imports the same file, and an edited file is another module.
"""

import hashlib
import os
import re
import sys
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from traceback import walk_tb
from types import CodeType
from typing import Any

from dglib.errors import DglibError, some

PREFIX = "_dglib_file_"


def names_a_file(spec: object) -> bool:
    return isinstance(spec, str) and bool(re.search(r"\.py(:|$)", spec.strip()))


def load_named(spec: str, kind: str) -> Any:
    """An error inside the file keeps its traceback. `kind` is what the name should stand for."""
    file, _, name = spec.strip().rpartition(".py")
    path, name = Path(f"{file}.py").expanduser().resolve(), name.removeprefix(":")
    if not path.is_file():
        raise DglibError(f"There is no file {path}, in which to find the {kind}.")
    module = import_module(f"{PREFIX}{_digest(path)}_{os.fsencode(path).hex()}")
    if not name or not hasattr(module, name):
        defined = vars(module).items()
        own = [key for key, value in defined if getattr(value, "__module__", "") == module.__name__]
        raise DglibError(
            f"{path} has no {kind} {name!r}. Write {path.name}:NAME, "
            f"with one that it defines: {some(own, 9) or 'it has none'}."
        )
    return getattr(module, name)


def passed_through_a_file(error: BaseException) -> bool:
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(name.startswith(PREFIX) for name in modules)


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


class _Uncached(SourceFileLoader):
    """Cached bytecode would hide an edit of the same size within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class UserFiles(MetaPathFinder):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith(PREFIX):
            return None
        digest, coded = name.removeprefix(PREFIX).split("_")
        file = Path(os.fsdecode(bytes.fromhex(coded)))
        if not file.is_file() or _digest(file) != digest:
            raise DglibError(f"{file} was edited after the command began, or a worker lacks it.")
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))  # for the files that it imports
        return spec_from_file_location(name, file, loader=_Uncached(name, str(file)))
