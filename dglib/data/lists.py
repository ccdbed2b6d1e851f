"""The official lists of PACS and DomainNet: one `domain/class/file number` per line."""

import gzip
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from dglib.data.domains import Domains
from dglib.data.images import ImageFiles
from dglib.errors import DglibError

_LINE = re.compile(r'"?([^"]*[^\s",;])"?[\s,;]+"?(\d+)"?[\s,;]*')


def read_list(path: Path) -> Iterator[tuple[str, str, int]]:
    """Each line's file, class folder and label number."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as f:
            lines = f.read().replace("\\", "/").splitlines()
    except (OSError, EOFError, UnicodeError) as error:
        raise DglibError(f"Cannot read {path} as UTF-8 text: {error}") from None
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        match = _LINE.fullmatch(line)
        parts = match[1].split("/") if match else []
        if not match or len(parts) < 3:
            raise DglibError(
                f"{path}, line {number}: expected 'domain/class/file number', not {line[:80]!r}."
            )
        yield "/".join(parts[-3:]), parts[-2], int(match[2])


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
            files.append(file)
            numbers.append(number)
        sizes.append(len(entries))
    classes = [class_of[number] for number in sorted(class_of)]
    if twice := {label for label in classes if classes.count(label) > 1}:
        raise DglibError(f"The lists of {name} give the class {min(twice)} two label numbers.")
    part = np.repeat(np.arange(len(sizes)), sizes)
    y = np.searchsorted(sorted(class_of), numbers)
    x = ImageFiles(root.absolute(), files)
    return Domains(name, x, y, part // 2, classes, list(lists), official_val=part % 2 == 1)
