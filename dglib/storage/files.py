"""Reading and writing files. A kill or a second process never finds half of one."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from dglib.errors import DglibError

MOST_UNPACKED = 10**9  # bytes
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_FORMULA = re.compile(r"\s*[=+\-@]")
_SIGNED_NUMBER = re.compile(r"\s*[+-](\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?%?\s*")


@contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that appears at `path` only once it is whole."""
    partial = path.with_name(path.name + ".partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read_bytes(path: Path) -> bytes:
    """A file's contents, unpacked if its name ends in .gz."""
    try:
        if path.suffix != ".gz":
            return path.read_bytes()
        with gzip.open(path) as file:
            file.seek(MOST_UNPACKED)  # unpacks that far, and keeps none of it
            if file.read(1):
                raise DglibError(
                    f"{path} unpacks to over {MOST_UNPACKED // 10**6:,} MB, which is the limit.\n"
                    "If that size is right, unpack it yourself and give the result."
                )
            file.seek(0)
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise damaged(path, error) from None
    except OSError as error:
        raise DglibError(f"Cannot read {path}: {error}") from None


def read_text(path: Path) -> str:
    """Unicode, or else what Excel saves on a Western Windows.

    The library is given no sample to judge, since it takes UTF-8 with many symbols for a code page.
    """
    from charset_normalizer import from_bytes

    options: dict[str, Any] = {"steps": 1, "chunk_size": 1, "preemptive_behaviour": False}
    if (match := from_bytes(read_bytes(path), cp_isolation=ENCODINGS, **options).best()) is None:
        raise DglibError(f"{path} is not UTF-8 text. Save it again as UTF-8.")
    return io.StringIO(str(match), newline=None).read()


def spreadsheet_text(value: Any) -> Any:
    """A cell for a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""
    if isinstance(value, str) and _FORMULA.match(value) and not _SIGNED_NUMBER.fullmatch(value):
        return "'" + value
    return value


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    with atomic(path) as file:
        file.write(json.dumps(value, indent=indent, default=str).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError, FileNotFoundError) as error:
        raise damaged(path, error) from None


def damaged(path: Path, problem: object) -> DglibError:
    return DglibError(
        f"{path} is damaged: {problem}\n"
        "Put back a good copy of it, or else move it away and make it again."
    )
