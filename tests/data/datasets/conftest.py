import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from fluqlite.data.datasets import registry
from fluqlite.data.datasets.files import File

PIMA_CSV = (
    "Pregnancies,Glucose,BloodPressure,SkinThickness,Insulin,BMI,Age,Outcome\n"
    + "".join(f"1,{90 + n},70,20,80,30,40,{n % 2}\n" for n in range(40))
).encode()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty data folder."""
    (tmp_path / "data").mkdir()
    monkeypatch.setenv("FLUQLITE_DATA", str(tmp_path / "data"))
    monkeypatch.delenv("STRICT", raising=False)
    return tmp_path / "data"


@pytest.fixture
def write_medmnist(tmp_path):
    """Writes a MedMNIST-format file whose images carry their row number in two pixels."""

    def write(name="scans.npz", sizes=(60, 20, 20), classes=2, shape=(6, 6), **replaced):
        number = np.arange(sum(sizes))
        images = np.zeros((len(number), np.prod(shape)), np.uint8)
        images[:, 0], images[:, 1] = divmod(number, 256)
        arrays = {}
        parts = np.split(number, np.cumsum(sizes)[:-1])
        for part, index in zip(("train", "val", "test"), parts, strict=True):
            arrays[f"{part}_images"] = images[index].reshape(-1, *shape)
            arrays[f"{part}_labels"] = (index % classes).astype(np.uint8)[:, None]
        np.savez(tmp_path / name, **(arrays | replaced))
        return tmp_path / name

    return write


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        if server.behaviour == "silent":
            server.finished.wait()
            return
        self.send_response(503 if server.behaviour == "503" else 200)
        if server.behaviour != "half, length unstated":
            self.send_header("Content-Length", str(len(server.body)))
        self.end_headers()
        cut = len(server.body) // 2 if server.behaviour.startswith("half") else None
        self.wfile.write(server.body[:cut])
        if server.behaviour == "half, then stalls":
            server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher(folder, monkeypatch):
    """A loopback server of a small "pima", which is then the only set with a download."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Publisher)
    server.behaviour, server.requests, server.finished = "good", 0, threading.Event()
    server.body = PIMA_CSV
    checksum = f"sha256:{hashlib.sha256(PIMA_CSV).hexdigest()}"
    server.file = File("tables/pima.csv", checksum, f"http://127.0.0.1:{server.server_port}/pima")
    sets = {name: s for name, s in registry.named_sets().items() if not s.downloadable}
    sets["pima"] = replace(registry.PIMA, files=(server.file,))
    monkeypatch.setattr(registry, "named_sets", lambda: sets)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("FLUQLITE_OFFLINE")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.finished.set()
    server.shutdown()
    server.server_close()
