"""Logits against Transformers and llama.cpp, through tests/fixtures."""

import statistics
from pathlib import Path

import pytest
from helpers import (
    MODELS,
    WITH_MOCK,
    distance,
    fixture,
    logits_of,
    needs,
    run,
    run_json,
    split_rows,
)
from tiny_models import PREFIXES, PROMPT

TINY = fixture("logits.json")
PUBLISHED = fixture("published.json")
# What the f16 cache costs: its values are rounded to 11 bits.
CACHE_ERROR = 1e-3


def errors(name, *options):
    exact = split_rows(TINY[name]["rows"], len(PREFIXES))
    return [
        distance(logits_of(MODELS / name, PROMPT[:n], *options), row)
        for n, row in zip(PREFIXES, exact, strict=True)
    ]


@pytest.mark.parametrize("name", TINY)
def test_at_full_precision_logits_match_transformers(name):
    assert max(errors(name, "--precision", "f32")) < 2e-5


@pytest.mark.parametrize(
    "options", [[], ["-b", 1], ["--no-mmap", "-b", 7]], ids=["batch", "single", "packed"]
)
@pytest.mark.parametrize("name", [name for name in TINY if name.endswith(".gguf")])
def test_logits_are_as_close_as_those_of_llama_cpp(name, options):
    assert statistics.mean(errors(name, *options)) <= TINY[name]["llama_cpp_error"]


def test_a_model_split_across_three_devices_matches():
    split = [
        *WITH_MOCK,
        "--set",
        "plugin.mock.devices=2",
        "--set",
        "device.mock.memory=170 KiB",
        "-b",
        8,
        "-c",
        40,
    ]
    assert run_json("run", MODELS / "llama-f32.gguf", "-p", "a", "-n", 2, *split)["devices"] == [
        "mock:0",
        "mock:1",
        "cpu:0",
    ]
    assert max(errors("llama-f32.gguf", *split)) < CACHE_ERROR


def pull(name):
    pulled = run("pull", f"hf:{name}", status=(0, 1))
    needs(pulled.returncode == 0, f"{name} from huggingface.co ({pulled.stderr})")
    return f"hf:{name}"


@pytest.mark.slow
@pytest.mark.repetitive
def test_verify_allows_for_the_outliers_of_a_published_model():
    run("quantize", pull("HuggingFaceTB/SmolLM2-135M-Instruct"), "small.gguf", "q8_0")
    result = run("run", "small.gguf", "-p", "<|im_start|>user", "-n", 1, "-c", 3, "--verify")
    assert "nodes match the reference" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.repetitive
def test_a_published_model_matches_transformers(name):
    model, wanted = pull(name), PUBLISHED[name]
    steps = len(wanted["ids"])
    result = run_json(
        "run",
        model,
        "-p",
        wanted["prompt"],
        "-n",
        steps,
        "--temp",
        0,
        "--logits",
        "rows.bin",
        "--device",
        "cpu",
    )
    assert [result[key] for key in ("prompt_ids", "ids", "text")] == [
        wanted[key] for key in ("prompt_ids", "ids", "text")
    ]
    for row, exact in zip(
        split_rows(Path("rows.bin").read_bytes(), steps),
        split_rows(wanted["rows"], steps),
        strict=True,
    ):
        assert distance(row[:: wanted["stride"]], exact) < 2 * CACHE_ERROR
    perplexity = run_json("perplexity", model, "-p", wanted["prompt"], "--device", "cpu")[
        "perplexity"
    ]
    assert perplexity == pytest.approx(wanted["perplexity"], rel=2 * CACHE_ERROR)
    for text, ids in list(
        zip(fixture("tokenizers.json")["texts"], wanted["text_ids"], strict=True)
    )[::2]:
        assert run_json("tokenize", model, "-p", text)["ids"] == ids
