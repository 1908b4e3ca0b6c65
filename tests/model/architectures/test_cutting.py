"""Weights that pass a device's cap on one allocation."""

import pytest
from helpers import MODELS, WITH_MOCK, distance, logits_of, run_json

IDS = [5, 399, 130, 260, 7]
OPTIONS = ["--precision", "f32", "-c", 8, "-b", 2, "--draft", "none"]


def capped_at(kib):
    return [*OPTIONS, *WITH_MOCK, "--set", f"device.mock.max_allocation={kib} KiB"]


def devices_of(model, kib):
    return run_json("run", MODELS / model, "--ids", 5, "-n", 1, *capped_at(kib))["devices"]


# Tied tables, joined matrices with biases, stacks of experts in two forms, and blocks.
@pytest.mark.parametrize(
    ("model", "kib"),
    [
        ("qwen3", 33),
        ("phi", 17),
        ("gpt2", 17),
        ("qwen3moe", 17),
        ("qwen3moe-joined", 17),
        ("llama-q4_k.gguf", 33),
    ],
)
def test_they_are_cut_and_stay_on_the_device(model, kib):
    whole = logits_of(MODELS / model, IDS, *OPTIONS)
    assert distance(logits_of(MODELS / model, IDS, *capped_at(kib)), whole) < 1e-5
    assert devices_of(model, kib) == ["mock:0"]


def test_one_that_would_need_many_pieces_goes_elsewhere():
    assert "cpu:0" in devices_of("qwen3moe", 5)
