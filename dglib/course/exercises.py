"""Checking a reader's function against worked cases."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class Case:
    arguments: tuple[Any, ...]
    expected: Any


@dataclass(frozen=True, repr=False)
class Verdict:
    message: str
    passed: bool = False

    def __repr__(self) -> str:
        return self.message


def case(*arguments: Any, gives: Any) -> Case:
    return Case(arguments, gives)


def _same(found: Any, expected: Any) -> bool:
    found = np.asarray(found.detach() if isinstance(found, torch.Tensor) else found)
    if found.shape != np.shape(expected):
        return False
    if found.dtype.kind in "biuf" and np.asarray(expected).dtype.kind in "biuf":
        return bool(np.allclose(found, expected, rtol=1e-3, atol=1e-6))
    return found.tolist() == np.asarray(expected).tolist()


def check(function: Callable[..., Any], *cases: Case, hint: str) -> Verdict:
    """It never raises, so a notebook with unsolved exercises still runs to its end."""
    for each in cases:
        call = f"{function.__name__}({', '.join(map(repr, each.arguments))})"
        try:
            found = function(*deepcopy(each.arguments))
            if not _same(found, each.expected):
                return Verdict(f"✗ {call} gives {found!r}, not {each.expected!r}.\nHint: {hint}")
        except NotImplementedError:
            return Verdict(f"✗ {function.__name__} is not written yet.")
        except Exception as error:
            return Verdict(f"✗ {call} raises {type(error).__name__}: {error}\nHint: {hint}")
    return Verdict(f"✓ {function.__name__} passes its {len(cases)} cases.", passed=True)
