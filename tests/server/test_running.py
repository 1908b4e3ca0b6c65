"""Clients that leave, stall or come in crowds; stopping; the log and the metrics."""

import json
import re
import signal
import socket
import time

import pytest
from serving import (
    APIS,
    GREETING,
    asking,
    events_of,
    message_of,
    read_response,
    request_bytes,
    serving,
    wait_until,
    write_scripted,
)

CHAT, TEXT, *_ = APIS
LENGTH = 200_000
MIB = 1 << 20


def start(*options):
    return serving(write_scripted("greeter", length=LENGTH), "--parallel", 1, *options)


def endless(api=TEXT, **fields):
    return request_bytes(api, asking(api, "a", -1, sampling={"ignore_eos": True}, **fields))


def wait_for_idle(server):
    wait_until(lambda: not server.models()["greeter"]["replies"])
    wait_until(lambda: not sum(map(server.activity().get, ("reading", "generating", "waiting"))))
    return server.activity()


def test_a_client_that_leaves_stops_its_reply():
    with start() as server:
        for api in APIS:
            for streams in (False, True):
                with server.connect(endless(api, stream=streams)):
                    wait_until(lambda: server.activity()["generating"])
                assert wait_for_idle(server)["used_tokens"] == 0

        assert server.activity()["generated_tokens"] < LENGTH // 2
        wait_until(lambda: server.log().count(" 499 ") == 2 * len(APIS))


def test_a_client_that_leaves_stops_the_reading_of_its_prompt():
    with start("-b", 64) as server:
        with server.connect(request_bytes(TEXT, asking(TEXT, [5] * (LENGTH - 9)))):
            wait_until(lambda: server.activity()["read_tokens"])
        activity = wait_for_idle(server)
        assert activity["read_tokens"] < LENGTH // 2 and activity["generated_tokens"] == 0


def test_the_queue():
    with start("--queue", 2) as server, server.connect(endless()) as first:
        wait_until(lambda: server.activity()["generating"])
        leaving = server.connect(request_bytes(TEXT, asking(TEXT, "b" * 1000)))
        staying = server.connect(request_bytes(TEXT, asking(TEXT, "c")))
        wait_until(lambda: server.activity()["waiting"] == 2)

        for api in APIS:
            refusal = server.expect(429, "POST", api, asking(api, "a"))
            assert "queue for greeter is full" in message_of(api, refusal.json)
            assert refusal.headers["Retry-After"] == "1"
        server.post("/tokenize", {"content": "a"})

        leaving.close()
        wait_until(lambda: server.activity()["waiting"] == 1)
        first.close()
        with staying:
            assert read_response(staying).json["choices"][0]["text"] == GREETING
        assert wait_for_idle(server)["read_tokens"] < 100


def test_limits_on_a_body():
    with start("--set", "server.max_body_mib=1") as server:
        fitting = json.dumps(asking(TEXT, "a")).ljust(MIB).encode()
        server.post(TEXT, fitting)
        for api in APIS:
            assert "larger than 1" in message_of(api, server.post(api, fitting * 8, 413))
        server.post(TEXT, iter([fitting[:9], fitting[9:]]))
        server.post(TEXT, iter([fitting, b" "]), 413)

        # The answer doesn't wait for the body.
        with server.connect(request_bytes(TEXT, {}, **{"Content-Length": 2**40})) as connection:
            assert read_response(connection).code == 413

    with start() as server:
        assert "values" in message_of(TEXT, server.post(TEXT, b"[" + b"[]," * 600_000, 413))


def is_closed(connection):
    try:
        connection.sendall(b"a")
    except OSError:
        return True
    time.sleep(0.05)
    return False


