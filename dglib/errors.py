"""The errors that a user can cause, and the notes that go to stderr."""

import sys
from collections.abc import Iterable


class DglibError(ValueError):
    """A mistake in the input or the set-up. Its message is all that the user needs to see."""


class Diverged(DglibError):
    """Training produced a value that is not finite."""


class Stopped(Exception):
    """A run saved itself and ended early, because its sweep asked it to."""


class OutOfTime(Exception):
    """A run was given up, because it could not end by its plan's deadline."""


class DataWarning(UserWarning):
    """Something in the data that was merged, left out or is absent."""


def unknown(kind: str, name: object, valid: Iterable[object]) -> DglibError:
    return DglibError(f"Unknown {kind} {name!r}. Choose from: {', '.join(map(str, valid))}.")


def some(items: Iterable[object], most: int = 3) -> str:
    """List the first few items and count the others."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
