"""Downloads, from a stand-in for the hub on the loopback address."""

import hashlib
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers import MODELS, error_of, run, run_json

COMMIT = "c0ffee" + "0" * 34
WEIGHTS = (MODELS / "llama/model.safetensors").read_bytes()
BLOB = f"home/hub/models--me--tiny/blobs/{hashlib.sha256(WEIGHTS).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    """Like the hub, it sends large files by a redirect to another server."""

    def log_message(self, *_):
        pass

    def answer(self, code, body=b"", cut=None, **headers):
        self.send_response(code)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def send_stored(self, hub, data):
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.resumes else 0
        if self.command == "HEAD":
            return self.answer(200, data, ETag='"of-the-store"')
        hub.downloads.append((start, self.headers.get("Authorization")))
        cut = hub.cuts.pop(0) if hub.cuts else None
        if start:
            return self.answer(
                206, data[start:], cut, Content_Range=f"bytes {start}-{len(data) - 1}/{len(data)}"
            )
        return self.answer(200, data[::-1] if hub.corrupts else data, cut)

    def do_GET(self):
        hub = self.server.hub
        name = unquote(self.path).split(f"/{COMMIT}/")[-1]
        if self.server is hub.store:
            return self.send_stored(hub, hub.files[name])
        if hub.token and self.headers.get("Authorization") != f"Bearer {hub.token}":
            return self.answer(401)
        if self.path == "/api/models/me/tiny/revision/main":
            return self.answer(
                200,
                json.dumps(
                    {"sha": COMMIT, "siblings": [{"rfilename": n} for n in hub.files]}
                ).encode(),
            )
        if name not in hub.files:
            return self.answer(404)
        data = hub.files[name]
        if name.endswith(".json"):
            return self.answer(
                200,
                data,
                ETag=f'W/"{hashlib.sha1(b"blob %d" % len(data) + bytes(1) + data).hexdigest()}"',
            )
        location = f"http://127.0.0.1:{hub.store.server_port}{self.path}"
        return self.answer(
            302,
            Location=location,
            X_Linked_Etag=f'"{hashlib.sha256(data).hexdigest()}"',
            X_Linked_Size=len(data),
        )

    do_HEAD = do_GET


class Hub:
    def __init__(self):
        self.files = {path.name: path.read_bytes() for path in (MODELS / "llama").iterdir()}
        self.files["onnx/model.onnx"] = b"not wanted"
        self.token, self.resumes, self.corrupts, self.cuts, self.downloads = (
            None,
            True,
            False,
            [],
            [],
        )
        self.front, self.store = self.serve(), self.serve()

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def stop(self):
        for server in (self.front, self.store):
            server.shutdown()
            server.server_close()


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    hub = Hub()
    for name in list(os.environ):
        if name.startswith("HF_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.front.server_port}/")
    yield hub
    hub.stop()


def test_the_cache_has_the_hub_layout_and_works_offline(hub, tmp_path):
    folder = tmp_path / "home/hub/models--me--tiny"
    snapshot = Path(run_json("pull", "hf:me/tiny")["path"])
    assert (
        snapshot == folder / "snapshots" / COMMIT and (folder / "refs/main").read_text() == COMMIT
    )
    assert sorted(p.name for p in snapshot.iterdir()) == [
        "config.json",
        "model.safetensors",
        "tokenizer.json",
    ]
    assert os.readlink(snapshot / "model.safetensors") == f"../../blobs/{Path(BLOB).name}"
    assert run("pull", "hf:me/tiny").stdout == f"{snapshot}\n" and len(hub.downloads) == 1
    hub.stop()
    assert run("run", "hf:me/tiny", "-p", "a", "-n", 1, "-q").stderr == ""
    assert "using the cached copy" in run("pull", "hf:me/tiny").stderr
    assert "check the network" in error_of("pull", "hf:me/other")


def test_a_broken_download_resumes_and_never_has_the_final_name(hub):
    hub.cuts = [1000, 500, 0, 0, 0]
    assert "model.safetensors" in error_of("pull", "hf:me/tiny")
    assert not Path(BLOB).exists() and Path(f"{BLOB}.incomplete").stat().st_size == 1500
    assert not list(Path("home").rglob("model.safetensors"))
    run("run", "hf:me/tiny", "-p", "a", "-n", 1)
    assert [start for start, _ in hub.downloads] == [0, 1000, 1500, 1500, 1500, 1500]
    assert Path(BLOB).read_bytes() == WEIGHTS and not Path(f"{BLOB}.incomplete").exists()


@pytest.mark.parametrize(
    ("resumes", "start"),
    [(False, WEIGHTS[:99]), (True, b"wrong"), (True, WEIGHTS + b"more")],
    ids=["no-ranges", "wrong", "long"],
)
def test_a_useless_start_is_thrown_away(hub, resumes, start):
    hub.resumes = resumes
    Path(BLOB).parent.mkdir(parents=True)
    Path(f"{BLOB}.incomplete").write_bytes(start)
    run("pull", "hf:me/tiny")
    assert Path(BLOB).read_bytes() == WEIGHTS


def test_wrong_bytes_are_never_kept(hub):
    hub.corrupts = True
    assert "checksum" in error_of("pull", "hf:me/tiny")
    assert not Path(BLOB).exists()


def test_two_pulls_at_once_download_once(hub):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: run("pull", "hf:me/tiny").stdout, range(3)))) == 1
    assert len(hub.downloads) == 1


def test_the_token_goes_only_to_the_hub(hub, monkeypatch):
    hub.token = "secret"
    assert "set HF_TOKEN" in error_of("pull", "hf:me/tiny")
    monkeypatch.setenv("HF_TOKEN", "secret")
    run("pull", "hf:me/tiny")
    assert hub.downloads == [(0, None)]


def test_gguf_files(hub):
    hub.files = {"only one.gguf": (MODELS / "llama-f16.gguf").read_bytes()}
    assert len(run_json("run", "hf:me/tiny", "-p", "a", "-n", 1)["ids"]) == 1
    hub.files.update({f"big/m-0000{i}-of-00002.gguf": bytes([i]) for i in (1, 2)})
    assert "only one.gguf, big/m-00001-of-00002.gguf" in error_of("pull", "hf:me/tiny")
    path = Path(run_json("pull", "hf:me/tiny/big/m-00002-of-00002.gguf")["path"])
    assert sorted(shard.read_bytes() for shard in path.parent.iterdir()) == [b"\1", b"\2"]
    assert "has no file q9.gguf" in error_of("pull", "hf:me/tiny/q9.gguf")


def test_bad_names(hub, monkeypatch):
    for name in ("hf:me", "hf:/tiny", "hf:me/ti ny", "hf:me/tiny/../../x", "hf:../tiny"):
        assert "isn't a model's name" in error_of("pull", name)
    assert "HTTP 404" in error_of("pull", "hf:me/other")
    hub.files = {"model..safetensors": b"x"}
    assert "unsafe name" in error_of("pull", "hf:me/tiny")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in error_of("run", "hf:me/tiny", "-p", "a")
