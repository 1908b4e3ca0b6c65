"""`quantize`, beside llama.cpp's results in tests/fixtures/quantized.json."""

import os
import random
import signal
import subprocess
import time
from array import array
from pathlib import Path

import pytest
from formats import BLOCKS, TYPES, Tensor, floats, gguf_bytes
from helpers import (
    MODELS,
    PROGRAM,
    SANITIZED,
    distance,
    environment,
    error_of,
    fixture,
    logits_of,
    run,
    run_json,
)
from quantize_inputs import COLUMNS, MIXES, deep_model, samples
from tiny_models import PROMPT

PEER = fixture("quantized.json")
SAMPLES = samples()


def matrix(values):
    tensor = Tensor("f32", (len(values) // COLUMNS, COLUMNS), floats("f32", values))
    Path("in.gguf").write_bytes(gguf_bytes({}, {"a.weight": tensor}))
    return "in.gguf"


def round_trip(kind, values):
    run("quantize", matrix(values), "q.gguf", kind, "--pure")
    assert run_json("inspect", "q.gguf")["tensors"][0]["type"] == kind
    run("quantize", "q.gguf", "f.gguf", "f32")
    return array("f", Path("f.gguf").read_bytes()[-4 * len(values) :])


@pytest.mark.parametrize("kind", BLOCKS)
def test_the_error_is_within_2_percent_of_llama_cpps_or_lower(kind):
    for name, values in SAMPLES.items():
        assert distance(round_trip(kind, values), values) <= 1.02 * PEER["errors"][kind][name], name


@pytest.mark.parametrize("kind", BLOCKS)
def test_decoding_agrees_with_the_runtime(kind):
    model = MODELS / f"llama-{kind}.gguf"
    run("quantize", model, "f.gguf", "f32")
    rows = [logits_of(m, PROMPT[:9], "--precision", "f32") for m in ("f.gguf", model)]
    assert distance(*rows) < 2e-5


@pytest.mark.parametrize("kind", BLOCKS)
def test_odd_blocks(kind):
    rng = random.Random(kind)
    rows = [[0.0], [1.5], [-1.5], [0.0] * 31 + [100.0], [1e-40, -1e-38], [1.0, 1.0, 1.0, 2.0]]
    rows += [[rng.gauss(0, size) for _ in range(COLUMNS)] for size in (1e-3, 1e3)]
    values = [row[i % len(row)] for row in rows for i in range(COLUMNS)]
    for i, (given, kept) in enumerate(zip(values, round_trip(kind, values), strict=True)):
        assert abs(kept - given) <= 0.5 * max(map(abs, rows[i // COLUMNS])) + 1e-30


def test_16_bit_floats_round_to_the_nearest_even():
    ties = {"f16": 2**-11, "bf16": 2**-8}
    for kind, half in ties.items():
        kept = round_trip(kind, [1 + half, 1 + 3 * half, -1 - 1.01 * half, 0.0] * 256)
        assert list(kept[:4]) == [1, 1 + 4 * half, -1 - 2 * half, 0]


@pytest.fixture
def deep(isolated):
    Path("in.gguf").write_bytes(gguf_bytes(*deep_model()))
    return "in.gguf"


def types_of(*arguments):
    tensors = run_json("quantize", *arguments, "--dry-run")["tensors"]
    return {tensor["name"].removesuffix(".weight"): tensor["type"] for tensor in tensors}


def test_mixes_are_llama_quantizes(deep):
    for mix in MIXES:
        types = types_of(deep, "o.gguf", mix.upper())
        ordered = sorted(types, key=lambda name: name + ".weight")
        assert "".join(chr(ord("A") + TYPES[types[n]][0]) for n in ordered) == PEER["mixes"][mix], (
            mix
        )
    assert not Path("o.gguf").exists()


@pytest.mark.parametrize("pure", [[], ["--pure"]], ids=["mix", "pure"])
def test_overrides(deep, pure):
    rules = ["--tensor-type", r"blk\.[01]\.attn_q=Q5_1", "--tensor-type", "attn_q=q8_0"]
    types = types_of(deep, "o.gguf", "q4_k_m", *rules, *pure)
    assert [types[f"blk.{i}.attn_q"] for i in (1, 2, 10)] == ["q5_1", "q8_0", "q8_0"]
    assert types["blk.0.attn_v"] == types["token_embd"] == ("q4_k" if pure else "q6_k")
    named = ["--output-tensor-type", "f16", "--token-embedding-type", "q4_1"]
    types = types_of(MODELS / "llama-f32.gguf", "o.gguf", "q4_0", *named, *pure)
    assert (types["output"], types["token_embd"], types["output_norm"]) == ("f16", "q4_1", "f32")


def test_rows_that_a_type_cannot_hold_fall_back_with_a_note(deep):
    assert (
        "rows of 96 (blk.7.ffn_down.weight) gets q5_0"
        in run("quantize", deep, "o", "q4_k_s").stderr
    )
    assert "get f16" in run("quantize", MODELS / "llama", "o", "q4_0").stderr
    assert "already quantized" in run("quantize", MODELS / "llama-q8_0.gguf", "o", "q4_0").stderr


@pytest.mark.parametrize("name", ["qwen3moe", "gemma3", "mamba", "gpt2", "llama-f32.gguf"])
def test_a_quantized_model_runs_and_threads_change_nothing(name):
    for threads in (1, 3):
        planned = run_json("quantize", MODELS / name, f"{threads}.gguf", "q8_0", "-t", threads)
    assert Path("1.gguf").read_bytes() == Path("3.gguf").read_bytes()
    assert planned["file_bytes"] == Path("1.gguf").stat().st_size
    assert distance(logits_of("1.gguf", PROMPT[:9]), logits_of(MODELS / name, PROMPT[:9])) < 0.05


def test_a_failure_leaves_an_existing_file_and_nothing_else(deep):
    Path("out").mkdir()
    Path("out/o.gguf").write_text("old")
    Path("odd.gguf").write_bytes(gguf_bytes({}, {"a.weight": Tensor("q8_k", (2, 256), bytes(584))}))
    for arguments, cause in {
        (deep, "q4_0", "--tensor-type", "atn_q=q8_0"): "'atn_q' matches no matrix",
        (deep, "q4_0", "--tensor-type", "(=q8_0"): "isn't a regular expression",
        (deep, "q4_0", "--tensor-type", "attn_q"): "REGEX=TYPE",
        (deep, "q4_0", "--tensor-type", "attn_q=iq1_s"): "'iq1_s'",
        (deep, "q4_0", "--tensor-type", "attn_q=iq2_xs"): "'iq2_xs'",
        ("odd.gguf", "q4_0"): "the type q8_k",
    }.items():
        assert cause in error_of("quantize", arguments[0], "out/o.gguf", *arguments[1:])
    assert "'q1'" in error_of("quantize", deep, "out/o.gguf", "q1", status=2)
    assert "needs MODEL OUT TYPE" in error_of("quantize", deep, "out/o.gguf", status=2)
    assert "the model itself" in error_of("quantize", deep, f"./{deep}", "q4_0")
    assert "isn't a regular file" in error_of("quantize", deep, "out", "q4_0")
    assert "No such file" in error_of("quantize", deep, "nowhere/o.gguf", "q4_0")
    # A limit on the size of files stands in for a full disk.
    full = run("quantize", deep, "out/o.gguf", "f32", through=["prlimit", "--fsize=9000"], status=1)
    assert "cannot write out/o.gguf, which needs" in full.stderr
    for kind, value in (("q4_k", float("nan")), ("q4_0", 1e9), ("f16", 1e5)):
        source = matrix([0.0] * (2 * COLUMNS - 1) + [value])
        assert "a.weight has a value" in error_of("quantize", source, "out/o.gguf", kind)
    assert os.listdir("out") == ["o.gguf"] and Path("out/o.gguf").read_text() == "old"


def test_a_link_is_followed(deep):
    Path("real").write_text("old")
    Path("link").symlink_to("real")
    run("quantize", deep, "link", "q8_0")
    assert Path("link").is_symlink() and Path("real").read_bytes().startswith(b"GGUF")


def sparse_matrix(rows):
    with open("big.gguf", "wb") as file:
        file.write(gguf_bytes({}, {"a.weight": Tensor("f16", (rows, 4096), b"")}))
        file.truncate(file.tell() + rows * 8192)
    return "big.gguf"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_stopping_half_way_leaves_the_old_file(how):
    Path("out").mkdir()
    Path("out/o.gguf").write_text("old")
    command = [PROGRAM, "quantize", sparse_matrix(1 << 15), "out/o.gguf", "iq4_xs", "-t", "2"]
    with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as child:
        while len(os.listdir(f"/proc/{child.pid}/task")) < 2:
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(how)
    assert child.returncode == (130 if how == signal.SIGINT else -how)
    assert Path("out/o.gguf").read_text() == "old"
    assert how == signal.SIGKILL or os.listdir("out") == ["o.gguf"]


def test_a_tensor_larger_than_the_memory_allowed():
    limit = [] if SANITIZED else ["prlimit", f"--data={48 << 20}"]
    run("quantize", sparse_matrix(1 << 13), "o.gguf", "bf16", "-t", 2, through=limit)
    assert Path("o.gguf").stat().st_size > 64 << 20
