"""Imports point one way, as docs/development.md shows. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [  # each may import from those below it, and from itself
    "__main__ __init__",
    "cli",
    "course estimators listing",
    "fitting",
    "viz",
    "reproduction",
    "sweeps",
    "reports",
    "study",
    "training",
    "algorithms",
    "episodes discrepancy models",
    "data",
    "tasks",
    "hparams",
    "storage progress seeding tracking user_code",
    "errors",
]
HEIGHT = {part: -depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "dglib").rglob("*.py")
}


def imports(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys() - {"dglib"}  # which loads its names only on use


def part(module):
    return module.split(".")[1] if "." in module else "__init__"


def test_no_module_imports_from_above_or_from_beside():
    wrong = [
        (module, imported)
        for module in MODULES
        for imported in imports(module)
        if part(module) != part(imported) and HEIGHT[part(imported)] >= HEIGHT[part(module)]
    ]
    assert not wrong


def test_there_is_no_circle():
    order = TopologicalSorter({module: imports(module) for module in MODULES}).static_order()
    assert len(list(order)) == len(MODULES)


def test_no_algorithm_knows_of_precision_devices_or_files():
    used = {each for module in MODULES if part(module) == "algorithms" for each in imports(module)}
    assert "dglib.models" in used
    assert "dglib.models.precision" not in used
    assert not {part(module) for module in used} & {"storage", "progress"}


def test_the_core_imports_no_wing():
    core = {
        "episodes",
        "discrepancy",
        "tasks",
        "hparams",
        "algorithms",
        "models",
        "data",
        "training",
    }
    wings = {"study", "sweeps", "reports", "fitting", "estimators", "reproduction", "viz", "course"}
    used = {part(each) for module in MODULES if part(module) in core for each in imports(module)}
    assert core <= used and not used & wings
