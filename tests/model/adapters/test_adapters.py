"""LoRA adapters against PEFT, and what is refused."""

import base64
import json
import math
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, write_folder
from helpers import (
    MODELS,
    distance,
    error_of,
    fixture,
    logits_of,
    run,
    split_rows,
    use_lavapipe,
    with_plugin,
)
from recent_families import family
from tiny_adapters import RECIPES, adapter_parts, write_adapter
from tiny_models import PROMPT

JUDGED = fixture("adapters.json")
LLAMA = MODELS / "llama"
STRIDE = 4
TOLERANCE = 5e-5
A_OF_Q = "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"
B_OF_Q = A_OF_Q.replace("_A", "_B")


def base_of(name):
    base = RECIPES[name][0]
    if (MODELS / base).exists():
        return MODELS / base
    return write_folder("base", *family(base, fixture("recent.json")[base]["tensors"]))


def error_with(model, adapter, name, *options):
    logits = logits_of(model, PROMPT[:20], "--precision", "f32", "--lora", adapter, *options)
    return distance(logits[::STRIDE], split_rows(JUDGED[name]["peft"], 1)[0])


def as_gguf(folder, mix="f32"):
    run("quantize", folder, "base.gguf", mix)
    return "base.gguf"


@pytest.mark.parametrize("name", RECIPES)
def test_an_adapter_matches_peft_over_a_folder_and_over_gguf(name):
    base = base_of(name)
    adapter = write_adapter("adapter", *adapter_parts(name, base))
    assert error_with(base, adapter, name) < TOLERANCE
    assert error_with(as_gguf(base), adapter, name, "-b", 1) < TOLERANCE

    unadapted = logits_of(base, PROMPT[:20])[::STRIDE]
    assert distance(unadapted, split_rows(JUDGED[name]["peft"], 1)[0]) > 0.02


def test_llama_cpps_adapter_matches_peft_over_a_folder_and_over_gguf():
    Path("adapter.gguf").write_bytes(base64.b64decode(JUDGED["converted"]["file"]))
    assert error_with(LLAMA, "adapter.gguf", "converted") < TOLERANCE
    assert error_with(as_gguf(LLAMA), "adapter.gguf", "converted") < TOLERANCE


def test_over_quantized_weights():
    base = base_of("gpt2")
    adapter = write_adapter("adapter", *adapter_parts("gpt2", base))
    assert TOLERANCE < error_with(as_gguf(base, "q8_0"), adapter, "gpt2") < 0.02


@pytest.mark.slow(seconds=10)
@pytest.mark.repetitive
def test_through_vulkan(monkeypatch):
    use_lavapipe(monkeypatch)
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0")
    adapter = write_adapter("adapter", *adapter_parts("patterns", LLAMA))
    options = [*with_plugin("vulkan"), "--device", "vulkan"]
    assert error_with(LLAMA, adapter, "patterns", *options) < TOLERANCE


def test_files_as_people_have_them():
    config, tensors = adapter_parts("llama", LLAMA)
    tensors = {key.replace(".weight", ".default.weight"): value for key, value in tensors.items()}

    # Training on text leaves an image encoder's part as it started.
    unused = "base_model.model.vision_tower.q_proj.lora_{}.weight"
    tensors[unused.format("A")] = Tensor("f32", (4, 2), floats("f32", [1] * 8))
    tensors[unused.format("B")] = Tensor("f32", (2, 4), bytes(32))

    folder = write_adapter("my adapter", config, tensors)
    (folder / "adapter_config.json").write_text(json.dumps(config, indent=1), "utf-16")
    assert error_with(LLAMA, folder / "adapter_model.safetensors", "llama") < TOLERANCE


def refusal(config, tensors, model=LLAMA):
    return error_of("run", model, "-p", "a", "--lora", write_adapter("adapter", config, tensors))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"peft_type": "IA3"}, "peft_type is 'IA3'"),
        ({"use_dora": True}, "DoRA"),
        ({"alora_invocation_tokens": [1]}, "activated LoRA"),
        ({"layer_replication": [[0, 1]]}, "layer_replication"),
        ({"init_lora_weights": "pissa_niter_4"}, "changed base model"),
        ({"r": 8}, "don't belong together"),
        ({"lora_alpha": "6"}, "is no number"),
        ({"alpha_pattern": {"(": 1}}, "malformed"),
        ({"alpha_pattern": {"(.*)*(.*)*[XYZ]": 1}}, "too slow"),
    ],
)
def test_a_config_of_another_kind_is_refused(change, cause):
    config, tensors = adapter_parts("llama", LLAMA)
    assert cause in refusal({**config, **change}, tensors)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({A_OF_Q: None}, "lacks its other half"),
        ({B_OF_Q: None}, "lacks its other half"),
        ({A_OF_Q: Tensor("f32", (3, 72), bytes(864))}, "ranks 3 and 4"),
        ({A_OF_Q: Tensor("f32", (4, 70), bytes(1120))}, "another model, big/llama: its"),
        ({A_OF_Q: Tensor("f32", (4, 72), floats("f32", [math.nan] * 288))}, "NaN"),
        ({A_OF_Q: Tensor("f32", (2, 2, 72), bytes(1152))}, "no plain matrix"),
        ({"base_model.model.lm_head.weight": Tensor("f32", (1,), bytes(4))}, "modules_to_save"),
    ],
)
def test_wrong_tensors_are_refused(change, cause):
    config, tensors = adapter_parts("llama", LLAMA)
    tensors = {key: tensor for key, tensor in {**tensors, **change}.items() if tensor}
    assert cause in refusal({**config, "base_model_name_or_path": "big/llama"}, tensors)


def test_an_adapter_for_a_model_with_other_layers_is_refused():
    config, tensors = adapter_parts("llama", LLAMA)
    first = {key: tensor for key, tensor in tensors.items() if ".0." in key}
    assert "nothing for layer 1" in refusal(config, first)

    third = {key.replace(".0.", ".2."): tensor for key, tensor in first.items()}
    assert "layers.2.mlp.down_proj.weight, which this model lacks" in refusal(
        config, tensors | third
    )

    chosen = write_adapter("chosen", {**config, "layers_to_transform": [0]}, first)
    run("run", LLAMA, "-p", "a", "-n", 1, "--lora", chosen)


def test_what_is_no_adapter_is_refused():
    def cause(path, model=LLAMA):
        return error_of("run", model, "-p", "a", "--lora", path)

    assert "no adapter_config.json" in cause(LLAMA)
    assert "it is no adapter" in cause(MODELS / "llama-f16.gguf")
    assert "a PEFT folder or a GGUF file" in cause("missing")

    keys = {"general.architecture": "qwen2", "general.type": "adapter", "adapter.type": "lora"}
    half = Tensor("f32", (8, 8), bytes(256))
    pair = {f"blk.0.attn_q.weight.lora_{letter}": half for letter in "ab"}
    Path("other.gguf").write_bytes(gguf_bytes(keys, pair))
    assert "its architecture is 'qwen2'" in cause("other.gguf", MODELS / "llama-f16.gguf")

    weights = write_adapter("cut", *adapter_parts("llama", LLAMA)) / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    assert "cut short" in cause("cut")


def test_an_output_never_replaces_the_adapter():
    adapter = write_adapter("adapter", *adapter_parts("llama", LLAMA))
    options = ["run", LLAMA, "-p", "a", "--lora", adapter]
    assert "overwrite the adapter" in error_of(
        *options, "--logits", adapter / "adapter_config.json"
    )
    assert "only one --lora" in error_of(*options, "--lora", adapter, status=2)
