"""Downloads over a network and from a server that misbehave."""

import fcntl
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import PROGRAM, environment, error_of, run
from mock_hub import REPOSITORY, SIGNATURE, checksum, folder_files, hub_fixture  # noqa: F401

WEIGHTS = folder_files()["model.safetensors"]
BLOB = REPOSITORY / "blobs" / checksum("model.safetensors", WEIGHTS)
PARTIAL = Path(f"{BLOB}.incomplete")
PULL = ("pull", "hf:me/tiny")
STAGES = {
    "listing": lambda request: not request.file,
    "description": lambda request: request.method == "HEAD",
    "contents": lambda request: request.at_store,
}


def test_a_broken_download_resumes_and_never_has_the_final_name(hub):
    hub.cuts = [1000, 500]
    hub.fail(503, 6, lambda request: request.at_store and request.start == 1500, Retry_After=0)
    assert "model.safetensors" in error_of(*PULL)
    assert not BLOB.exists() and PARTIAL.stat().st_size == 1500
    assert not list(Path("home").glob("**/snapshots/*/model.safetensors"))

    run("run", "hf:me/tiny", "-p", "a", "-n", 1)
    assert hub.starts() == [0, 1000] + [1500] * 7
    assert BLOB.read_bytes() == WEIGHTS and not PARTIAL.exists()


def test_a_short_answer_is_continued(hub):
    def interfere(handler, request):
        return request.at_store and not request.start and handler.answer(200, WEIGHTS[:700])

    hub.interfere = interfere
    run(*PULL)
    assert hub.starts() == [0, 700] and BLOB.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("resumes", "start"),
    [(False, WEIGHTS[:99]), (True, b"wrong"), (True, WEIGHTS + b"more")],
    ids=["no-ranges", "wrong", "long"],
)
def test_a_useless_start_is_thrown_away(hub, resumes, start):
    hub.resumes = resumes
    BLOB.parent.mkdir(parents=True)
    PARTIAL.write_bytes(start)
    run(*PULL)
    assert BLOB.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("sent", "cause"), [(WEIGHTS[::-1], "checksum"), (WEIGHTS * 2, "sent more than")], ids=[1, 2]
)
def test_wrong_bytes_are_never_kept(hub, sent, cause):
    hub.interfere = lambda handler, request: request.at_store and handler.answer(200, sent)
    assert cause in error_of(*PULL)
    assert not BLOB.exists() and not PARTIAL.exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("config.json", "past the limit"), ("model.safetensors", "make room")]
)
def test_a_file_that_is_too_large_is_not_asked_for(hub, name, cause):
    def interfere(handler, request):
        return request.file == name and handler.answer(200, ETag="a" * 64, Content_Length=1 << 60)

    hub.interfere = interfere
    assert cause in error_of(*PULL)
    assert name not in hub.fetched()


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("code", [408, 429, 500, 502, 503, 504])
def test_passing_trouble_is_retried_five_times(hub, stage, code):
    hub.fail(code, 6, STAGES[stage], Retry_After=0)
    assert f"HTTP {code}" in error_of(*PULL)
    hub.fail(code, 5, STAGES[stage], Retry_After=0)
    assert run(*PULL).stderr.count("trying again in 0 s") == 5


def interrupt_at(words):
    """Starts a pull, and sends it Ctrl-C once it has said the words."""
    with subprocess.Popen([PROGRAM, *PULL], env=environment(), stderr=subprocess.PIPE) as child:
        line = child.stderr.readline().decode()
        child.send_signal(signal.SIGINT)
        assert child.wait(30) == 130
    assert words in line


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({}, 1), ({"Retry_After": 250}, 250), ({"RateLimit": '"api";r=0;t=299'}, 299)],
)
def test_the_server_sets_the_wait_and_ctrl_c_ends_it(hub, headers, seconds):
    hub.fail(429, 9, **headers)
    interrupt_at(f"trying again in {seconds} s")


@pytest.mark.parametrize("wait", ["86400", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_very_long_wait_is_refused(hub, wait):
    hub.fail(429, 9, Retry_After=wait)
    assert "asks for a wait of" in error_of(*PULL) and len(hub.requests) == 1


def test_ctrl_c_ends_the_wait_for_another_tool(hub):
    lock = Path(f"home/hub/.locks/{REPOSITORY.name}/{BLOB.name}.lock")
    lock.parent.mkdir(parents=True)
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        interrupt_at("waiting for another process")
        assert "another process is downloading" in error_of("remove", "hf:me/tiny")


@pytest.mark.parametrize("stage", STAGES)
def test_ctrl_c_ends_the_wait_for_a_silent_server(hub, stage):
    asked, released = threading.Event(), threading.Event()

    def stall(_, request):
        if STAGES[stage](request):
            asked.set()
            released.wait()

    hub.interfere = stall
    with subprocess.Popen([PROGRAM, *PULL], env=environment(), stderr=subprocess.PIPE) as child:
        assert asked.wait(30)
        child.send_signal(signal.SIGINT)
        status = child.wait(30)
    released.set()
    assert status == 130


def test_two_pulls_at_once_download_once(hub):
    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: run(*PULL).stdout, range(3)))) == 1
    assert hub.starts() == [0]


def test_the_token_goes_only_to_the_hub(hub, monkeypatch):
    hub.token = "made-up"
    assert "set HF_TOKEN" in error_of(*PULL)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    run(*PULL)
    assert [r.authorization for r in hub.requests if r.at_store] == [None]


def test_no_message_shows_a_secret(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", "//me:hunter2@"))
    said = ""
    for code in (403, 404, 500):
        hub.fail(code, 9, STAGES["contents"], Retry_After=0, X_Error_Message="hunter2")
        said += error_of(*PULL)

    # Neither is a URL, so nothing is sent.
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", "//me:hunter2/x@"))
    said += error_of(*PULL)
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("http_proxy", "nonsense://me:hunter2@127.0.0.1")
    said += error_of(*PULL)

    monkeypatch.setenv("HF_TOKEN", "hunter2 and more")
    said += error_of(*PULL) + error_of("pull", "hf:https://me:hunter2@127.0.0.1/me/tiny")
    assert "HF_TOKEN holds more than a token" in said
    assert "hunter2" not in said and SIGNATURE not in said


def test_a_refused_connection_falls_back_at_once(monkeypatch):
    run(*PULL)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        said = run(*PULL).stderr
    assert "using the cached copy" in said and "check the network" in said
    assert "trying again" not in said


def test_a_captive_portal_is_no_hub(hub):
    hub.interfere = lambda handler, _: handler.answer(200, b"<html>Log in</html>")
    assert "isn't JSON" in error_of(*PULL)
