#!/usr/bin/env python3
"""Times the longest wait for a token while the server reads another client's long prompt.

    tests/bench/interruption.py build/backplane MODEL.gguf --device cuda

Further options go to `serve`. Each round has new prompts, so that no cache helps. Needs NumPy.
"""

import argparse
import itertools
import json
import random
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from first_token import client, serving

# Past the special tokens, and within any vocabulary.
IDS = range(259, 512)
SHORT_PROMPT = 300
SETTLING_TOKENS = 32


def open_completion(url: str, ids: list[int], **options: Any) -> Any:
    # With log-probabilities every token is an event, even one that is only part of a character.
    body = {"prompt": ids, "temperature": 0, "ignore_eos": True, "logprobs": 0, **options}
    headers = {"Content-Type": "application/json"}
    return client.open(
        urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    )


def follow_reply(
    url: str, ids: list[int], settled: threading.Barrier, done: threading.Event
) -> list[float]:
    """When each token came, up to the first one after `done`."""
    times: list[float] = []
    with open_completion(url, ids, stream=True, max_tokens=4096) as response:
        for line in response:
            if not line.startswith(b"data: "):
                continue

            times.append(time.perf_counter())
            if len(times) == SETTLING_TOKENS:
                threading.Thread(target=settled.wait).start()
            if done.is_set():
                return times
    raise SystemExit("a reply ended before the long prompt was read")


def run_round(url: str, clients: int, tokens: int, rng: random.Random) -> tuple[float, float]:
    """The seconds that the long prompt took, and the longest wait of any client meanwhile."""
    settled, done = threading.Barrier(clients + 1), threading.Event()
    with ThreadPoolExecutor(clients) as pool:
        replies = [
            pool.submit(follow_reply, url, rng.choices(IDS, k=SHORT_PROMPT), settled, done)
            for _ in range(clients)
        ]
        settled.wait(timeout=600)

        start = time.perf_counter()
        with open_completion(url, rng.choices(IDS, k=tokens), max_tokens=1) as response:
            response.read()
        seconds = time.perf_counter() - start
        done.set()

    pairs = (pair for reply in replies for pair in itertools.pairwise(reply.result()))
    return seconds, max(later - earlier for earlier, later in pairs if later > start)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("backplane")
    parser.add_argument("model")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=8000, help="of the long prompt")
    parser.add_argument("--rounds", type=int, default=5)
    args, options = parser.parse_known_args()

    rng = random.Random(1)
    command = [args.backplane, "serve", args.model, "--parallel", str(args.clients + 1)]
    with serving([*command, "--draft", "none", *options]) as url:
        for _ in range(args.rounds):
            seconds, longest = run_round(url, args.clients, args.tokens, rng)
            print(f"read in {1000 * seconds:.0f} ms; the longest wait was {1000 * longest:.1f} ms")


if __name__ == "__main__":
    main()
