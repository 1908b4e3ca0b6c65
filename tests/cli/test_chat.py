"""`chat` and `run --chat`."""

import json
import os
import pty
import select
import time
from pathlib import Path

import pytest
from helpers import MODELS, PROGRAM, environment, error_of, run, run_json

TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{{ 'a:' if add_generation_prompt }}"
)
OPTIONS = ["--chat-template-file", "t.jinja", "--temp", 0, "--precision", "f32"]


@pytest.fixture(autouse=True)
def template(isolated):
    Path("t.jinja").write_text(TEMPLATE)


def chat(model, text, *options, status=0):
    result = run(
        "chat", MODELS / model, "--json", *OPTIONS, *options, stdin=text.encode(), status=status
    )
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def ids_of(model, text):
    return run_json("tokenize", MODELS / model, "-p", text)["ids"]


def afresh(model, turn):
    ids = ",".join(map(str, turn["prompt_ids"]))
    options = ["-n", len(turn["ids"]), "-c", 256, *OPTIONS[2:]]
    return run_json("run", MODELS / model, "--ids", ids, *options)["ids"]


@pytest.mark.parametrize("model", ["qwen3", "gemma3", "mamba"])
def test_turns_reuse_the_cache_and_match_a_fresh_run(model):
    # After /clear, a ring has lost the system message's rows, and recurrent state has moved on.
    lines = ["the cache " * 12, "it's", "/clear", "token", "/exit", "never read"]
    options = ["--system", "the host " * 6, "-n", 12, "-c", 256, "-b", 8]
    turns, _ = chat(model, "\n".join(lines), *options)
    assert len(turns) == 3 and turns[0]["cached_tokens"] == 0
    assert turns[1]["cached_tokens"] >= len(turns[0]["prompt_ids"]) - 1
    # So a recurrent model reads a short system message again, and doesn't count it as cached.
    assert turns[2]["cached_tokens"] == 0 if model == "mamba" else turns[2]["cached_tokens"] > 5
    assert turns[2]["prompt_ids"] == ids_of(model, f"s:{'the host ' * 6}</s>u:token</s>a:")
    for turn in turns:
        assert turn["ids"] == afresh(model, turn)


def test_a_full_context_forgets_the_oldest_turns_but_not_the_system_message():
    turns, notes = chat("qwen3", "the cache\n" * 12, "--system", "model", "-n", 4, "-c", 96)
    assert len(turns) == 12 and "forgets the oldest" in notes
    start = ids_of("qwen3", "s:model</s>u:the cache</s>a")
    for turn in turns:
        assert turn["prompt_ids"][: len(start) - 1] == start[:-1] and len(turn["ids"]) == 4
    assert turns[-1]["ids"] == afresh("qwen3", turns[-1])


def test_a_reply_or_a_message_that_fills_the_context():
    turns, notes = chat("qwen3", "a\nb\n", "-c", 32)
    assert [turn["stop"] for turn in turns] == ["context"] * 2 and "say something to go on" in notes
    assert "a larger -c" in chat("qwen3", "7" * 99, "-c", 32, status=1)[1]


def test_lines_as_people_save_them():
    turns, _ = chat("qwen3", "\ufeffa\\\r\nb\r\n\r\n", "-n", 1)
    assert [turn["prompt_ids"] for turn in turns] == [ids_of("qwen3", "u:a\nb</s>a:")]


def test_a_saved_conversation_is_answered():
    Path("m.json").write_text(json.dumps([{"role": "user", "content": "a"}]))
    turns, _ = chat("qwen3", "", "--messages", "m.json", "-n", 1)
    assert turns[0]["prompt_ids"] == ids_of("qwen3", "u:a</s>a:")


def test_run_chat():
    model = MODELS / "qwen3"
    result = run_json("run", model, "--chat", "--system", "b", "-n", 1, *OPTIONS, stdin=b"a\xff")
    assert result["prompt_ids"] == ids_of("qwen3", "s:b</s>u:a\ufffd</s>a:")
    assert "base model" in error_of("run", model, "--chat", "-p", "a")
    assert "need --chat" in error_of("run", model, "--system", "b", "-p", "a", status=2)


def test_at_a_terminal_lines_are_edited_and_mistakes_are_survived():
    command = [PROGRAM, "chat", MODELS / "qwen3", "--json", "-n", 1, "-c", 32, *OPTIONS]
    child, terminal = pty.fork()
    if not child:
        os.execve(PROGRAM, list(map(str, command)), {**environment(), "TERM": "xterm"})
    seen = b""

    def type_at_prompt(keys):
        nonlocal seen
        start, deadline = len(seen), time.monotonic() + 60
        while not seen[start:].endswith(b"> "):
            assert time.monotonic() < deadline, seen
            seen += os.read(terminal, 4096) if select.select([terminal], [], [], 1)[0] else b""
        time.sleep(0.2)
        os.write(terminal, keys)

    # Too long; Ctrl-C; Ctrl-A and an insertion; the history; Ctrl-D.
    for keys in (
        b"7" * 60 + b"\r",
        b"\x03",
        "é\x01a\r".encode(),
        b"/clear\r",
        b"\x10\x10\r",
        b"\x04",
    ):
        type_at_prompt(keys)
    assert os.waitpid(child, 0)[1] == 0
    turns = [json.loads(line[line.index(b"{") :]) for line in seen.splitlines() if b"{" in line]
    assert b"a larger -c" in seen
    assert [turn["prompt_ids"] for turn in turns] == [ids_of("qwen3", "u:aé</s>a:")] * 2
