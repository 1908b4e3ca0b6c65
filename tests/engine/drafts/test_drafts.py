"""Guesses change how many steps a text takes, and nothing else."""

import json
import math
from collections import Counter

import pytest
from formats import write_folder
from helpers import MODELS, WITH_MOCK, error_of, fixture, run, run_json, sampled
from recent_families import family

LLAMA = MODELS / "llama"
# A random model repeats itself often enough once it may choose among only a few tokens.
FEW_TOKENS = [word for token in (20, 30, 40) for word in ("--logit-bias", f"{token}=30")]
OPTIONS = ["--precision", "f32", "--ignore-eos", "-c", 128]


def generate(model, *options):
    return run_json("run", model, "--ids", "5,6,7,8", "-n", 110, *OPTIONS, *options)


def model_named(name):
    if (MODELS / name).exists():
        return MODELS / name
    return write_folder(name, *family(name, fixture("recent.json")[name]["tensors"]))


# With a window, recurrent, both attention and recurrent, with experts, and with LongRoPE.
@pytest.mark.parametrize("name", ["llama", "gemma3", "mamba", "qwen35", "qwen3moe", "phi"])
@pytest.mark.parametrize("sampling", sampled(["--temp", 0.1, "--seed", 1], ["--temp", 0]))
def test_lookup_changes_no_token(name, sampling):
    options = [model_named(name), *FEW_TOKENS, *sampling, "--logprobs", 0]
    plain, guessed = generate(*options, "--draft", "none"), generate(*options)
    assert guessed["ids"] == plain["ids"]
    for ours, exact in zip(guessed["logprobs"], plain["logprobs"], strict=True):
        assert ours["logprob"] == pytest.approx(exact["logprob"], abs=5e-3)

    assert plain["drafted"] == 0
    assert guessed["drafted"] >= guessed["accepted"] > 0


def test_a_text_that_repeats_takes_few_steps_and_one_that_does_not_is_left_alone():
    looping = generate(LLAMA, "--temp", 0, "--logit-bias", "20=100")
    assert looping["accepted"] > 80

    wandering = generate(LLAMA, "--temp", 100, "--top-k", 0, "--min-p", 0, "--seed", 1)
    assert wandering["drafted"] <= 2


@pytest.fixture(scope="module")
def smaller(tmp_path_factory):
    """Stands in for a smaller model: it mostly agrees, and reads a third of the bytes."""
    path = tmp_path_factory.mktemp("drafts") / "smaller.gguf"
    run("quantize", MODELS / "llama-f32.gguf", path, "q8_0")
    return path


@pytest.mark.parametrize("sampling", [["--temp", 0], ["--temp", 0.1, "--seed", 2]])
def test_a_smaller_model_changes_no_token(smaller, sampling):
    options = [MODELS / "llama-f32.gguf", *sampling]
    guessed = generate(*options, "--draft", smaller)
    assert guessed["ids"] == generate(*options, "--draft", "none")["ids"]
    assert guessed["accepted"] > generate(*options)["accepted"] + 10


def run_batch(model, lines, *options):
    text = "\n".join(map(json.dumps, lines)).encode()
    output = run("run", model, "--batch", "-", *OPTIONS, *options, stdin=text).stdout
    return [json.loads(line) for line in output.rstrip("\n").split("\n")]


@pytest.mark.parametrize("name", ["llama", "mamba"])
def test_a_batch_with_constraints_on_a_card(name):
    """There tokens are picked from shortlists, and steps are padded."""
    lines = [{"ids": [5 + i] * (1 + i), "max_tokens": 20 + 9 * i, "seed": i} for i in range(6)]
    for line in lines[::2]:
        line["regex"] = "(the cat )+"
    options = [MODELS / name, lines, *WITH_MOCK, "--device", "mock", "--parallel", 2, "--temp", 0.1]

    guessed, plain = run_batch(*options), run_batch(*options, "--draft", "none")
    assert [result["ids"] for result in guessed] == [result["ids"] for result in plain]
    assert sum(result["accepted"] for result in guessed) > 10


def test_sampling_keeps_its_distribution():
    """After a long repeat a guess is always made. Other seeds draw the two samples."""

    def count_second_tokens(seeds, draft):
        lines = [{"ids": [20] * 30, "max_tokens": 3, "seed": seed} for seed in seeds]
        sampling = ["--temp", 3, "--top-p", 1, "--min-p", 0, "--top-k", 3, *FEW_TOKENS]
        results = run_batch(LLAMA, lines, *sampling, "--parallel", 1, "--draft", draft)
        assert (sum(result["drafted"] for result in results) > 100) == (draft == "auto")
        return Counter(tuple(result["ids"][:2]) for result in results)

    guessed = count_second_tokens(range(600), "auto")
    plain = count_second_tokens(range(600, 1200), "none")
    chi_square = math.fsum((guessed[k] - plain[k]) ** 2 / n for k, n in (guessed + plain).items())
    assert len(guessed + plain) == 9
    assert chi_square < 26.1  # passed by 999 in 1,000 true samples, with 8 degrees of freedom


def test_a_wrong_source_is_refused():
    arguments = ["run", LLAMA, "-p", "a", "--draft"]
    assert "takes auto, none, lookup or a model" in error_of(*arguments, "lokup")
    assert "tokens are different" in error_of(*arguments, MODELS / "gpt2")
