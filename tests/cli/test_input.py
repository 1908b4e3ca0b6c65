"""Text reaches the model whole, however it is given."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from helpers import PROGRAM, error_of, run, run_json
from scripted import MODEL, PATIENCE, chat, prompt_of, read_until, started, write_model

TEXT = "Grüße 🙂\r\nzwei\r\n"
ENCODINGS = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture(autouse=True)
def model(isolated):
    write_model("Yes")


def run_from(stdin, *arguments):
    """With this file or descriptor as standard input, which stays open."""
    with started(*arguments, stdin=stdin) as process:
        output, notes = process.communicate(timeout=PATIENCE)
    return process.returncode, output.decode(), notes.decode()


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_byte_order_mark_names_the_encoding(encoding):
    saved = f"\ufeff{TEXT}".encode(encoding)
    Path("text").write_bytes(saved)
    assert prompt_of(run_json("run", MODEL, "-f", "text")) == TEXT
    assert prompt_of(run_json("run", MODEL, stdin=saved)) == TEXT

    piped, _ = chat(saved)
    assert prompt_of(piped[-1]) == "[Grüße 🙂][Yes][zwei]"
    with open("text") as file:
        redirected = run_from(file, "chat", MODEL, "--json")[1]
    assert prompt_of(json.loads(redirected.splitlines()[-1])) == prompt_of(piped[-1])


def test_templates_and_messages_may_be_utf_16():
    Path("t").write_text("é{{ messages[0].content }}", encoding="utf-16")
    Path("m").write_text('[{"role": "user", "content": "ü"}]', encoding="utf-16")
    options = ["--chat-template-file", "t", "--messages", "m", "--render"]
    assert run("chat", MODEL, *options).stdout == "éü"


@pytest.mark.parametrize("damage", [b"b", b"\x00\xd8b\x00"], ids=["odd", "lone surrogate"])
@pytest.mark.parametrize("command", ["run", "chat"])
def test_damaged_utf_16_is_refused(command, damage):
    message = run(command, MODEL, stdin=b"\xff\xfea\x00" + damage, status=1).stderr
    assert "standard input: it starts as UTF-16LE, but is damaged at byte 4" in message


def test_doubtful_text_is_warned_of():
    assert "UTF-16 with no byte order mark" in run("tokenize", MODEL, stdin=b"a\0b\0").stderr
    assert "isn't valid UTF-8" in chat("é\n".encode("latin-1"))[1]
    assert "--prompt is given 2 times" in run("run", MODEL, "-p", "a", "-p", "b").stderr


def test_a_file_past_the_limit_is_refused_unread():
    Path("huge").touch()
    os.truncate("huge", 2**30 + 1)
    assert "huge: it is too large" in error_of("chat", MODEL, "--messages", "huge")

    for command in ("run", "chat"):
        with open("huge") as file:
            status, _, notes = run_from(file, command, MODEL)
            assert status == 1 and "the limit is 1.0 GiB" in notes
            assert os.lseek(file.fileno(), 0, os.SEEK_CUR) == 0


def test_a_prompt_past_the_context_is_refused_before_loading():
    message = error_of("run", MODEL, "-p", "a" * 40, "-c", 32)
    assert "don't fit in a context of 32" in message and "loaded" not in message


@pytest.mark.parametrize(
    ("piped", "prompt"), [("notes\n", "notes\n\nWhy?"), ("notes", "notes\n\nWhy?"), ("", "Why?")]
)
def test_piped_text_or_a_file_comes_before_the_prompt(piped, prompt):
    Path("notes").write_text(piped)
    assert prompt_of(run_json("run", MODEL, "-p", "Why?", stdin=piped.encode())) == prompt
    assert prompt_of(run_json("run", MODEL, "-p", "Why?", "-f", "notes", "--chat")) == f"[{prompt}]"


def test_an_idle_pipe_beside_the_prompt_is_not_waited_for():
    idle, writer = os.pipe()
    status, output, notes = run_from(idle, "run", MODEL, "-p", "a", "-q")
    os.close(idle)
    os.close(writer)
    assert (status, output) == (0, "Yes\n") and "standard input is idle" in notes


def run_in_shell(script):
    """In the script, RUN is a run with -p, and `hold` lasts until that has said something."""
    command = shlex.join([str(PROGRAM), "run", MODEL, "-p", "Why?", "--json"]) + " 2> notes"
    hold = "hold() { until [ -s notes ]; do sleep 0.05; done; }"
    result = run("-c", f"{hold}; {script.replace('RUN', command)}", program="sh")
    return prompt_of(json.loads(result.stdout))


@pytest.mark.parametrize("wrapper", ["", "timeout 900"])
def test_a_pipeline_waits_for_its_slow_writer(wrapper):
    assert run_in_shell(f"(hold; echo late) | {wrapper} RUN") == "late\n\nWhy?"


def test_a_loop_at_the_end_of_a_pipeline_does_not_wait():
    assert run_in_shell("(echo first; hold) | while read -r line; do RUN; done") == "Why?"
    assert "standard input is idle" in Path("notes").read_text()


def test_a_wrapper_that_never_writes_is_not_waited_for():
    wrapper = (
        "import subprocess, sys\n"
        "with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE) as child:\n"
        f"    child.wait({PATIENCE})"
    )
    result = run("run", MODEL, "-p", "a", through=[sys.executable, "-c", wrapper])
    assert result.stdout == "Yes\n" and "standard input is idle" in result.stderr


def test_a_loop_over_a_file_keeps_its_lines():
    Path("prompts").write_text("a\nb\n")
    with open("prompts", "rb", buffering=0) as file:
        file.read(2)
        output = run_from(file, "run", MODEL, "-p", "a", "--json")[1]
        assert prompt_of(json.loads(output)) == "a" and file.read() == b"b\n"


@pytest.mark.parametrize(
    "arguments", [["run", "--ids", 5], ["tokenize", "-p", "a"], ["perplexity", "-p", "ab"]]
)
def test_piped_text_that_has_no_use_is_mentioned(arguments):
    notes = run(*arguments, "-m", MODEL, "-q", stdin=b"more").stderr
    assert "standard input was not used" in notes


def test_a_closed_standard_input_is_empty():
    closing = ["sh", "-c", '"$@" <&-', "sh"]
    assert prompt_of(run_json("run", MODEL, "-p", "a", through=closing)) == "a"


def test_chat_answers_each_piped_line_as_it_comes():
    with started("chat", MODEL) as process:
        for line in (b"a\n", b"b\\\nc\n"):
            process.stdin.write(line)
            assert read_until(process.stdout.fileno(), b"\n") == b"Yes\n"
        assert process.communicate(b"unended", timeout=PATIENCE)[0] == b"Yes\n"


@pytest.mark.parametrize("command", ["inspect", "plan", "chat"])
def test_a_url_is_refused_without_being_shown(command):
    message = error_of(command, "https://me:secret@127.0.0.1/model.gguf?token=secret")
    assert "hf:OWNER/NAME" in message and "secret" not in message
