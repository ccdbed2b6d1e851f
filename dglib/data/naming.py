"""Classes and domains as people name them: one name may be spelt in several ways."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dglib.data.domains import Domains, encode, encode_labels
from dglib.data.examples import Examples
from dglib.data.images.files import ImageFiles
from dglib.data.spelling import comparable_name
from dglib.data.splits import TEST
from dglib.errors import some


def _respelt(values: Sequence[Any], kind: str, notes: list[str]) -> list[Any]:
    """Each name in the commonest of its spellings."""
    spellings = defaultdict(list)
    for value, _ in sorted(Counter(values).items(), key=lambda item: (-item[1], str(item[0]))):
        if isinstance(value, str):
            spellings[comparable_name(value).rstrip(".,;\0") or value].append(value)
    if merged := [" and ".join(map(repr, each)) for each in spellings.values() if len(each) > 1]:
        how = "only in case, spacing or a full stop"
        notes.append(f"Names that differ {how} are one {kind}: {some(merged, 9)}.")
    usual = {value: each[0].strip() for each in spellings.values() for value in each}
    return [usual.get(value, value) for value in values]


def named(
    name: str,
    x: Examples,
    labels: Sequence[Any],
    domains: Sequence[Any],
    notes: Iterable[str] = (),
    task: str = "classification",
    groups: Sequence[Any] | None = None,
) -> Domains:
    """`Domains` from a label and a domain for each example."""
    notes = list(notes)
    classes, y = encode_labels(_respelt(labels, "class", notes), task)
    names, domain = encode(_respelt(domains, "domain", notes), "domain")
    group = None if groups is None else encode(_respelt(groups, "group", notes), "group")[1]
    names = [str(each) for each in names]
    data = Domains(name, x, y, domain, classes, names, notes=notes, task=task, group=group)
    if isinstance(x, ImageFiles):
        test = np.array([*map(_is_in_test_folder, x.names, labels)])
        if test.any() and not test.all():
            data.test = test
            notes.append(f"The {test.sum():,} images in folders named test are never trained on.")
    return data


def _is_in_test_folder(file: str, label: Any) -> bool:
    folders = {folder.casefold() for folder in file.split("/")[:-1]}
    return not TEST.isdisjoint(folders - {str(label).casefold()})
