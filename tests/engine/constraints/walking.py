"""Talks to tests/walker, over a small vocabulary with the tokens that make constraints hard."""

import json
import subprocess

import pytest
from formats import gguf_bytes
from helpers import BUILD, environment

SCHEMA, REGEX, GRAMMAR = 1, 2, 3
END, CONTROL, THINK, END_THINK = range(4)

# Tokens that cross from one part of a text to the next, split characters, or are very long.
WORDS = r"""", ": ":" "," "} "] "}, {" [" }, ], }} ]] {} [] "" ." a" ab"} \" \n \u \u00 \\ d83d true
false null tr ue 00 10 25 99 123 0. .5 -1 e- 1, 1} 0] aa ab ba abc the name @a .com :// -0 T0 :5 é ß
中 文 😀 é" (( )) +1"""
BLANKS = ["  ", "    ", "\n ", "\n  ", ",\n", '",\n', "{\n", "\n}", ' "', " {", " a", ", ", '": "']
LONG_ONES = ["a" * 31, "a" * 33, "ab" * 25, "a" * 40 + '"', " " * 70, "é" * 20]
PIECES = [*WORDS.split(), *BLANKS, *LONG_ONES]
FRAGMENTS = [b"\xe4\xb8", b"\xad\xe6", b"\xa9a", b"\xf0\x9f", b'\x98\x80"', b"\xed\xa0"]


def byte_letters():
    """How byte-level vocabularies spell each byte."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    return {byte: chr(byte) for byte in plain} | {b: chr(256 + i) for i, b in enumerate(others)}


TEXTS = list(
    dict.fromkeys([*(bytes([byte]) for byte in range(256)), *map(str.encode, PIECES), *FRAGMENTS])
)
MARKERS = ["<|end|>", "<|control|>", "<think>", "</think>"]
ROW_LENGTH = len(MARKERS) + len(TEXTS) + 37


def ids_of(text):
    """Takes the longest token each time."""
    rest, ids = text.encode(), []
    while rest:
        longest = max(
            (piece for piece in TEXTS[256:] if rest.startswith(piece)), key=len, default=rest[:1]
        )
        ids.append(len(MARKERS) + TEXTS.index(longest))
        rest = rest[len(longest) :]
    return ids


def write_vocabulary(path, without=b""):
    letters = byte_letters()
    keys = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": MARKERS + ["".join(letters[byte] for byte in text) for text in TEXTS],
        "token_type": [3, 3, 4, 4] + [5 if len(t) == 1 and t in without else 1 for t in TEXTS],
        "merges": ["a a"],
        "eos_token_id": END,
    }
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    path.write_bytes(gguf_bytes({"general.architecture": "llama", **keys}, {}))
    return path


class Walker:
    """By default the row of logits is longer than the vocabulary, as it is in many models."""

    def __init__(self, model, row_length=ROW_LENGTH):
        command = [BUILD / "tests/.libs/walker", model, str(row_length)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, env=environment(), **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()
        assert self.process.returncode == 0

    def ask(self, kind, source, **request):
        text = source if isinstance(source, str) else json.dumps(source)
        self.process.stdin.write(json.dumps({"kind": kind, "source": text, **request}).encode())
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

        line = self.process.stdout.readline()
        assert line, f"the walker stopped at {text[:2000]}"
        return json.loads(line)

    def use(self, kind, source, **request):
        answer = self.ask(kind, source, **request)
        assert "error" not in answer, (answer["error"], source)
        return answer

    def replies(self, kind, source, walks=20, **request):
        """Those that ended; there must be some, and all must be UTF-8."""
        replies = self.use(kind, source, walks=walks, **request)["replies"]
        assert False not in replies and set(replies) != {None}, source
        return [reply for reply in replies if reply is not None]

    def accepted(self, kind, source, texts, **request):
        ids = [ids_of(text) if isinstance(text, str) else text for text in texts]
        verdicts = self.use(kind, source, texts=ids, **request)["accepted"]
        return [text for text, verdict in zip(texts, verdicts, strict=True) if verdict]

    def check(self, kind, source, good, bad=(), **request):
        assert self.accepted(kind, source, [*good, *bad], **request) == list(good), source

    def refusal(self, kind, source):
        answer = self.ask(kind, source)
        assert "error" in answer, source
        return answer["error"]


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    with Walker(write_vocabulary(tmp_path_factory.mktemp("walker") / "words.gguf")) as running:
        yield running
