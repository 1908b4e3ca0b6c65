"""Which models are served, by what names, and when they are loaded."""

import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import BUILD, CPU, MOCK, MODELS, PROGRAM, error_of, run
from serving import (
    APIS,
    GREETING,
    asking,
    message_of,
    read_response,
    request_bytes,
    serving,
    wait_until,
    write_scripted,
)

CHAT, TEXT, RESPONSES, MESSAGES, OLLAMA, GENERATE = APIS


def states(server):
    return {name: model["state"] for name, model in server.models().items()}


def test_names():
    models = [write_scripted("greeter"), write_scripted("thinker")]
    with serving(*models, "--alias", "first", "--alias", "claude-*", "--alias", "gpt-*") as server:
        assert [model["id"] for model in server.get("/v1/models")["data"]] == ["first", "thinker"]
        assert [model["name"] for model in server.get("/api/tags")["models"]] == [
            "first",
            "thinker",
        ]

        names = {"FIRST": "first", "greeter.gguf": "first", "thinker:latest": "thinker"}
        for asked, listed in {**names, "claude-x": "thinker", "gpt-4": "thinker"}.items():
            assert server.get(f"/v1/models/{asked}")["id"] == listed
            assert server.post(TEXT, asking(TEXT, "a", model=asked))["model"] == asked
        assert server.post(TEXT, asking(TEXT, "a"))["model"] == "first"

        # A name is never opened or fetched.
        for name in (str(write_scripted("caller").absolute()), "caller.gguf", "hf:me/tiny"):
            error = server.post(CHAT, asking(CHAT, "a", model=name), 404)
            assert message_of(CHAT, error).endswith("this server has first, thinker")
        assert "backplane pull" in server.post("/api/pull", {"model": "a"}, 501)["error"]


def test_loading_on_demand():
    with serving(write_scripted("greeter"), write_scripted("thinker"), "-c", 512) as server:
        shown = server.post("/api/show", {"model": "thinker"})
        assert shown["capabilities"] == ["completion", "tools", "thinking"]
        assert shown["model_info"]["llama.context_length"] == 512
        assert states(server) == {"greeter": "loaded", "thinker": "unloaded"}

        # Those that come while it loads wait for the same load.
        sent = request_bytes(CHAT, asking(CHAT, "a", model="thinker"))
        for connection in [server.connect(sent) for _ in range(8)]:
            with connection:
                assert read_response(connection).code == 200
        assert states(server) == {"greeter": "loaded", "thinker": "loaded"}
        assert server.models()["thinker"]["loads"] == 1

        def running():
            return [model["name"] for model in server.get("/api/ps")["models"]]

        unload = {"model": "greeter", "keep_alive": 0, "stream": False}
        assert server.post(GENERATE, unload)["done_reason"] == "unload"
        assert running() == ["thinker"]
        assert server.stream(OLLAMA, {"model": "greeter"})[0]["done_reason"] == "load"
        assert running() == ["greeter", "thinker"]


def size_of(held):
    return held["weight_bytes"] + held["state_bytes"] + held["scratch_bytes"]


def room_for(count, model):
    """Options that leave memory for so many models like this one."""
    options = ["-c", 32768, "--parallel", 1, "-b", 16]
    with serving(model, *options) as server:
        (held,) = server.models()[model.stem]["engine"]["layout"]["devices"]
    return [*options, "--set", f"device.cpu:0.memory={int(size_of(held) * count)}"]


def test_the_longest_idle_model_makes_room():
    models = [write_scripted(name, "greeter", length=32768) for name in "abc"]
    with serving(*models, *room_for(2.5, models[0])) as server:
        for name in "bac":
            server.post(TEXT, asking(TEXT, "a", model=name))
        assert states(server) == {"a": "loaded", "b": "unloaded", "c": "loaded"}

        # With both in use, the third waits until one is idle.
        endless = asking(TEXT, "a", -1, ignore_eos=True)
        a, c = (server.connect(request_bytes(TEXT, endless | {"model": name})) for name in "ac")
        wait_until(lambda: all(server.models()[name]["replies"] for name in "ac"))
        with a, c, server.connect(request_bytes(TEXT, asking(TEXT, "a", model="b"))) as b:
            wait_until(lambda: server.models()["b"]["replies"])
            c.close()
            assert read_response(b).json["choices"][0]["text"] == GREETING
            assert states(server) == {"a": "loaded", "b": "loaded", "c": "unloaded"}


def test_clients_that_compete_for_room_are_all_served():
    models = [write_scripted(name, "greeter", length=32768) for name in "abc"]

    def visit(seed):
        dice = random.Random(seed)
        for _ in range(12):
            keep_alive = dice.choice([0, None, None])
            body = asking(OLLAMA, "a", model=dice.choice("abc"), keep_alive=keep_alive)
            assert server.post(OLLAMA, body)["message"]["content"] == GREETING
            server.post("/api/show", {"model": dice.choice("abc")})
            assert len(server.get("/api/ps")["models"]) <= 1

    with serving(*models, *room_for(1.5, models[0])) as server, ThreadPoolExecutor(6) as clients:
        list(clients.map(visit, range(6)))


