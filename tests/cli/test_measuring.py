"""perplexity and bench."""

import math

import pytest
from helpers import MODELS, WITH_MOCK, error_of, logits_of, run_json
from scripted import MODEL as SCRIPTED
from scripted import write_model

MODEL = MODELS / "llama-f16.gguf"
EXACT = ["--precision", "f32"]
TEXT = "the cache of a model " * 9


def logprobs_after(model, ids):
    row = logits_of(model, ids, *EXACT)
    total = math.log(sum(map(math.exp, row)))
    return [logit - total for logit in row]


def test_llama_cpps_windows_score_their_second_halves():
    ids = run_json("tokenize", MODEL, "-p", TEXT)["ids"]
    windows = [[ids[0], *ids[start + 1 : start + 6]] for start in (0, 6)]
    chances = [logprobs_after(MODEL, part[:at])[part[at]] for part in windows for at in (4, 5)]

    options = ["perplexity", MODEL, "-p", TEXT, "--llama-cpp", *EXACT]
    result = run_json(*options, "-c", 6, "--chunks", 2)
    assert result["perplexity"] == pytest.approx(math.exp(-sum(chances) / 4), rel=1e-4)
    assert run_json(*options, "-c", 16, "-b", 3)["tokens"] == len(ids) // 16 * 7
    assert "more text" in error_of(*options, "-c", len(ids) + 1)


def test_the_divergence_is_from_the_base():
    other = MODELS / "llama-q4_0.gguf"
    ids = run_json("tokenize", MODEL, "-p", TEXT)["ids"]
    rows = [(logprobs_after(MODEL, ids[:n]), logprobs_after(other, ids[:n])) for n in (1, 2, 3)]
    wanted = sum(math.exp(p) * (p - q) for pair in rows for p, q in zip(*pair, strict=True)) / 3

    options = ["-p", TEXT, "-c", 3, "--chunks", 1, *EXACT]
    result = run_json("perplexity", other, "--against", MODEL, *options)
    assert wanted > 0 and result["kl_divergence"] == pytest.approx(wanted, rel=1e-3)

    same = run_json("perplexity", MODEL, "--against", MODEL, *options)
    assert (same["kl_divergence"], same["same_top_token"]) == (0, 1)
    assert same["perplexity"] == result["base_perplexity"]


def test_models_with_other_tokens_are_not_compared():
    write_model("Yes")
    assert "other tokens" in error_of("perplexity", MODEL, "--against", SCRIPTED, "-p", TEXT)


@pytest.mark.parametrize("model", ["qwen3", "mamba"])
def test_bench_times_sequences_side_by_side(model):
    options = ["-p", 0, "-n", 4, "-d", 70, "-r", 1, "--sequences", "5,1,2"]
    # Unlike the CPU, the mock takes no seconds to measure its own speed.
    options += [*WITH_MOCK, "--device", "mock:0"]
    rows = run_json("bench", MODELS / model, *options)["results"]
    assert [row["test"] for row in rows] == ["tg4x5", "tg4x1", "tg4x2"]
    assert all(row["tokens_per_second"] > 0 and row["depth"] == 70 for row in rows)


@pytest.mark.parametrize("widths", ["", "0", "1,,2", "2x", "99999"])
def test_bench_refuses_other_lists(widths):
    assert "1,16,64" in error_of("bench", MODEL, "--sequences", widths, status=2)
