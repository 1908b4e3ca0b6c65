"""Times embeddings a second beside llama.cpp, through each server's /v1/embeddings.

    embeddings.py MODEL.gguf --backplane build/backplane --peer LLAMA_CPP_BIN/llama-server

Both get the same file and the same texts, in turns, and only one works at a time. The peer is tried
with several batch sizes, and its best counts. Needs NumPy."""

import argparse
import base64
import contextlib
import http.client
import json
import os
import random
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

DOCS = Path(__file__).resolve().parents[2] / "docs"
PATIENCE = 600


class Load(NamedTuple):
    name: str
    words: tuple[int, int]  # the fewest and most in a text
    texts_per_request: int
    clients: int
    texts: int  # in a round, at a scale of 1


LOADS = [
    Load("sentences", (5, 25), 64, 2, 512),
    Load("passages", (60, 140), 32, 2, 64),
    Load("queries, one at a time", (5, 15), 1, 1, 128),
]


class Server(NamedTuple):
    name: str
    port: int
    process: int


def make_requests(load: Load, scale: int, seed: int) -> list[bytes]:
    """Runs of the manual's plain words. No text repeats, so no cache of prompts helps."""
    manual = " ".join(path.read_text() for path in sorted(DOCS.glob("*.md")))
    words = [word for word in manual.split() if word.rstrip(".,").isalpha() and word.isascii()]
    rng = random.Random(seed)
    starts = rng.sample(range(len(words) - load.words[1]), load.texts * scale)
    texts = [" ".join(words[start : start + rng.randint(*load.words)]) for start in starts]

    step = load.texts_per_request
    groups = [texts[first : first + step] for first in range(0, len(texts), step)]
    return [json.dumps({"input": group, "encoding_format": "base64"}).encode() for group in groups]


def ask(port: int, bodies: list[bytes]) -> list[bytes]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE)) as link:
        answers = []
        for body in bodies:
            link.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
            response = link.getresponse()
            answers.append(response.read())
            if response.status != 200:
                raise RuntimeError(answers[-1].decode())
        return answers


def is_ready(port: int) -> bool:
    try:
        ask(port, [b'{"input": "Hello"}'])
    except (ConnectionError, RuntimeError):
        return False
    return True


@contextlib.contextmanager
def serve(name: str, command: list[str]) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + PATIENCE
            while not is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise SystemExit(f"{name} didn't start:\n{log.read().decode()[-2000:]}")
                time.sleep(0.2)
            yield Server(name, port, process.pid)
        finally:
            process.kill()
            process.wait()


def cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def time_round(
    server: Server, load: Load, bodies: list[bytes], by_cpu: bool
) -> tuple[float, np.ndarray]:
    """Gives texts a second, and their vectors. Answers are read only after the clock stops."""
    shares = [bodies[client :: load.clients] for client in range(load.clients)]
    start = cpu_seconds(server) if by_cpu else time.perf_counter()
    with ThreadPoolExecutor(load.clients) as pool:
        answers = list(pool.map(ask, [server.port] * load.clients, shares))
    seconds = (cpu_seconds(server) if by_cpu else time.perf_counter()) - start

    items = [item for share in answers for answer in share for item in json.loads(answer)["data"]]
    vectors = np.array([np.frombuffer(base64.b64decode(item["embedding"]), "f4") for item in items])
    return len(items) / seconds, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def compare(servers: list[Server], load: Load, options: argparse.Namespace) -> str:
    rates: dict[str, list[float]] = {server.name: [] for server in servers}
    cosine = 1.0
    for seed in range(1 + options.rounds):
        bodies = make_requests(load, options.scale, seed)
        turns = [time_round(server, load, bodies, options.cpu_time) for server in servers]
        cosine = min(cosine, float((turns[0][1] * turns[1][1]).sum(axis=1).min()))
        for server, (rate, _) in zip(servers, turns, strict=True):
            rates[server.name].append(rate)

    # The first round only warms up.
    medians = {name: statistics.median(all_rates[1:]) for name, all_rates in rates.items()}
    ours = medians.pop("Backplane")
    best = max(medians, key=lambda name: medians[name])
    ratio = ours / medians[best]
    return (
        f"| {load.name} | {ours:.0f} | {medians[best]:.0f} ({best}) | {ratio:.2f} | {cosine:.4f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backplane", default="build/backplane")
    parser.add_argument("--peer", required=True, help="llama-server")
    parser.add_argument("--peer-batches", default="512x8,2048x32", help="each as TOKENSxSLOTS")
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=int, default=1, help="times as many texts; 16 for a GPU")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; use 1 thread")
    options = parser.parse_args()

    commands = {"Backplane": [options.backplane, "serve", options.model, "-t", options.threads]}
    for batch in options.peer_batches.split(","):
        tokens, slots = batch.split("x")
        sizes = ["-b", tokens, "-ub", tokens, "-np", slots, "-c", str(512 * int(slots))]
        rest = ["--embeddings", "-ngl", "999", "-t", options.threads, "--cache-ram", "0"]
        commands[batch] = [options.peer, "-m", options.model, *sizes, *rest]

    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(serve(*named)) for named in commands.items()]
        print("| Texts | Backplane | llama.cpp | Ratio | Least cosine |\n|---|---|---|---|---|")
        for load in LOADS:
            print(compare(servers, load, options), flush=True)


if __name__ == "__main__":
    main()
