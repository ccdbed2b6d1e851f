"""Comparing names that people spell in several ways."""

import unicodedata


def folded(name: str) -> str:
    """Without its letter case, and in one form of each accent and full-width letter."""
    return unicodedata.normalize("NFKC", name).casefold()


def comparable_name(name: str) -> str:
    """What is left of a name without its letter case and spacing."""
    return "".join(folded(name).split())
