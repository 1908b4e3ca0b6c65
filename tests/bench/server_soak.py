"""Crowds a server with clients, some slow, malformed or gone mid-reply, and checks every reply.

    server_soak.py build/backplane-server build/tests/models/llama-f32.gguf --seconds 600

It fails after a crash, a stall, a reply that isn't its request's, work or connections that are left
over, or an unclean exit, which is how a build with the sanitizers reports a leak. The model needs
no chat template, and is best tiny. Each prompt's reply is first taken alone, and then expected.
"""

import argparse
import asyncio
import contextlib
import json
import random
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

PROMPT_COUNT = 48
REPLY_TOKENS = 12
# Rounding depends on what shares a step, so a prompt is kept only if no token is a near tie.
LEAST_MARGIN = 0.01
CLIENT_TIMEOUT = 5
STALL_SECONDS = 120

Json = dict[str, Any]
Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]


def request_bytes(path: str, body: Json | bytes | None = None) -> bytes:
    data = json.dumps(body).encode() if isinstance(body, dict) else body or b""
    method = "GET" if body is None else "POST"
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


async def read_response(reader: asyncio.StreamReader, pause: float = 0) -> tuple[int, str]:
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    code = int(head.split()[1])
    if "transfer-encoding: chunked" not in head:
        length = int(head.partition("content-length:")[2].split()[0])
        return code, (await reader.readexactly(length)).decode()

    body = b""
    while size := int(await reader.readline(), 16):
        body += (await reader.readexactly(size + 2))[:-2]
        await asyncio.sleep(pause)
    await reader.readline()
    return code, body.decode()


def pieces_of(text: str) -> list[Json]:
    """The values of a whole reply, or of a stream of either kind."""
    lines = (line.removeprefix("data: ") for line in text.split("\n"))
    return [json.loads(line) for line in lines if line.startswith("{")]


