"""`dglib download`: fetch, verify and unpack. A data set's folder appears only when it is whole."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

import pooch
import requests

from dglib.data.benchmarks import PACS
from dglib.data.catalog import download_root
from dglib.data.sources import SOURCES, Remote
from dglib.errors import DglibError, note, unknown
from dglib.storage import locked

RETRIES = 3
PACS_CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]


def download(name: str) -> Path:
    """Verified files wait in an inbox, so a second attempt fetches only what is still absent."""
    name = name.lower().removeprefix("rotated-")
    if name not in SOURCES:
        raise unknown("download", name, SOURCES)
    root = download_root()
    folder, inbox, staging = root / name, root / f"{name}.inbox", root / f"{name}.partial"
    with locked(root / f"{name}.lock"):
        if folder.exists():
            return folder
        files = [_fetch(remote, inbox) for remote in SOURCES[name]]
        shutil.rmtree(staging, ignore_errors=True)
        inside = staging / "raw" if name == "mnist" else staging  # torchvision's layout
        inside.mkdir(parents=True)
        try:
            for file in files:
                {".zip": _unzip, ".parquet": _unpack_pacs}.get(file.suffix, shutil.copy)(
                    file, inside
                )
            staging.replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        shutil.rmtree(inbox)
    return folder


def _fetch(remote: Remote, inbox: Path) -> Path:
    fetcher = pooch.create(
        inbox,
        base_url="",
        registry={remote.name: remote.checksum},
        urls={remote.name: remote.url},
        retry_if_failed=RETRIES,
    )
    try:
        return Path(fetcher.fetch(remote.name, progressbar=True))
    except requests.HTTPError as error:
        cause = f"the server answered {getattr(error.response, 'status_code', error)}"
    except requests.RequestException as error:
        cause = f"the connection failed ({type(error).__name__})"
    except ValueError:
        cause = "its checksum is wrong, so the server sent another file or a web page"
    raise DglibError(
        f"Cannot download {remote.url}: {cause}. "
        f"Get it by hand, save it as {inbox / remote.name}, and repeat the command."
    )


def _unzip(archive: Path, folder: Path) -> None:
    note(f"Unpacking {archive.name}")
    with zipfile.ZipFile(archive) as opened:
        for member in opened.namelist():
            if not (folder / member).resolve().is_relative_to(folder.resolve()):
                raise DglibError(f"{archive} is refused: {member!r} lies outside its folder.")
        opened.extractall(folder)


def _unpack_pacs(table: Path, folder: Path) -> None:
    """Write the parquet file's images, byte for byte, as domain/class/file."""
    from pyarrow import parquet

    with parquet.ParquetFile(table) as opened:
        rows = (row for batch in opened.iter_batches(256) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            if row["domain"] not in PACS:
                raise DglibError(f"{table} is refused: {row['domain']!r} is no domain of PACS.")
            below = folder / row["domain"] / PACS_CLASSES[row["label"]]
            below.mkdir(parents=True, exist_ok=True)
            given = PurePosixPath((row["image"]["path"] or "").replace("\\", "/"))
            path = below / given.name if given.suffix else below / f"{number}.png"
            path = path.with_stem(f"{path.stem}-{number}") if path.exists() else path
            path.write_bytes(row["image"]["bytes"])
