"""Who can reach the server: addresses, keys, hosts and origins."""

from pathlib import Path

import pytest
from helpers import SOURCE, error_of
from serving import APIS, asking, message_of, serving, write_scripted

CHAT = APIS[0]
PRIVATE = ["/v1/models", "/api/tags", "/api/ps", "/api/version", "/metrics", "/status", "/other"]


def test_by_default_it_listens_on_loopback_alone():
    with serving(write_scripted("greeter")) as server:
        assert server.url.startswith("http://127.0.0.1:")
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        port, listening = f":{server.address[1]:04X}", "0A"
        bound = [row[1] for row in rows if row[1].endswith(port) and row[3] == listening]
        assert bound == [f"0100007F{port}"]


def test_any_other_address_needs_a_key(monkeypatch):
    monkeypatch.delenv("BACKPLANE_API_KEY", raising=False)
    assert "needs a key" in error_of("serve", "--host", "0.0.0.0", "--port", 0)

    Path("keys").write_text("# none yet\n\n")
    assert "keys: it has no key" in error_of("serve", "--port", 0, "--api-key-file", "keys")
    assert "missing" in error_of("serve", "--port", 0, "--api-key-file", "missing")
    monkeypatch.setenv("BACKPLANE_API_KEY", " ")
    assert "BACKPLANE_API_KEY is empty" in error_of("serve", "--port", 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys(encoding):
    Path("keys").write_bytes("first-key \r\n# a comment\r\n\r\nsecond-key".encode(encoding))
    model = write_scripted("greeter")
    with serving(model, "--api-key-file", "keys", BACKPLANE_API_KEY="third-key") as server:
        for key in ("first-key", "second-key", "third-key"):
            server.get("/v1/models", 200, {"Authorization": f"bearer {key}"})
            server.get("/v1/models", 200, {"x-api-key": key, "Authorization": "Bearer other"})
        for key in ("", "first", "first-keyfirst-key", "FIRST-KEY", "# a comment"):
            server.get("/v1/models", 401, {"Authorization": f"Bearer {key}", "x-api-key": key})

        for api in APIS:
            assert "needs an API key" in message_of(api, server.post(api, asking(api, "a"), 401))
        for path in PRIVATE:
            assert server.expect(401, "GET", path).headers["WWW-Authenticate"] == "Bearer"
        assert server.get("/health") == {"status": "ok"}
        server.get("/")
        assert "-key" not in server.log()


def test_hosts():
    with serving(write_scripted("greeter"), "--allow-host", "*.lan.example") as server:
        for host in ("localhost", "LocalHost:1", "127.0.0.1:80", "[::1]:80", "a.lan.example:80"):
            server.get("/health", 200, {"Host": host})

        foreign = ["a.example", "localhost.a.example", "127.0.0.1.a.example", "192.0.2.1", "[::1"]
        for host in [*foreign, "localhost:80@a.example", "a.lan.example.org", "a" * 300]:
            server.get("/", 403, {"Host": host})
        for api in APIS:
            error = server.post(api, asking(api, "a"), 403, {"Host": "a.example"})
            assert "--allow-host" in message_of(api, error)


def test_origins():
    friend = "http://localhost:3000"
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}
    with serving(write_scripted("greeter"), "--allow-origin", friend) as server:
        server.post(CHAT, asking(CHAT, "a"), 200, {"Origin": server.url})
        for origin in ("http://a.example", "null", "http://127.0.0.1:1", f"{friend}0"):
            for method in ("POST", "OPTIONS"):
                refusal = server.expect(403, method, CHAT, "{}", {"Origin": origin, **asks})
                assert "Access-Control-Allow-Origin" not in refusal.headers

        permission = server.expect(204, "OPTIONS", CHAT, headers={"Origin": friend, **asks})
        assert permission.headers["Access-Control-Allow-Headers"] == "x-api-key"
        for code, body in ((200, asking(CHAT, "a", stream=True)), (400, {})):
            shared = server.expect(code, "POST", CHAT, body, {"Origin": friend})
            assert shared.headers["Access-Control-Allow-Origin"] == friend

        # A page's scripts and frames have no Origin. A link to the server is harmless.
        for path, kind, code in [
            ("/status", "script", 403),
            ("/", "iframe", 403),
            ("/", "document", 200),
        ]:
            server.get(path, code, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": kind})


def test_the_page_and_nothing_else_is_served():
    folder = SOURCE / "host/server/page"
    with serving(write_scripted("greeter")) as server:
        for path in folder.rglob("*.*"):
            file = server.expect(200, "GET", f"/{path.relative_to(folder)}")
            assert file.text.encode() == path.read_bytes()
            assert file.headers.get_content_type() != "application/octet-stream"

        page = server.expect(200, "GET", "/")
        assert page.text == (folder / "index.html").read_text()
        policy = page.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert server.expect(200, "HEAD", "/").text == ""

        for path in ("/greeter.gguf", "/../greeter.gguf", "/%2e%2e/server.c", "//"):
            server.get(path, 404)
        assert server.expect(405, "GET", CHAT).headers["Allow"] == "POST"
        for path in ("/api/pull", "/api/create"):
            assert "not supported" in message_of(path, server.post(path, {"model": "a"}, 501))
