"""Each architecture against Transformers and llama.cpp, through tests/fixtures/families.json."""

import json
from pathlib import Path

import pytest
from formats import write_folder
from helpers import (
    MODELS,
    distance,
    error_of,
    fixture,
    logits_of,
    run,
    run_json,
    sampled,
    split_rows,
)
from tiny_families import PROMPT, STRIDE, family, header_digest

JUDGED = fixture("families.json")


def error_at(model, length, row, options):
    """Some prompts pass the trained length, so each gets a context that holds it."""
    logits = logits_of(model, PROMPT[:length], "-c", length + 1, *options)
    return distance(logits[::STRIDE], split_rows(row, 1)[0])


def errors(model, rows, *options):
    return [error_at(model, int(length), row, options) for length, row in rows.items()]


@pytest.mark.parametrize("batch", sampled(16, 1, 512))
@pytest.mark.parametrize("name", JUDGED)
def test_a_folder_matches_transformers(name, batch):
    rows = JUDGED[name]["transformers"]
    assert max(errors(MODELS / name, rows, "--precision", "f32", "-b", batch)) < 2e-5


@pytest.mark.parametrize("name", JUDGED)
def test_the_gguf_that_we_write_matches_both(name):
    run("quantize", MODELS / name, "m.gguf", "f32")
    assert header_digest(run_json("inspect", "m.gguf")) == JUDGED[name]["header"]
    assert max(errors("m.gguf", JUDGED[name]["transformers"], "--precision", "f32")) < 2e-5
    # llama.cpp sums attention in f16.
    assert max(errors("m.gguf", JUDGED[name]["llama_cpp"]), default=0) < 5e-3
    for text in fixture("tokenizers.json")["texts"][4::3]:
        ids = [run_json("tokenize", model, "-p", text) for model in ("m.gguf", MODELS / name)]
        assert ids[0] == ids[1]


@pytest.mark.parametrize("length", [8, 64, 65, 256])
def test_longrope_ignores_the_length_of_the_context(length):
    logits = logits_of(MODELS / "phi", PROMPT[:7], "--precision", "f32", "-c", length)
    assert distance(logits[::STRIDE], split_rows(JUDGED["phi"]["transformers"]["7"], 1)[0]) < 2e-5


@pytest.mark.parametrize("name", ["qwen3moe", "mamba"])
def test_shards(name):
    folder = write_folder("m", *family(name), shards=4, misalign=1)
    assert max(errors(folder, JUDGED[name]["transformers"], "--precision", "f32")) < 2e-5


@pytest.mark.parametrize("root", ["language_model.model.", "model.language_model."])
def test_gemma3_beside_a_vision_model_and_as_transformers_5_saves_it(root):
    config, tokenizer, tensors = family("gemma3")
    del config["sliding_window_pattern"]
    config["layer_types"] = [
        f"{kind}_attention" for kind in ("sliding", "sliding", "full", "sliding")
    ]
    config["rope_parameters"] = {
        "full_attention": {**config.pop("rope_scaling"), "rope_theta": config.pop("rope_theta")},
        "sliding_attention": {"rope_theta": config.pop("rope_local_base_freq")},
    }
    tensors = {root + key.removeprefix("model."): value for key, value in tensors.items()}
    folder = write_folder("m", {"model_type": "gemma3", "text_config": config}, tokenizer, tensors)
    assert max(errors(folder, JUDGED["gemma3"]["transformers"], "--precision", "f32")) < 2e-5


def cache_size(model, *options):
    summary = run("run", MODELS / model, "--ids", 1, "-n", 1, *options).stderr
    return summary.split("of weights, ")[1].split(" of cache")[0]


def test_a_layer_with_a_window_keeps_only_a_few_pages():
    # One full layer of 4096 rows and three of 640, at 512 bytes a row. All full would take 8 MiB.
    assert cache_size("gemma3", "-c", 4096, "-b", 16) == "2.9 MiB"


def test_a_q8_0_cache():
    assert cache_size("qwen3", "-c", 256) == "256.0 KiB"
    assert cache_size("qwen3", "-c", 256, "--cache-type", "q8_0") == "136.0 KiB"
    for name in ("qwen3", "gemma3"):
        rows = JUDGED[name]["transformers"]
        assert 1e-3 < max(errors(MODELS / name, rows, "--cache-type", "q8_0", "-b", 16)) < 3e-2
    assert "have 16" in error_of("run", MODELS / "qwen2", "--ids", 1, "--cache-type", "q8_0")
    assert "f16 or q8_0" in error_of(
        "run", MODELS / "qwen2", "--ids", 1, "--cache-type", "x", status=2
    )


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("qwen2", {"hidden_act": "relu"}, "'relu'"),
        ("qwen2", {"rope_scaling": {"type": "dynamic"}}, "'dynamic'"),
        ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "window"),
        ("qwen2", {"quantization_config": {"quant_method": "hqq"}}, "'hqq'"),
        ("qwen3moe", {"mlp_only_layers": [0]}, "dense layers"),
        ("qwen3moe", {"num_experts": 7}, "mlp.gate.weight has the shape [6, 64]"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "capped"),
        ("phi", {"partial_rotary_factor": 1.0}, "must list 8 positive numbers"),
    ],
)
def test_what_would_run_wrongly_is_refused(name, change, cause):
    folder = write_folder("m", *family(name))
    Path("m/config.json").write_text(json.dumps({**family(name)[0], **change}))
    assert cause in error_of("run", folder, "--ids", 1)
    assert cause in error_of("quantize", folder, "m.gguf", "f16")
