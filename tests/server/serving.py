"""Starts a server on models whose words a test chooses, and talks plain HTTP to it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from helpers import BUILD, PROGRAM, SOURCE, environment, needs

sys.path.append(str(SOURCE / "tests/cli"))
from scripted import MODEL, write_model  # noqa: E402

PATIENCE = 120
SERVER = BUILD / ".libs/backplane-server"

# ChatML, with the tools and the reasoning of Qwen's models. It shows all that it is given.
TEMPLATE = """\
{%- if tools %}<|system|>{% for tool in tools %}{{ tool | tojson }}{% endfor %}<|end|>{% endif %}
{%- for message in messages %}<|{{ message.role }}|>
{%- if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{- message.content }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|end|>{% endfor %}
{%- if add_generation_prompt %}<|assistant|>
{%- if enable_thinking is false %}<think></think>{% endif %}{% endif %}"""

WEATHER = {
    "name": "weather",
    "description": "Tells the weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
HELLO = [{"role": "user", "content": "Hi"}]
GREETING = "Hello wörld 🙂!?"
THOUGHT = "Let me see."
ARGUMENTS = [{"city": "Zürich"}, {"city": "Oslo", "days": 0.1}]

# The tokens with which each model answers any prompt. No token may come twice.
SCRIPTS = {
    "greeter": ["Hel", "lo", "▁wörld", "▁🙂", "!?"],
    "thinker": ["<think>", "Let▁me", "▁see.", "</think>", "Hel", "lo▁wörld▁🙂!?"],
    "patcher": [
        '<tool_call>\n{"name":▁"patch",▁"arguments":▁{"input":▁"a\\',
        'nb"}}\n</tool_call>',
    ],
    "caller": [
        '<tool_call>\n{"name":▁"wea',
        'ther",▁"arguments":▁{"ci',
        'ty":▁"Zürich"}}\n</tool_call>',
        '<tool_call>\n{"name":▁"weather",▁"arguments":▁{"city":▁"Oslo",',
        '▁"days":▁0.1}}\n</tool_call>',
    ],
}


def write_scripted(name, script=None, length=4096, template=TEMPLATE):
    keys = {"tokenizer.chat_template": template, "llama.context_length": length}
    write_model(*SCRIPTS[script or name], keys=keys)
    return Path(MODEL).rename(f"{name}.gguf")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def request_bytes(path, body, **headers):
    data = json.dumps(body).encode()
    headers = {"Host": "localhost", "Content-Length": len(data), **headers}
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + data


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return collect(response)


def collect(response):
    text = response.read().decode()
    is_json = response.headers.get_content_type() == "application/json" and text
    value = json.loads(text) if is_json else None
    return SimpleNamespace(code=response.status, headers=response.headers, text=text, json=value)


def events_of(response):
    """The values in a stream of either kind."""
    if response.headers.get_content_type() == "application/x-ndjson":
        return [json.loads(line) for line in response.text.split("\n")[:-1]]

    assert response.headers.get_content_type() == "text/event-stream", response.text
    events = []
    for block in response.text.split("\n\n")[:-1]:
        fields = dict(line.split(": ", 1) for line in block.split("\n"))
        if fields.get("data", "[DONE]") != "[DONE]":
            events.append(json.loads(fields["data"]))
            assert fields.get("event") == events[-1].get("type")
    return events


class Server:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path
        line = process.stdout.readline()
        assert line, self.log()
        self.url = json.loads(line)["url"]
        self.address = ("127.0.0.1", int(self.url.rpartition(":")[2]))

    def log(self):
        return self.log_path.read_text()

    def connect(self, sent=b""):
        connection = socket.create_connection(self.address, timeout=PATIENCE)
        connection.sendall(sent)
        return connection

    def send(self, method, path, body=None, headers=None):
        if isinstance(body, dict | list):
            body = json.dumps(body)
        link = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        with contextlib.closing(link):
            link.request(method, path, body, headers or {})
            return collect(link.getresponse())

    def expect(self, code, method, path, body=None, headers=None):
        response = self.send(method, path, body, headers)
        assert response.code == code, response.text
        return response

    def get(self, path, code=200, headers=None):
        return self.expect(code, "GET", path, headers=headers).json

    def post(self, path, body, code=200, headers=None):
        return self.expect(code, "POST", path, body, headers).json

    def stream(self, path, body, headers=None):
        return events_of(self.expect(200, "POST", path, {**body, "stream": True}, headers))

    def models(self):
        return {model["id"]: model for model in self.get("/status")["models"]}

    def activity(self):
        return self.get("/status")["models"][0]["engine"]["status"]


@contextlib.contextmanager
def serving(*arguments, **variables):
    """At the end it must stop cleanly, which under the sanitizers shows that nothing leaked."""
    needs(SERVER.exists(), "the server, which needs libmicrohttpd")
    command = [PROGRAM, "serve", "--port", 0, "--json", "-t", 1, *arguments]
    inherited = {k: v for k, v in environment().items() if k != "BACKPLANE_API_KEY"}
    log_path = Path(f"server-{time.monotonic_ns()}.log").absolute()

    with (
        log_path.open("w") as log,
        subprocess.Popen(
            list(map(str, command)), stdout=subprocess.PIPE, stderr=log, env=inherited | variables
        ) as process,
    ):
        try:
            yield Server(process, log_path)
            process.terminate()
            assert process.wait(PATIENCE) == 0, log_path.read_text()
        finally:
            process.kill()


@contextlib.contextmanager
def serving_all(folder):
    """All the scripted models, for a module's tests to share."""
    settings = folder / "tests.ini"
    settings.write_text("[host]\ndisable = cuda, hip, vulkan, opencl\n")

    before = os.getcwd()
    os.chdir(folder)
    with contextlib.ExitStack() as stack:
        try:
            models = [write_scripted(name) for name in SCRIPTS]
            server = stack.enter_context(serving(*models, "--config", settings))
        finally:
            os.chdir(before)
        yield server


# A request in each API's shape, for the tests that all of them must pass.
def asking(api, text, limit=None, /, **fields):
    messages = [{"role": "user", "content": text}]
    sampling = {"temperature": 0, **fields.pop("sampling", {})}
    if api.startswith("/api/"):
        body = {"stream": False, "options": {**sampling, "num_predict": limit}}
    else:
        limit_key = "max_output_tokens" if api == "/v1/responses" else "max_tokens"
        body = {**sampling, limit_key: limit}

    prompts = {"/v1/completions": "prompt", "/api/generate": "prompt", "/v1/responses": "input"}
    prompt = {prompts[api]: text} if api in prompts else {"messages": messages}
    return {**body, **prompt, **fields}


APIS = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
]


def message_of(api, error):
    """Also checks that the error has its API's shape."""
    if api.startswith("/api/"):
        assert list(error) == ["error"] and isinstance(error["error"], str)
        return error["error"]

    if api.startswith("/v1/messages"):
        assert error["type"] == "error" and list(error["error"]) == ["type", "message"]
    else:
        assert list(error["error"]) == ["message", "type", "param", "code"]
    return error["error"]["message"]
