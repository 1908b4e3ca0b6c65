"""The families of recent_families.py against Transformers and against llama.cpp's converter."""

import json
import os
from pathlib import Path

import pytest
from formats import Tensor, gguf_bytes, write_folder
from helpers import (
    BUILD,
    MODELS,
    distance,
    error_of,
    logits_of,
    run,
    run_json,
    sampled,
    split_rows,
)
from recent_families import PROMPT, STRIDE
from recent_files import JUDGED, convert, converters_file, parts_of, seeded

CONVERTED = [name for name in JUDGED if "converted" in JUDGED[name]]
TOLERANCE = 5e-5

FILLER = Tensor("f32", (2,), bytes(8))


def error_at(model, name, length=70, batch=32):
    logits = logits_of(model, PROMPT[:length], "--precision", "f32", "-b", batch)
    exact = split_rows(JUDGED[name]["transformers"][str(length)], 1)[0]
    return distance(logits[::STRIDE], exact)


@pytest.mark.parametrize(("length", "batch"), sampled((70, 32), (70, 1), (6, 512), (1, 512)))
@pytest.mark.parametrize("name", JUDGED)
def test_a_folder_matches_transformers(name, length, batch):
    assert error_at(write_folder("m", *seeded(name)), name, length, batch) < TOLERANCE


@pytest.mark.parametrize("name", JUDGED)
def test_the_gguf_that_we_write_matches_transformers(name):
    assert error_at(convert(name), name) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("qwen35-odd", "keys and values differ in size"),
        ("gpt-oss-odd", "swiglu_limit"),
        ("qwen4", "without experts"),
        ("qwen4moe", "ssm.output_gate"),
        ("glm4-flash-odd", "a dense layer after"),
        ("granite4-odd", "ssm.time_step_max"),
        ("lfm2moe-odd", "shortconv.conv.bias"),
    ],
)
def test_quantize_warns_of_what_llama_cpp_lacks(name, cause):
    assert cause in run("quantize", write_folder("m", *seeded(name)), "m.gguf", "f32").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "device"),
    [
        ("qwen4moe", "cpu"),
        ("gemma4-small", "cpu"),
        ("gemma4-small", "mock"),
        ("deepseek3", "cpu"),
    ],
)
def test_texts_in_a_batch_give_what_they_give_alone(name, device):
    folder = os.path.relpath(write_folder("m", *seeded(name)), MODELS)
    run(folder, f"host.devices={device}", program=BUILD / "tests/.libs/batches")


@pytest.mark.parametrize("name", CONVERTED)
def test_lines_share_a_prefix_and_give_what_they_give_alone(name):
    folder = write_folder("m", *seeded(name))
    prompts = [PROMPT * 2 + [i] * (1 + 3 * i) for i in range(5)]
    Path("lines.jsonl").write_text("".join(json.dumps({"ids": ids}) + "\n" for ids in prompts))
    options = ["--precision", "f32", "--temp", 0, "-n", 4, "-c", 256]
    printed = run("run", folder, "--batch", "lines.jsonl", "--parallel", 3, "-b", 16, *options)

    results = [json.loads(line) for line in printed.stdout.splitlines()]
    assert results[-1]["cached_tokens"] > 0
    for i in (1, 4):
        alone = run_json("run", folder, "--ids", ",".join(map(str, prompts[i])), *options)
        assert results[i]["ids"] == alone["ids"]


