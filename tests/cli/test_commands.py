"""The commands' options, output and exit statuses."""

import json
import math
import signal
import subprocess
from pathlib import Path

import pytest
from formats import gguf_bytes
from helpers import BUILD, MODELS, PROGRAM, environment, error_of, run, run_json, split_rows
from tiny_models import VOCABULARY, llama_gguf

MODEL = MODELS / "llama-f16.gguf"
COMMANDS = [
    "run",
    "chat",
    "quantize",
    "plan",
    "pull",
    "inspect",
    "tokenize",
    "perplexity",
    "bench",
    "devices",
    "doctor",
    "config",
    "check",
]


def generate(*options):
    return run_json("run", MODEL, "-n", 20, "--ignore-eos", *options)


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert command in run("--help").stdout
    assert "--json" in run(command, "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["rnu"], "did you mean 'run'"),
        (["run"], "needs MODEL"),
        (["run", "m", "extra"], "unexpected argument 'extra'"),
        (["run", "m", "--tpm", 1], "did you mean --temp"),
        (["run", "m", "--tem", 1], "in full, as --temp"),
        (["run", "m", "-n"], "-n needs a value"),
        (["run", "m", "-n", "-3"], "whole number"),
        (["run", "m", "--top-p", 2], "from 0 to 1"),
        (["run", MODEL, "--ids", "1,x"], "token ids"),
        (["run", MODEL, "--ids", "[1,2]3"], "token ids"),
        (["run", MODEL, "-p", "a", "--ids", "1"], "once"),
        (["run", "m", "--seed", "-2"], "-1 or a whole number"),
        (["run", "m", "-p", "a", "--precision", "f8"], "auto, f32, f16 or q8"),
        (["bench", MODEL, "-r", 0], "nothing to time"),
    ],
)
def test_wrong_usage(arguments, message):
    assert message in error_of(*arguments, status=2)


def test_standard_output_holds_only_the_text():
    options = ["run", "-m", MODEL, "-p", "the", "--seed", 3, "-n", 30]
    result = run(*options)
    assert result.stdout.rstrip("\n") == run_json(*options)["text"].rstrip("\n") != ""
    assert "llama on cpu:0" in result.stderr
    assert run(*options, "-q").stderr == ""


def test_every_way_to_give_a_prompt_agrees():
    Path("prompt.txt").write_text("the cache")
    first = generate("-p", "the cache", "--temp", 0)
    assert generate("-f", "prompt.txt", "--top-k", 1)["ids"] == first["ids"]
    assert (
        generate("--ids", ",".join(map(str, first["prompt_ids"])), "--min-p", 1)["ids"]
        == first["ids"]
    )
    assert generate("-p", "")["prompt_ids"] == [1]


def test_a_seed_repeats_a_run():
    first = generate("-p", "a")
    assert generate("-p", "a", "--seed", first["seed"])["ids"] == first["ids"]
    assert generate("-p", "a", "--seed", first["seed"] + 1)["ids"] != first["ids"]


def test_the_logits_file_has_a_row_for_each_token():
    ids = generate("-p", "a", "--temp", 0, "--logits", "rows.bin")["ids"]
    rows = split_rows(Path("rows.bin").read_bytes(), 20)
    assert len(rows[0]) == VOCABULARY and [row.index(max(row)) for row in rows] == ids
    assert "No space left" in error_of(
        "run", MODEL, "-p", "a", "--json", "--ignore-eos", "--logits", "/dev/full"
    )


def test_a_run_stops_at_the_end_token_or_the_context():
    ids = generate("-p", "a", "--temp", 0)["ids"]
    keys, tensors = llama_gguf("f16")
    Path("m.gguf").write_bytes(gguf_bytes({**keys, "tokenizer.ggml.eos_token_id": ids[2]}, tensors))
    result = run_json("run", "m.gguf", "-p", "a", "--temp", 0)
    assert (result["ids"], result["stop"]) == (ids[: ids.index(ids[2]) + 1], "end")
    result = generate("--ids", "1,5,6", "-c", 8)
    assert (len(result["ids"]), result["stop"]) == (6, "context")
    assert "3 tokens don't fit in a context of 2" in error_of(
        "run", MODEL, "--ids", "1,5,6", "-c", 2
    )
    assert "has 64 positions" in error_of("run", MODELS / "gpt2", "-p", "a", "-c", 65)


def test_ctrl_c_stops_cleanly():
    command = [PROGRAM, "run", MODEL, "-p", "a", "-n", "900000", "-c", "900000", "--ignore-eos"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment(), bufsize=0
    ) as process:
        start = process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        rest, notes = process.communicate(timeout=60)
    assert process.returncode == 130 and b"interrupted" in notes and b"generated" in notes
    assert (start + rest).decode().endswith("\n")


def test_perplexity_scores_every_token_once():
    text = "the cache of a model " * 9
    count = len(run_json("tokenize", MODEL, "-p", text)["ids"])
    whole = run_json("perplexity", MODEL, "-p", text)
    assert run_json("perplexity", MODEL, "-p", text, "-b", 5)["perplexity"] == pytest.approx(
        whole["perplexity"], rel=1e-3
    )
    for window in (2, 7, count - 1):
        result = run_json("perplexity", MODEL, "-p", text, "-c", window)
        assert result["tokens"] == whole["tokens"] == count - 1 and math.isfinite(
            result["perplexity"]
        )
    assert run_json("perplexity", MODEL, "-p", "a")["tokens"] >= 1
    assert "too short" in error_of("perplexity", MODEL, "-p", "")


@pytest.mark.slow
def test_bench_reports_both_tests():
    result = run("bench", MODEL, "-p", 16, "-n", 4, "-d", 8, "-r", 3, "--profile", "--json")
    rows = json.loads(result.stdout)["results"]
    assert [row["test"] for row in rows] == ["pp16", "tg4"]
    assert all(
        0 < row["min"] <= row["tokens_per_second"] <= row["max"] and row["fraction_of_limit"] > 0
        for row in rows
    )
    assert "matmul" in result.stderr and "GB/s" in result.stderr


def test_alternate_compares_each_variant_with_the_first():
    program = BUILD / "tests/.libs/alternate"
    variants = ["host.devices=cpu", "--", "host.devices=cpu", "plugin.cpu.level=plain"]
    rows = [
        row.split() for row in run(MODEL, 1, "1,3", *variants, program=program).stdout.splitlines()
    ]
    assert [row[:2] for row in rows[1:]] == [["1", "1"], ["1", "2"], ["3", "1"], ["3", "2"]]
    assert all(row[3] == "1.00" and row[5] == "0.00%" for row in rows[1::2])
    assert all(float(row[5].rstrip("%")) < 1 for row in rows[2::2])
    assert "'513' is no count" in run(MODEL, 1, 513, *variants, program=program, status=1).stderr