@pytest.mark.slow(seconds=3)
def test_slow_clients_are_dropped_and_hold_nobody_up():
    with start("--set", "server.client_timeout=1", "--parallel", 2) as server:
        silent = server.connect()
        in_headers = server.connect(b"GET /health HTTP/1.1\r\nX-Slow: ")
        in_body = server.connect(request_bytes(TEXT, {}, **{"Content-Length": 100_000}))
        deaf = socket.socket()
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        deaf.connect(server.address)
        body = asking(CHAT, "a", 6000, stream=True, ignore_eos=True, logprobs=True, top_logprobs=20)
        deaf.sendall(request_bytes(CHAT, body))

        with silent, in_headers, in_body, deaf:
            assert server.post(TEXT, asking(TEXT, "a"))["choices"][0]["text"] == GREETING
            wait_until(lambda: all([is_closed(in_headers), is_closed(in_body)]))
            assert silent.recv(1) == b""
            wait_until(lambda: f"{CHAT} 499" in server.log())


@pytest.mark.slow(seconds=2)
def test_a_client_that_waits_for_the_server_is_not_slow():
    with start("--set", "server.client_timeout=1") as server, server.connect(endless()) as first:
        wait_until(lambda: server.activity()["generating"])
        bodies = [asking(TEXT, "a", stream=streams) for streams in (False, True)]
        waiting = [server.connect(request_bytes(TEXT, body)) for body in bodies]
        with server.connect() as clock:
            assert clock.recv(1) == b""

        first.close()
        for connection in waiting:
            with connection:
                assert "wörld" in read_response(connection).text


def is_refused(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_lets_replies_finish():
    with start() as server, server.connect(endless()) as first, server.connect() as idle:
        wait_until(lambda: server.activity()["generating"])
        queued = server.connect(request_bytes(CHAT, asking(CHAT, "a", stream=True)))
        wait_until(lambda: server.activity()["waiting"])

        server.process.terminate()
        wait_until(lambda: is_refused(server))
        idle.sendall(request_bytes(TEXT, asking(TEXT, "a")))
        assert read_response(idle).code == 503

        first.close()
        with queued:
            assert events_of(read_response(queued))[-1]["choices"][0]["finish_reason"] == "stop"
        assert server.process.wait() == 0


@pytest.mark.parametrize("drain_seconds", [0, 1000])
def test_a_deadline_or_a_second_signal_ends_them_with_an_error(drain_seconds):
    with start("--set", f"server.drain_timeout={drain_seconds}") as server:
        whole = server.connect(endless())
        wait_until(lambda: server.activity()["generating"])
        streams = [server.connect(endless(api, stream=True)) for api in APIS]
        wait_until(lambda: server.activity()["waiting"] == len(APIS))

        server.process.terminate()
        if drain_seconds:
            wait_until(lambda: is_refused(server))
            server.process.send_signal(signal.SIGINT)

        with whole:
            assert read_response(whole).code == 503
        for connection in streams:
            with connection:
                assert "the server is stopping" in str(events_of(read_response(connection))[-1])
        assert server.process.wait() == 0


def test_the_log_and_the_metrics():
    with start("--alias", 'a"b') as server:
        server.post(CHAT, asking(CHAT, "SECRET"))
        server.post(CHAT, b'{"SECRET', 400)
        server.post(CHAT, asking(CHAT, "a", model="SECRET"), 404)
        server.get("/%1b%5b2J%0aforged?SECRET", 404)
        wait_until(lambda: server.log().count("127.0.0.1 ") == 4)

        log = server.log()
        assert "SECRET" not in log and "Hel" not in log and "GET /?[2J?forged 404" in log
        assert re.search(
            rf'POST {CHAT} 200 [\d.]+ s model=a"b prompt=35 cached=0 generated=6 ', log
        )

        wait_until(lambda: server.activity()["generated_tokens"] == 6)
        lines = server.expect(200, "GET", "/metrics").text.splitlines()
        values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        wanted = {
            f'requests_total{{route="{CHAT}",code="200"}}': "1",
            'requests_total{route="other",code="404"}': "1",
            'first_token_seconds_bucket{le="+Inf"}': "1",
            'model_loaded{model="a\\"b"}': "1",
            'prompt_tokens_total{model="a\\"b"}': "35",
            'generated_tokens_total{model="a\\"b"}': "6",
        }
        assert {name: values[f"backplane_{name}"] for name in wanted} == wanted

        typed = {line.split()[2] for line in lines if line.startswith("# TYPE")}
        assert {re.sub(r"(_bucket|_sum|_count)?({.*)?$", "", name) for name in values} == typed
