"""Comparing names that people spell in several ways."""

import unicodedata
from collections.abc import Collection


def folded(name: str) -> str:
    """Without its letter case, and in one form of each accent and full-width letter."""
    return unicodedata.normalize("NFKC", name).casefold()


def comparable_name(name: str) -> str:
    """What is left of a name without its letter case and spacing."""
    return "".join(folded(name).split())


_YES_AND_NO = "yes no,true false,1 0,+ -,positive negative,pos neg,ja nein,oui non,wahr falsch"
_TRUTH = {
    word: meaning
    for pair in [*_YES_AND_NO.split(","), "vrai faux", "sí no", "si no"]
    for word, meaning in zip(pair.split(), ("yes", "no"), strict=True)
}


def truth_values(names: Collection[str]) -> dict[str, str]:
    """ "yes" or "no", for each folded name that means one. A letter needs its partner beside it."""
    found = {name: _TRUTH[name] for name in names if name in _TRUTH}
    for yes, no in "yn", "tf":
        if yes in names and no in names:
            found |= {yes: "yes", no: "no"}
    return found


def synonyms(names: Collection[str]) -> dict[str, str]:
    """The meanings of one column's folded names, if any two share one. Else it is empty.

    Sites write yes and no in their own ways, and shorten words to their initials.
    """
    meanings = truth_values(names)
    others = [name for name in names if name not in meanings]
    if len(others) > 2 or any(name.isdigit() for name in others):  # then 0 and 1 are codes
        meanings = {}
    letters = {name for name in names if len(name) == 1 and name.isalpha()} - meanings.keys()
    words = [name for name in names if len(name) > 1]
    by_initial = {word[0]: word for word in words}
    if letters and letters <= by_initial.keys() and len(by_initial) == len(words) > 1:
        meanings |= {word: meanings.get(word, word) for word in words}
        meanings |= {letter: meanings[by_initial[letter]] for letter in letters}
    return meanings if len(set(meanings.values())) < len(meanings) else {}
