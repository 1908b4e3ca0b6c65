"""Nothing that the program writes destroys a file, or takes a terminal over."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from helpers import MODELS, error_of, run, run_json
from scripted import BRACKETS, MODEL, PATIENCE, read_until, started, terminal, write_model

CONTROLS = "\x1b]0;x\x07\x9b1m\x7f"
SPELLED = r"\x1b]0;x\x07\xc2\x9b1m\x7f"


@pytest.fixture(autouse=True)
def model(isolated):
    write_model("Yes")


@pytest.mark.parametrize("option", ["--logits", "--trace"])
@pytest.mark.parametrize("victim", [MODEL, "prompt", "template", "tests.ini"])
def test_no_output_replaces_an_input_under_any_name(option, victim):
    Path("prompt").write_text("a")
    Path("template").write_text(BRACKETS)
    before = Path(victim).read_bytes()
    os.link(victim, "hard")
    os.symlink(victim, "soft")

    inputs = [MODEL, "--chat", "-f", "prompt", "--chat-template-file", "template"]
    for name in (f"./{victim}", "hard", "soft"):
        assert "would overwrite" in error_of("run", *inputs, option, name)
    assert Path(victim).read_bytes() == before


def test_every_file_of_a_folder_is_an_input():
    shutil.copytree(MODELS / "gpt2", "folder")
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        assert "the model itself" in error_of(
            "run", "folder", "-p", "a", "--trace", f"folder/{name}"
        )


def test_quantize_spares_the_settings():
    message = error_of("quantize", MODEL, "tests.ini", "f16", "--config", "tests.ini")
    assert "a settings file" in message


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_a_redirected_file_is_not_replaced(stream):
    Path("file").write_text("a")
    with (
        open("file", "r+") as file,
        started("run", MODEL, "-p", "a", "--logits", "file", **{stream: file}) as process,
    ):
        assert b"the file on standard" in process.communicate(timeout=PATIENCE)[1]
    assert Path("file").read_text() == "a"


def test_two_outputs_are_two_files():
    os.symlink("new", "dangling")
    for other in ("new", "./new", "dangling"):
        message = error_of("run", MODEL, "-p", "a", "--logits", "new", "--trace", other)
        assert "would both write" in message
    assert not Path("new").exists()
    run("run", MODEL, "-p", "a", "--logits", "/dev/null", "--trace", "/dev/null")


def test_a_failure_leaves_older_outputs_alone():
    for name in ("logits", "trace"):
        Path(name).write_text("older")
    error_of("run", MODEL, "--ids", 9999, "--logits", "logits", "--trace", "trace")
    error_of("run", MODEL, "-p", "a", "--logits", "logits", "--trace", "missing/trace")
    assert Path("logits").read_text() == Path("trace").read_text() == "older"


def test_a_model_that_is_cut_or_unreadable_is_an_error():
    with started("chat", MODEL) as process:
        read_until(process.stderr.fileno(), b"loaded")
        os.truncate(MODEL, 0)
        notes = process.communicate(b"a\n", timeout=PATIENCE)[1]
    assert process.returncode == 1 and MODEL.encode() in notes

    # What the library can't notice in time arrives as this signal.
    write_model("Yes")
    with started("chat", MODEL) as process:
        read_until(process.stderr.fileno(), b"loaded")
        process.send_signal(signal.SIGBUS)
        assert process.wait(PATIENCE) == 1 and b"cut short" in process.stderr.read()


def on_terminal(*arguments):
    with terminal() as (ours, theirs), started(*arguments, stdout=theirs) as process:
        process.communicate(timeout=PATIENCE)
        os.write(theirs, b"<end>")
        return read_until(ours, b"<end>").decode().removesuffix("<end>").replace("\r\n", "\n")


def test_generated_controls_are_exact_in_a_pipe_and_spelled_out_on_a_terminal():
    text = f"é\t{CONTROLS}\rb\r\n"
    write_model(text)
    assert run("run", MODEL, "-p", "a").stdout == text
    assert on_terminal("run", MODEL, "-p", "a") == f"é\t{SPELLED}\\x0db\n"

    as_json = on_terminal("run", MODEL, "-p", "a", "--json")
    assert as_json.rstrip("\n").isprintable() and json.loads(as_json)["text"] == text


def test_a_rendered_prompt_is_treated_alike():
    Path("m.json").write_text(json.dumps([{"role": "user", "content": CONTROLS}]))
    options = ["chat", MODEL, "--messages", "m.json", "--render"]
    assert run(*options).stdout == f"[{CONTROLS}]"
    assert on_terminal(*options) == f"[{SPELLED}]"


def test_metadata_and_names_stay_text():
    write_model("Yes", keys={f"a{CONTROLS}": f"b\n{CONTROLS}"})
    assert f"  a{SPELLED} = b\\n{SPELLED}\n" in run("inspect", MODEL).stdout
    assert run_json("inspect", MODEL)["metadata"][f"a{CONTROLS}"] == f"b\n{CONTROLS}"

    assert SPELLED in error_of(CONTROLS, status=2)
    assert error_of("inspect", CONTROLS).rstrip("\n").isprintable()
    assert r"\x9b" in error_of("run", MODEL, "-f", os.fsdecode(b"\x9b"))