def test_a_model_gets_the_fast_device_from_an_idle_one():
    models = [write_scripted(name, "greeter") for name in "ab"]
    options = ["-c", 4096, "--parallel", 1, "-b", 16, "--set", f"host.plugin_path={MOCK}:{CPU}"]

    def holdings(server, name):
        devices = server.models()[name]["engine"]["layout"]["devices"]
        return next(device for device in devices if device["device"] == "mock:0")

    with serving(models[0], *options) as server:
        held = holdings(server, "a")

    room = size_of(held) * 3 // 2
    with serving(*models, *options, "--set", f"device.mock:0.memory={room}") as server:
        server.post(TEXT, asking(TEXT, "a", 1, model="b"))
        assert states(server) == {"a": "unloaded", "b": "loaded"}
        assert holdings(server, "b")["state_bytes"] >= held["state_bytes"] > 0


def download(name, source):
    repository = Path(f"hub/hub/models--{name.replace('/', '--')}")
    commit = "1" * 40
    shutil.copytree(source, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return repository


def test_with_no_model_it_serves_the_downloads():
    with serving(HF_HOME=os.path.abspath("hub")) as server:
        assert server.get("/v1/models")["data"] == []
        assert "backplane pull" in message_of(TEXT, server.post(TEXT, {"prompt": "a"}, 400))

        repository = download("me/tiny", MODELS / "gpt2")
        unfit = download("me/unfit", MODELS / "gpt2")
        (config,) = unfit.rglob("config.json")
        config.write_text('{"model_type": "unheard-of"}')
        assert server.post(TEXT, asking(TEXT, "a", 1))["model"] == "hf:me/tiny"
        assert states(server) == {"hf:me/tiny": "loaded"}
        error = server.post(TEXT, asking(TEXT, "a", model="me/unfit"), 400)
        assert "unheard-of" in message_of(TEXT, error)

        # It has no chat template.
        error = server.post(CHAT, asking(CHAT, "a", model="me/tiny"), 400)
        assert "can't chat" in message_of(CHAT, error)
        assert server.post(GENERATE, asking(GENERATE, "a", 1, keep_alive="0s"))["eval_count"] == 1

        shutil.rmtree(repository)
        assert server.get("/v1/models")["data"] == []
        shutil.copy(MODELS / "gpt2/config.json", config)
        assert [model["id"] for model in server.get("/v1/models")["data"]] == ["hf:me/unfit"]


def test_a_model_that_fails_is_loaded_anew():
    first, second = write_scripted("greeter"), write_scripted("thinker")
    whole = second.read_bytes()
    with serving(first, second) as server:
        second.write_bytes(whole[:100])
        error = server.post(MESSAGES, asking(MESSAGES, "a", model="thinker"), 500)
        assert "cannot load thinker" in message_of(MESSAGES, error)
        second.write_bytes(whole)
        server.post(MESSAGES, asking(MESSAGES, "a", model="thinker"))

        for api in APIS:
            server.post(api, asking(api, "a"))
            first.write_bytes(first.read_bytes() + b"\0")
            assert "greeter.gguf" in str(server.stream(api, asking(api, "a"))[-1])
        assert server.post(TEXT, asking(TEXT, "a"))["choices"][0]["text"] == GREETING


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.gguf"], 1, "missing.gguf"),
        (["--alias", "a"], 2, "an alias needs a MODEL"),
        (["greeter.gguf"] * 2 + ["--alias", "a"] * 2, 1, "two models are named 'a'"),
        (["--port", 65536], 2, "--port takes a number from 0 to 65535"),
        (["--allow-origin", "http://a.example/"], 2, "with no path"),
        (["--set", "server.queue=many"], 1, "server.queue"),
    ],
)
def test_mistakes_in_starting(arguments, status, words):
    write_scripted("greeter")
    assert words in error_of("serve", "--port", 0, *arguments, status=status)


def test_the_settings_file_holds_the_options():
    write_scripted("greeter")
    write_scripted("thinker")
    settings = "models = greeter.gguf, thinker.gguf\nalias = a, b\ncontext = 300\nparallel = 3\n"
    with open(os.environ["BACKPLANE_CONFIG"], "a") as file:
        file.write(f"[server]\n{settings}")

    with serving("-c", 200) as server:
        models = server.models()
        assert list(models) == ["a", "b"]
        assert (models["a"]["length"], models["a"]["engine"]["sequences"]) == (200, 3)
        assert "--port" in error_of("serve", "--port", server.address[1])


def test_only_the_server_needs_its_library():
    for path in (PROGRAM, *(BUILD / "lib/.libs").glob("*.so")):
        assert b"libmicrohttpd.so" not in path.read_bytes()

    alone = shutil.copy(PROGRAM, ".")
    assert "the package backplane-server" in run("serve", program=alone, status=1).stderr
