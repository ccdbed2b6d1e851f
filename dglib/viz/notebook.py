"""Checking a notebook's parameters. papermill only warns of a misspelt name."""

import ast
from collections.abc import Mapping
from typing import Any

from dglib.errors import unknown


def check_parameters(namespace: Mapping[str, Any], *names: str) -> None:
    """Refuse any other name in the cell that papermill injected, if it injected one."""
    for cell in namespace.get("In", []):
        if cell.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(cell)):
                assigned = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
                if assigned and (name := ast.unparse(node)) not in names:
                    raise unknown("notebook parameter", name, names)
