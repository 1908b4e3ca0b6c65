"""A stand-in for the Hugging Face hub, on the loopback address."""

import hashlib
import json
import os
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

import pytest
from helpers import MODELS

FIRST, SECOND = "c0ffee" + "0" * 34, "decade" + "1" * 34
REPOSITORY = Path("home/hub/models--me--tiny")
SIGNATURE = "made-up-signature"

Request = namedtuple("Request", "method file start authorization at_store")


def checksum(name, data):
    """Git's for a small file, and SHA-256 for one in the store."""
    if name.endswith((".json", ".jinja")):
        return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    return hashlib.sha256(data).hexdigest()


def folder_files(name="llama"):
    return {path.name: path.read_bytes() for path in (MODELS / name).iterdir()}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, code, body=b"", cut=None, **headers):
        self.send_response(code)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])
        return True

    def send_listing(self, hub):
        revision = unquote(self.path.rsplit("/", 1)[1])
        commit = hub.refs.get(revision, revision)
        if commit not in hub.commits:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        siblings = [{"rfilename": name} for name in hub.commits[commit]]
        return self.answer(200, json.dumps({"sha": commit, "siblings": siblings}).encode())

    def send_from_store(self, hub, data, start):
        """Like the real store, it has signed its URL only for GET."""
        if self.command == "HEAD":
            return self.answer(403)
        cut = hub.cuts.pop(0) if hub.cuts else None
        if not start or not hub.resumes:
            return self.answer(200, data, cut)
        whole = f"bytes {start}-{len(data) - 1}/{len(data)}"
        return self.answer(206, data[start:], cut, Content_Range=whole)

    def send_file(self, hub, name, data):
        tag = checksum(name, data)
        if len(tag) == 40:
            return self.answer(200, data, ETag=f'W/"{tag}"')
        location = f"http://127.0.0.1:{hub.store.server_port}{self.path}?Signature={SIGNATURE}"
        return self.answer(
            302, Location=location, X_Linked_Etag=f'"{tag}"', X_Linked_Size=len(data)
        )

    def do_GET(self):
        hub = self.server.hub
        commit, _, name = unquote(self.path.split("?")[0]).partition("/resolve/")[2].partition("/")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        authorization = self.headers.get("Authorization")
        request = Request(self.command, name, start, authorization, self.server is hub.store)
        hub.requests.append(request)

        if hub.interfere(self, request):
            return True
        if request.at_store:
            return self.send_from_store(hub, hub.commits[commit][name], start)
        if hub.token and authorization != f"Bearer {hub.token}":
            return self.answer(401)
        if self.path.startswith("/api/models/me/tiny/revision/"):
            return self.send_listing(hub)
        if name not in hub.commits.get(commit, {}):
            return self.answer(404)
        return self.send_file(hub, name, hub.commits[commit][name])

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """Clients hang up once they have seen enough."""


class Hub:
    """Serves me/tiny. Like the hub, it sends large files by a redirect to another server."""

    def __init__(self):
        self.commits = {FIRST: {**folder_files(), "onnx/model.onnx": b"not wanted"}}
        self.refs = {"main": FIRST}
        self.token = None
        self.resumes = True
        self.cuts = []  # after how many bytes each of the store's next answers breaks off
        self.interfere = lambda handler, request: False  # true if it has answered
        self.requests = []
        self.front, self.store = self.serve(), self.serve()
        self.url = f"http://127.0.0.1:{self.front.server_port}"

    @property
    def files(self):
        return self.commits[self.refs["main"]]

    @files.setter
    def files(self, files):
        self.commits[self.refs["main"]] = files

    def publish(self, changes, revision="main"):
        self.commits[SECOND] = {**self.files, **changes}
        self.refs[revision] = SECOND

    def fetched(self):
        return [r.file for r in self.requests if r.method == "GET" and r.file and not r.at_store]

    def starts(self):
        return [r.start for r in self.requests if r.method == "GET" and r.at_store]

    def fail(self, code, times, when=lambda request: True, **headers):
        remaining = iter(range(times))

        def interfere(handler, request):
            fails = when(request) and next(remaining, None) is not None
            return fails and handler.answer(code, **headers)

        self.interfere = interfere

    def go_down(self):
        self.fail(503, 1000, Retry_After=0)

    def leave_in_cache(self, names, links=True):
        """As huggingface_hub does, with and without symbolic links."""
        commit = self.refs["main"]
        for folder in ("refs", "blobs", f"snapshots/{commit}"):
            (REPOSITORY / folder).mkdir(parents=True, exist_ok=True)
        (REPOSITORY / "refs/main").write_text(commit)
        for name in names:
            blob = f"blobs/{checksum(name, self.files[name])}"
            entry = REPOSITORY / "snapshots" / commit / name
            if links:
                entry.symlink_to(f"../../{blob}")
            entry.write_bytes(self.files[name])

    def serve(self):
        server = Server(("127.0.0.1", 0), Handler)
        server.hub = self
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def stop(self):
        for server in (self.front, self.store):
            server.shutdown()
            server.server_close()


@pytest.fixture(autouse=True, name="hub")
def hub_fixture(isolated, monkeypatch, tmp_path):
    hub = Hub()
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", f"{hub.url}/")
    yield hub
    hub.stop()
