"""Downloads, against a server on the loopback address."""

import hashlib
import io
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
import pytest
from PIL import Image
from pyarrow import parquet

import dglib
from dglib import DglibError
from dglib.data.benchmarks import BENCHMARKS
from dglib.data.benchmarks.download import download
from dglib.data.benchmarks.entry import Remote
from dglib.data.benchmarks.pacs import DOMAINS as PACS


def archive(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as opened:
        for name in names:
            opened.writestr(name, "content" * 1000)
    return buffer.getvalue()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Publish one file as a data set. The server gives `faults` first, and then the file."""
    monkeypatch.setenv("DGLIB_CACHE", str(tmp_path))
    monkeypatch.delenv("DGLIB_DATA", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time.sleep", lambda _: None)
    answers = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, length = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", length)
            self.end_headers()
            self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(file, body, faults=()):
        url = f"http://127.0.0.1:{server.server_port}/{file}"
        remotes = [Remote(url, hashlib.sha256(body).hexdigest())]
        for entry in BENCHMARKS.values():  # all of them, so that no test can leave this machine
            if entry.files:
                local = replace(entry, files=replace(entry.files, remotes=remotes))
                monkeypatch.setitem(BENCHMARKS, entry.name, local)
        answers[:] = [*faults, (200, body, len(body))]
        return answers

    yield publish
    server.shutdown()
    server.server_close()


def test_a_download_survives_a_cut_connection_and_is_not_repeated(serve):
    body = archive("real/a/1.jpg")
    answers = serve("real.zip", body, [(200, body[:500], len(body))] * 2)
    folder = download("domainnet")
    assert (folder / "real/a/1.jpg").read_text() == "content" * 1000 and not answers
    assert download("DomainNet") == folder and not list(folder.parent.glob("*.inbox"))


@pytest.mark.parametrize(
    "fault, cause",
    [
        ((403, b"no", 2), "answered 403"),
        ((200, b"<html>Sign in</html>", 20), "checksum is wrong"),
        ((200, archive("b"), len(archive("b"))), "checksum is wrong"),
        ((200, b"PK", 9000), "connection failed"),
    ],
)
def test_a_bad_answer_leaves_nothing_and_says_how_to_go_on(serve, tmp_path, fault, cause):
    serve("real.zip", body := archive("a"), [fault] * 9)
    with pytest.raises(DglibError, match=f"{cause}.* by hand, save it as .*real.zip"):
        download("domainnet")
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and p.suffix != ".lock"]
    assert not (tmp_path / "data/domainnet").exists()
    (tmp_path / "data/domainnet.inbox/real.zip").write_bytes(body)
    assert (download("domainnet") / "a").exists()


@pytest.mark.parametrize("member", ["../outside", "a/../../outside", "{tmp}/outside"])
def test_an_archive_cannot_write_outside_its_folder(serve, tmp_path, member):
    serve("real.zip", archive("a/fine", member.format(tmp=tmp_path)))
    with pytest.raises(DglibError, match="outside its folder"):
        download("domainnet")
    assert not list(tmp_path.rglob("outside")) and not (tmp_path / "data/domainnet").exists()


def test_pacs_is_unpacked_from_parquet_and_then_loads(serve, tmp_path):
    Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "png")
    rows = [
        {"image": {"bytes": png.getvalue(), "path": path}, "domain": domain, "label": label}
        for domain in PACS
        for label in (0, 6)
        for path in ("pic.png", "../../pic.png", None)
    ]
    parquet.write_table(pyarrow.Table.from_pylist(rows), table := io.BytesIO())
    serve("train.parquet", table.getvalue())
    download("pacs")
    data = dglib.load("pacs")
    assert (len(data), data.domains, data.classes) == (24, PACS, ["dog", "person"])


def test_mnist_gets_torchvisions_layout(serve):
    serve("train-images-idx3-ubyte.gz", b"digits")
    assert (download("rotated-mnist") / "raw/train-images-idx3-ubyte.gz").read_bytes() == b"digits"