@pytest.mark.parametrize("name", CONVERTED)
def test_the_gguf_of_llama_cpps_converter_matches_transformers(name):
    Path("theirs.gguf").write_bytes(gguf_bytes(*converters_file(name)))
    assert error_at("theirs.gguf", name) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "model_type", "root", "others"),
    [
        ("qwen35", "qwen3_5", "model.language_model.", ["model.visual.x", "mtp.layers.0.x"]),
        ("qwen35moe", "qwen3_5_moe", "model.language_model.", ["model.visual.x", "mtp.fc.weight"]),
        ("qwen4", "qwen4", "model.language_model.", ["model.visual.x"]),
        ("qwen4moe", "qwen4_moe", "model.language_model.", ["model.visual.x", "mtp.fc.weight"]),
        (
            "gemma4-small",
            "gemma4",
            "model.language_model.",
            [
                "model.audio_tower.x",
                "model.embed_vision.x",
                "model.language_model.layers.3.self_attn.k_proj.weight",
            ],
        ),
        ("ministral3", "mistral3", "language_model.model.", ["vision_tower.x"]),
        ("lfm2", "lfm2_vl", "model.language_model.", ["model.multi_modal_projector.x"]),
    ],
)
def test_the_text_of_a_folder_with_other_parts(name, model_type, root, others):
    config, tokenizer, tensors = parts_of(name)
    tensors = {key.replace("model.", root, 1): tensor for key, tensor in tensors.items()}
    tensors.update(dict.fromkeys(others, FILLER))
    whole = {"model_type": model_type, "text_config": config}
    assert error_at(write_folder("m", whole, tokenizer, tensors), name) < TOLERANCE


@pytest.mark.parametrize("name", ["glm4moe", "deepseek3"])
def test_a_folders_prediction_layer_is_passed_over_only_if_it_is_declared(name):
    config, tokenizer, tensors = parts_of(name)
    tensors["model.layers.3.eh_proj.weight"] = FILLER
    folder = write_folder("m", config, tokenizer, tensors)
    assert "model.layers.3.eh_proj.weight" in error_of("run", folder, "--ids", 1)

    config["num_nextn_predict_layers"] = 1
    assert error_at(write_folder("m", config, tokenizer, tensors), name) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen35", "glm4-flash"])
def test_a_ggufs_prediction_layer_is_passed_over(name):
    keys, tensors = converters_file(name)
    prefix = keys["general.architecture"]
    keys.update({f"{prefix}.block_count": 4, f"{prefix}.nextn_predict_layers": 1})
    tensors["blk.3.nextn.eh_proj.weight"] = FILLER
    Path("theirs.gguf").write_bytes(gguf_bytes(keys, tensors))
    assert error_at("theirs.gguf", name) < TOLERANCE


def test_gemma4_as_transformers_5_saves_it():
    config, tokenizer, tensors = parts_of("gemma4-experts")
    own = {
        "head_dim": config.pop("global_head_dim"),
        "num_key_value_heads": config.pop("num_global_key_value_heads"),
    }
    config["per_layer_config"] = {"01": own}
    assert error_at(write_folder("m", config, tokenizer, tensors), "gemma4-experts") < TOLERANCE


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("qwen35", {"layer_types": ["sliding_attention"] * 3}, "'sliding_attention'"),
        ("qwen35", {"linear_num_value_heads": 5}, "don't divide"),
        ("qwen35", {"per_layer_config": {"1": {"head_dim": 8}}}, "per_layer_config"),
        ("gemma4-small", {"use_bidirectional_attention": "all"}, "isn't causal"),
        ("gemma4-small", {"num_kv_shared_layers": 3}, "num_kv_shared_layers"),
        ("gemma4-small", {"per_layer_config": {"1": {"sliding_window": 4}}}, "sliding_window"),
        ("qwen4", {"output_gate_type": "tanh"}, "'tanh'"),
        ("qwen4moe", {"ple_layer_ids": [2]}, "ple_layer_ids"),
        ("glm4moe", {"n_group": 5}, "n_group"),
        ("glm4moe", {"use_qk_norm": False}, "k_norm"),
        ("deepseek3", {"num_experts_per_tok": 13}, "only 12"),
        ("nemotron-h", {"hybrid_override_pattern": "M*X-"}, "hybrid_override_pattern"),
        ("nemotron-h", {"mlp_hidden_act": "gelu"}, "'gelu'"),
    ],
)
def test_what_would_run_wrongly_is_refused(name, change, cause):
    config, tokenizer, tensors = parts_of(name)
    folder = write_folder("m", {**config, **change}, tokenizer, tensors)
    assert cause in error_of("run", folder, "--ids", 1)
