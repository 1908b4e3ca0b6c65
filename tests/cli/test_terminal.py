"""Pastes, signals and the terminal's modes."""

import contextlib
import os
import signal
import subprocess
import termios

import pytest
from helpers import run
from scripted import (
    MODEL,
    PATIENCE,
    prompt_of,
    read_until,
    results_of,
    started,
    terminal,
    write_model,
)

MARK_PASTES, STOP_MARKING = b"\x1b[?2004h", b"\x1b[?2004l"


@pytest.fixture(autouse=True)
def model(isolated):
    write_model("Yes")


@contextlib.contextmanager
def chat_at_prompt(**options):
    with (
        terminal() as (ours, theirs),
        started("chat", MODEL, "--json", stdin=theirs, stderr=theirs, **options) as process,
    ):
        assert MARK_PASTES in read_until(ours, b"> ")
        os.write(ours, b"=")
        read_until(ours, b"=")
        yield process, ours


def is_line_mode(descriptor):
    return bool(termios.tcgetattr(descriptor)[3] & termios.ICANON)


@pytest.mark.parametrize("newline", ["\r", "\n", "\r\n"])
def test_a_paste_is_one_message(newline):
    text = "def f():\n\treturn 'é' \\\n\n/exit\n\x1b[A"
    pasted = text.replace("\n", newline).encode()
    with chat_at_prompt() as (process, ours):
        os.write(ours, b"\x1b[200~" + pasted + b"\x1b[201~\twhy?\r/exit\r")
        replies = results_of(process.communicate(timeout=PATIENCE)[0])
        read_until(ours, STOP_MARKING)
    assert [prompt_of(reply) for reply in replies] == [f"[={text}\twhy?]"]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_chat_alone_and_restores_the_terminal(how):
    def heed():
        """Under `nohup` the chat would inherit that it ignores the signal."""
        signal.signal(how, signal.SIG_DFL)

    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as neighbour,
        chat_at_prompt(process_group=neighbour.pid, preexec_fn=heed) as (process, ours),
    ):
        assert not is_line_mode(ours)
        process.send_signal(how)
        assert process.wait(PATIENCE) == -how
        read_until(ours, STOP_MARKING)
        assert is_line_mode(ours)
    assert neighbour.returncode == 0


def test_a_suspended_chat_gives_the_terminal_back_and_keeps_its_line():
    with chat_at_prompt(process_group=0) as (process, ours):
        process.send_signal(signal.SIGTSTP)
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]) and is_line_mode(ours)

        process.send_signal(signal.SIGCONT)
        assert MARK_PASTES in read_until(ours, b"> =") and not is_line_mode(ours)
        os.write(ours, b"a\r/exit\r")
        assert prompt_of(results_of(process.communicate(timeout=PATIENCE)[0])[0]) == "[=a]"


def assert_ctrl_c_stops(process):
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == 130
    assert process.stderr.read().endswith(b"backplane: interrupted\n")


@pytest.mark.parametrize("command", ["run", "chat", "tokenize", "perplexity"])
def test_ctrl_c_stops_a_command_that_is_reading(command):
    with started(command, MODEL) as process:
        # More than a pipe holds, so the write ends only when the program is reading.
        process.stdin.write(b"a" * 2**17)
        assert_ctrl_c_stops(process)


def test_ctrl_c_stops_a_command_that_is_computing():
    with started("perplexity", MODEL, "-c", 2) as process:
        process.stdin.write(b"a" * 2**20)
        process.stdin.close()
        read_until(process.stderr.fileno(), b"loaded")
        assert_ctrl_c_stops(process)

    with started("check", "--device", "cpu") as process:
        read_until(process.stderr.fileno(), b"checking")
        assert_ctrl_c_stops(process)


def test_a_long_prompt_shows_its_progress_only_on_a_terminal():
    options = ["run", MODEL, "-p", "a" * 99, "-b", 32]
    with terminal() as (ours, theirs), started(*options, stdin=subprocess.DEVNULL, stderr=theirs):
        assert b" 32 of 100 tokens" in read_until(ours, b"generated")
    assert "reading" not in run(*options).stderr
