"""List files, such as PACS's and DomainNet's: one `domain/class/file number` per line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from dglib.data.domains import Domains
from dglib.data.images.decoding import is_image
from dglib.data.images.files import ImageFiles, images_root
from dglib.data.naming import named
from dglib.data.spelling import comparable_name
from dglib.data.splits import PARTS
from dglib.errors import DglibError
from dglib.storage.files import read_text

_LINE = re.compile(r'"?([^"]*[^\s",;])"?[\s,;]+"?(\d+)"?[\s,;]*')


def is_list(path: Path) -> bool:
    """Whether a text file begins like a list, and not like a table with a header."""
    if not path.name.lower().endswith((".txt", ".txt.gz")):
        return False
    match = _LINE.fullmatch(read_text(path).strip().partition("\n")[0].strip())
    return bool(match and is_image(match[1]))


def read_list(path: Path) -> Iterator[tuple[str, str, int]]:
    """Each line's file, class folder and label number."""
    for number, line in enumerate(read_text(path).replace("\\", "/").splitlines(), 1):
        if not (line := line.strip()):
            continue
        match = _LINE.fullmatch(line)
        parts = match[1].split("/") if match else []
        if not match or len(parts) < 3:
            raise DglibError(
                f"{path}, line {number}: expected 'domain/class/file number', not {line[:80]!r}."
            )
        yield match[1], parts[-2], int(match[2])


def listed_images(lists: Sequence[Path]) -> ImageFiles:
    """The images that the lists name, each once."""
    files: dict[str, None] = {}
    for path in lists:
        class_of: dict[tuple[str, int], str] = {}
        for file, label, number in read_list(path):
            first = class_of.setdefault((file.split("/")[-3], number), label)
            if comparable_name(first) != comparable_name(label):
                raise DglibError(f"{path} gives {label} the label {number}, which is {first}'s.")
            files[file] = None
    here = lists[0].parent.absolute()
    return ImageFiles(images_root(here, list(files)) or here, list(files))


def read_own_lists(lists: Sequence[Path], name: str) -> Domains:
    """The class is the folder's name, so it does not matter where the numbers start."""
    files = listed_images(lists)
    labels, *above = zip(*(file.split("/")[-2::-1] for file in files.names), strict=False)
    return named(name, files, labels, _domains(above))


def _domains(levels: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Of the levels above the class, the nearest that is neither a split nor shared by all."""
    for level in levels:
        names = set(map(comparable_name, set(level)))
        if len(names) > 1 and not names <= PARTS:
            return level
    return levels[0]


def read_lists(root: Path, name: str, lists: Mapping[str, tuple[Path, Path]]) -> Domains:
    """Index each domain's (training, validation) lists. Classes keep their official order."""
    files: list[str] = []
    numbers: list[int] = []
    sizes: list[int] = []
    class_of: dict[int, str] = {}
    for path in (path for pair in lists.values() for path in pair):
        entries = sorted(read_list(path))
        if not entries:
            raise DglibError(f"{path} lists no images.")
        for file, label, number in entries:
            if class_of.setdefault(number, label) != label:
                raise DglibError(
                    f"{path} gives {label} the label {number}, which is {class_of[number]}'s."
                )
            files.append("/".join(file.split("/")[-3:]))
            numbers.append(number)
        sizes.append(len(entries))
    classes = [class_of[number] for number in sorted(class_of)]
    if twice := {label for label in classes if classes.count(label) > 1}:
        raise DglibError(f"The lists of {name} give the class {min(twice)} two label numbers.")
    part = np.repeat(np.arange(len(sizes)), sizes)
    y = np.searchsorted(sorted(class_of), numbers)
    x = ImageFiles(root.absolute(), files)
    return Domains(name, x, y, part // 2, classes, list(lists), official_val=part % 2 == 1)
