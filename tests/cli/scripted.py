"""A model whose words a test chooses, and ways to run the program while a test acts on it."""

import contextlib
import json
import math
import os
import pty
import select
import subprocess
from pathlib import Path

from formats import Tensor, floats, gguf_bytes
from helpers import PROGRAM, environment, run

MODEL = "scripted.gguf"
BRACKETS = "{% for m in messages %}[{{ m.content }}]{% endfor %}"
FIRST_BYTE, FIRST_WORD, WIDTH = 3, 259, 32
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6
PATIENCE = 60


def matrix(rows):
    return Tensor("f32", (len(rows), WIDTH), floats("f32", [x for row in rows for x in row]))


def unit(axis):
    return [float(i == axis) for i in range(WIDTH)]


def write_model(*words, controls=(), keys=None):
    """Answers any prompt with these tokens and then </s>. Its layer adds nothing, so each token's
    embedding alone picks the next. A prompt is spelled in bytes, which share one embedding."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    kinds = [UNKNOWN, CONTROL, CONTROL, *[BYTE] * 256]
    kinds += [CONTROL if word in controls else NORMAL for word in words]

    embeddings = [unit(0)] * FIRST_WORD + [unit(i + 1) for i in range(len(words))]
    head = [unit(None)] * FIRST_WORD + [unit(i) for i in range(len(words))]
    head[tokens.index("</s>")] = unit(len(words))

    tensors = {"token_embd": matrix(embeddings), "output": matrix(head)}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = Tensor("f32", (WIDTH,), floats("f32", [math.sqrt(WIDTH)] * WIDTH))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = matrix([unit(None)] * WIDTH)

    metadata = {
        "general.architecture": "llama",
        "llama.context_length": 4096,
        "llama.block_count": 1,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": kinds,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": BRACKETS,
        **(keys or {}),
    }
    weights = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    Path(MODEL).write_bytes(gguf_bytes(metadata, weights))


def prompt_of(result):
    """The text of a JSON result's prompt, as far as it is spelled in bytes."""
    spelled = bytes(i - FIRST_BYTE for i in result["prompt_ids"] if FIRST_BYTE <= i < FIRST_WORD)
    return spelled.decode().replace("\u2581", " ")


def results_of(output):
    return [json.loads(line) for line in output.splitlines()]


def chat(stdin, *options, status=0):
    """The replies as JSON, and the messages."""
    result = run("chat", MODEL, "--json", *options, stdin=stdin, status=status)
    return results_of(result.stdout), result.stderr


@contextlib.contextmanager
def started(*arguments, **streams):
    """The running program. Streams are pipes unless they are given."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [PROGRAM, *map(str, arguments)]
    env = {**environment(), "TERM": "xterm"}
    with subprocess.Popen(command, env=env, bufsize=0, **{**pipes, **streams}) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(descriptor, ending):
    seen = b""
    while ending not in seen:
        assert select.select([descriptor], [], [], PATIENCE)[0], seen
        more = os.read(descriptor, 65536)
        assert more, seen
        seen += more
    return seen


@contextlib.contextmanager
def terminal():
    """The test's end of a pseudo-terminal, and the program's."""
    ours, theirs = pty.openpty()
    try:
        yield ours, theirs
    finally:
        os.close(ours)
        os.close(theirs)