class Soak:
    def __init__(self, port: int, pause: float) -> None:
        self.port = port
        self.pause = pause
        self.replies: dict[str, str] = {}
        self.counts: Counter[str] = Counter()

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        try:
            yield reader, writer
        finally:
            writer.transport.abort()

    async def fetch(self, path: str, body: Json | None = None) -> Json:
        async with self.connect() as (reader, writer):
            writer.write(request_bytes(path, body))
            code, text = await read_response(reader)
        assert code == 200, text
        return pieces_of(text)[0]

    async def learn_replies(self, dice: random.Random) -> None:
        """Prompts share their beginnings, so that they also share pages of the cache."""

        def letters(count: int) -> str:
            return "".join(dice.choices("abcdefghijklmnopqrstuvwxyz ", k=count))

        beginnings = ["", letters(30), letters(85)]
        for _ in range(PROMPT_COUNT * 10):
            prompt = dice.choice(beginnings) + letters(dice.randint(1, 12))
            body = {"prompt": prompt, "max_tokens": REPLY_TOKENS, "temperature": 0, "logprobs": 2}
            (choice,) = (await self.fetch("/v1/completions", body))["choices"]
            rivals = [sorted(each.values()) for each in choice["logprobs"]["top_logprobs"]]
            is_clear = all(len(two) == 2 and two[1] - two[0] > LEAST_MARGIN for two in rivals)
            if is_clear and choice["text"] not in self.replies.values():
                self.replies[prompt] = choice["text"]
            if len(self.replies) == PROMPT_COUNT:
                break
        assert len(self.replies) >= 8, "this model's replies are too much alike"

    def make_request(self, dice: random.Random, streams: bool) -> tuple[bytes, Json]:
        """The request, and its body. The model's name is the request's own, and is echoed."""
        name = f"request-{dice.getrandbits(64)}"
        body: Json = {"model": name, "prompt": dice.choice(list(self.replies)), "stream": streams}
        if dice.random() < 0.5:
            body.update(raw=True, options={"temperature": 0, "num_predict": REPLY_TOKENS})
            return request_bytes("/api/generate", body), body

        body.update(temperature=0, max_tokens=REPLY_TOKENS, n=dice.choice([1, 1, 1, 3]))
        return request_bytes("/v1/completions", body), body

    def check(self, body: Json, code: int, text: str) -> None:
        if code == 429:
            self.counts["turned away"] += 1
            return
        assert code == 200, text

        texts = [""] * body.get("n", 1)
        for piece in pieces_of(text):
            assert piece.get("model") == body["model"], f"another's piece: {piece}"
            for choice in piece.get("choices", [{"index": 0, "text": piece.get("response")}]):
                texts[choice["index"]] += choice["text"]
        assert set(texts) == {self.replies[body["prompt"]]}, f"a wrong reply to {body}: {texts}"
        self.counts["checked"] += 1

    async def behave(self, dice: random.Random, link: Link) -> None:
        for _ in range(dice.randint(1, 3)):
            sent, body = self.make_request(dice, dice.random() < 0.7)
            link[1].write(sent)
            self.check(body, *await read_response(link[0]))

    async def dawdle(self, dice: random.Random, link: Link) -> None:
        sent, body = self.make_request(dice, True)
        start = time.monotonic()
        try:
            for at in range(0, len(sent), 64):
                link[1].write(sent[at : at + 64])
                await asyncio.sleep(0.1)
            response = await read_response(link[0], pause=0.1)
        except (OSError, asyncio.IncompleteReadError):
            assert time.monotonic() - start > CLIENT_TIMEOUT, "dropped before its time"
            return
        self.check(body, *response)

    async def stall(self, dice: random.Random, link: Link) -> None:
        sent, _ = self.make_request(dice, True)
        link[1].write(sent[: dice.randrange(len(sent))])
        with contextlib.suppress(OSError):
            await link[0].read()

    async def leave(self, dice: random.Random, link: Link) -> None:
        streams = dice.random() < 0.5
        link[1].write(self.make_request(dice, streams)[0])
        if streams and dice.random() < 0.7:
            await link[0].readuntil(b"{")
        else:
            await asyncio.sleep(dice.random() * 0.02)

        if dice.random() < 0.5:
            reset = struct.pack("ii", 1, 0)
            link[1].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, reset)

    async def garble_json(self, dice: random.Random, link: Link) -> None:
        turns = [{"role": "user", "content": [{"type": "text", "text": "a"}]}]
        data = bytearray(json.dumps({"messages": turns, "input": turns, "max_tokens": 1}).encode())
        for _ in range(dice.randint(1, 4)):
            data[dice.randrange(len(data))] = dice.randrange(256)

        paths = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"]
        link[1].write(request_bytes(dice.choice(paths), bytes(data)))
        code, text = await read_response(link[0])
        assert code in (200, 400, 429) and pieces_of(text), text

    async def garble_http(self, dice: random.Random, link: Link) -> None:
        sent = bytearray(self.make_request(dice, False)[0])
        for _ in range(dice.randint(1, 4)):
            sent[dice.randrange(70)] = dice.randrange(256)
        link[1].write(sent)
        with contextlib.suppress(OSError):
            await link[0].read(1)

    async def watch(self, dice: random.Random, link: Link) -> None:
        link[1].write(request_bytes(dice.choice(["/metrics", "/status", "/api/ps", "/"])))
        assert (await read_response(link[0]))[0] == 200

    async def run_client(self, seed: int, deadline: float) -> None:
        dice = random.Random(seed)
        habits = [self.behave] * 8 + [self.leave] * 3
        habits += [self.dawdle, self.stall, self.garble_json, self.garble_http, self.watch]
        while time.monotonic() < deadline:
            habit = dice.choice(habits)
            async with self.connect() as link:
                await asyncio.sleep(dice.random() * self.pause)
                await asyncio.wait_for(habit(dice, link), STALL_SECONDS)
            self.counts[habit.__name__] += 1

    async def wait_for_rest(self) -> None:
        while True:
            status = await self.fetch("/status")
            (model,) = status["models"]
            held = model["replies"] + model["engine"]["status"]["used_tokens"]
            if status["connections"] == 1 and not held:
                return
            await asyncio.sleep(0.2)

    async def run(self, clients: int, seconds: float, seed: int) -> None:
        await self.learn_replies(random.Random(seed))
        deadline = time.monotonic() + seconds
        await asyncio.gather(*(self.run_client(seed + i, deadline) for i in range(clients)))
        await asyncio.wait_for(self.wait_for_rest(), STALL_SECONDS)
        assert self.counts["checked"] >= clients, "hardly any reply came"


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", help="backplane-server")
    parser.add_argument("model")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=256)
    parser.add_argument("--pause", type=float, default=2, help="the longest rest between visits")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()

    command = [arguments.program, arguments.model, "--port", "0", "--json", "-q", "--alias", "*"]
    command += ["--device", "cpu", "-t", "1", "--precision", "f32", "--queue", "128"]
    # Mesa's drivers leak as they load.
    command += ["--set", "host.disable=vulkan,opencl"]
    command += ["--set", f"server.client_timeout={CLIENT_TIMEOUT}"]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        try:
            assert server.stdout
            port = int(json.loads(server.stdout.readline())["url"].rpartition(":")[2])
            soak = Soak(port, arguments.pause)
            asyncio.run(soak.run(arguments.clients, arguments.seconds, arguments.seed))
            server.terminate()
            status = server.wait(STALL_SECONDS)
        finally:
            server.kill()
            log.seek(0)
            complaints = log.read()
            sys.stderr.write(complaints)

    print(f"{len(soak.replies)} prompts;", ", ".join(f"{n} {k}" for k, n in soak.counts.items()))
    print(f"the server exited with {status}")
    return int(status != 0 or complaints != "")


if __name__ == "__main__":
    sys.exit(main())
