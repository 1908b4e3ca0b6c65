"""Writes the models of sighted_families.py, and shows them images."""

import base64
import functools
import json
import zlib
from pathlib import Path

from formats import gguf_bytes
from helpers import fixture, run
from sighted_families import convert_tensor, seeded_weights, write_family

JUDGED = fixture("sighted.json")
EXACT = ["--precision", "f32", "--temp", 0, "--ignore-eos"]


@functools.cache
def weights_of(name):
    return seeded_weights(name, JUDGED[name]["tensors"])


def write_sighted(name, folder="m", tensors=None):
    return write_family(folder, name, tensors or weights_of(name))


@functools.cache
def projector_tensors(name):
    """The very bytes that llama.cpp's converter writes."""
    tensors = {}
    for key, (source, *how, checksum) in JUDGED[name]["projector"]["tensors"].items():
        tensors[key] = convert_tensor(weights_of(name)[source], *how)
        assert zlib.crc32(tensors[key].data) == checksum
    return tensors


def write_projector(name, path="mmproj-m.gguf", tensors=None, keys=()):
    keys = JUDGED[name]["projector"]["keys"] | dict(keys)
    Path(path).write_bytes(gguf_bytes(keys, tensors or projector_tensors(name)))
    return path


def write_gguf(name, path="m.gguf"):
    run("quantize", write_sighted(name), path, "f32")
    return path


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def asking_about(*parts, role="user"):
    """A message of texts, and of images as bytes."""
    content = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]
    return {"role": role, "content": content}


def run_batch(model, conversations, *options, warning=""):
    lines = "".join(json.dumps({"messages": messages}) + "\n" for messages in conversations)
    options = ["--batch", "-", "-n", 3, "--logprobs", 0, *EXACT, *options]
    result = run("run", model, *options, stdin=lines.encode())
    assert warning in result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def chances(result):
    return [token["logprob"] for token in result["logprobs"]]
