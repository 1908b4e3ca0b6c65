"""Times the first token after an image, through Backplane's server and through llama.cpp's.

    first_token.py build/backplane llama-server model.gguf mmproj.gguf

The servers take turns, and every request has an image that neither has seen, so that no cache
helps. The time is the client's, from sending the request to having a reply of one token.
"""

import argparse
import base64
import contextlib
import json
import os
import socket
import statistics
import struct
import subprocess
import tempfile
import time
import urllib.request
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

STARTING_SECONDS = 600
# It never goes through a proxy.
client = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def draw_png(width: int, height: int, seed: int) -> bytes:
    """Coloured squares, with a little noise."""
    rng = np.random.default_rng(seed)
    squares = rng.integers(0, 248, (height // 40 + 1, width // 40 + 1, 3), np.uint8)
    pixels = squares.repeat(40, 0).repeat(40, 1)[:height, :width]
    pixels = pixels + rng.integers(0, 8, pixels.shape, np.uint8)

    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)),
        b"IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )


@contextlib.contextmanager
def serving(command: list[str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, deadline = f"http://127.0.0.1:{port}", time.monotonic() + STARTING_SECONDS

    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(OSError), client.open(f"{url}/health"):
                    break
                time.sleep(0.2)
            else:
                log.seek(0)
                raise SystemExit(f"{command[0]} didn't start:\n{log.read()[-2000:]}")
            yield url
        finally:
            server.terminate()


def ask(url: str, image: bytes) -> tuple[float, int]:
    """The seconds that it took, and the prompt's tokens."""
    data_url = f"data:image/png;base64,{base64.b64encode(image).decode()}"
    parts: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": data_url}}]
    parts.append({"type": "text", "text": "Describe this image."})
    body = {"messages": [{"role": "user", "content": parts}], "max_tokens": 1, "temperature": 0}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )

    start = time.perf_counter()
    with client.open(request) as response:
        usage = json.load(response)["usage"]
    return time.perf_counter() - start, usage["prompt_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("backplane", "llama_server", "model", "mmproj"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--size", default="640x480", help="of the images, in pixels")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--warm-ups", type=int, default=1)
    parser.add_argument("--threads", default=str(len(os.sched_getaffinity(0))))
    options = parser.parse_args()
    width, height = map(int, options.size.split("x"))

    shared = ["-t", options.threads, "-c", "8192", "--parallel", "1"]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        model, mmproj = Path(folder, "model.gguf"), Path(folder, "mmproj-model.gguf")
        model.symlink_to(options.model.resolve())
        mmproj.symlink_to(options.mmproj.resolve())
        commands = {
            "Backplane": [options.backplane, "serve", model],
            "llama.cpp": [options.llama_server, "-m", model, "--mmproj", mmproj, "-ngl", "999"],
        }
        urls = {
            name: stack.enter_context(serving([*map(str, command), *shared]))
            for name, command in commands.items()
        }

        results: dict[str, list[tuple[float, int]]] = {name: [] for name in urls}
        for seed in range(options.warm_ups + options.runs):
            for name, url in urls.items():
                results[name].append(ask(url, draw_png(width, height, seed)))

    medians = {}
    for name, runs in results.items():
        times = [1000 * seconds for seconds, _ in runs[options.warm_ups :]]
        medians[name] = statistics.median(times)
        spread = f"{min(times):.0f} to {max(times):.0f}; the very first {1000 * runs[0][0]:.0f}"
        print(f"{name}: {medians[name]:.0f} ms ({spread}), for {runs[-1][1]} tokens")
    print(f"Backplane is {medians['llama.cpp'] / medians['Backplane']:.2f} times as fast")


if __name__ == "__main__":
    main()
