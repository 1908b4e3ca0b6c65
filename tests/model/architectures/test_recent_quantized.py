"""Quantized folders of the families that store some matrices in ways of their own.

Each must give what the same values give as floats, which test_recent.py holds to Transformers.
"""

import math
import random
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, random_tensor, write_folder
from helpers import distance, error_of, logits_of, run, run_json
from recent_families import PROMPT
from recent_files import converters_file, parts_of

FP4_VALUES = [sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def logits(model):
    return logits_of(model, PROMPT[:20], "--precision", "f32")


def mxfp4_experts(rng, experts, inputs, outputs):
    """Blocks and scales as gpt-oss is published, and the floats as Transformers lays them out."""
    shape = (experts, outputs, inputs // 32)
    codes = rng.randbytes(16 * math.prod(shape))
    scales = bytes(rng.randrange(122, 125) for _ in range(math.prod(shape)))

    def value(expert, column, row):
        at = (expert * outputs + row) * inputs + column
        code = codes[at // 2] >> 4 * (at % 2) & 15
        return FP4_VALUES[code] * 2.0 ** (scales[at // 32] - 127)

    values = [value(e, i, o) for e in range(experts) for i in range(inputs) for o in range(outputs)]
    wide = Tensor("f32", (experts, inputs, outputs), floats("f32", values))
    return Tensor("u8", (*shape, 16), codes), Tensor("u8", shape, scales), wide


def test_gpt_oss_in_mxfp4():
    config, tokenizer, wide = parts_of("gpt-oss")
    packed, rng = dict(wide), random.Random(1)
    for name in [name for name in wide if name.endswith("_proj")]:
        parts = mxfp4_experts(rng, *packed.pop(name).shape)
        packed[f"{name}_blocks"], packed[f"{name}_scales"], wide[name] = parts

    exact = logits(write_folder("wide", config, tokenizer, wide))
    config["quantization_config"] = {"quant_method": "mxfp4"}
    assert distance(logits(write_folder("m", config, tokenizer, packed)), exact) < 2e-5

    run("quantize", "m", "m.gguf", "f32")
    assert distance(logits("m.gguf"), exact) < 2e-5


def test_latent_attention_in_fp8():
    config, tokenizer, wide = parts_of("deepseek3")
    config["kv_lora_rank"] = 128
    packed, rng = dict(wide), random.Random(1)
    for layer in range(3):
        stem = f"model.layers.{layer}.self_attn.kv"
        for tensors in (wide, packed):
            same = random.Random(layer)
            tensors[f"{stem}_a_proj_with_mqa.weight"] = random_tensor(same, "f32", (136, 32), 0.2)
            tensors[f"{stem}_a_layernorm.weight"] = random_tensor(same, "f32", (128,), 0.2, 1)

        # With an exponent of 7, a code is a sign and a number from 1 to 2.
        codes = bytes(rng.randrange(2) << 7 | 7 << 3 | rng.randrange(8) for _ in range(128 * 128))
        values = [(-1) ** (code >> 7) * (1 + code % 8 / 8) / 16 for code in codes]
        wide[f"{stem}_b_proj.weight"] = Tensor("f32", (128, 128), floats("f32", values))
        packed[f"{stem}_b_proj.weight"] = Tensor("f8_e4m3", (128, 128), codes)
        packed[f"{stem}_b_proj.weight_scale_inv"] = Tensor("f32", (1, 1), floats("f32", [1 / 16]))

    exact = logits(write_folder("wide", config, tokenizer, wide))
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    assert distance(logits(write_folder("m", config, tokenizer, packed)), exact) < 2e-5


def fp8_value(code):
    exponent, fraction = code >> 3 & 15, code % 8 / 8
    size = (1 + fraction) * 2.0 ** (exponent - 7) if exponent else fraction / 64
    return -size if code >> 7 else size


def with_fp8_table(name, scale):
    """A model's tensors with a random table in FP8, and with the same values as floats."""
    config, tokenizer, wide = parts_of(name)
    packed, rng = dict(wide), random.Random(1)
    numbers = [code for code in range(256) if code % 128 != 127]
    for key in [key for key in wide if ".shard_" in key]:
        shape = wide[key].shape
        codes = bytes(rng.choices(numbers, k=math.prod(shape)))
        wide[key] = Tensor("f32", shape, floats("f32", [fp8_value(code) * scale for code in codes]))
        packed[key] = Tensor("f8_e4m3", shape, codes)
        table = key.partition(".shard_")[0]
        packed[f"{table}.weight_scale"] = Tensor("bf16", (1,), floats("bf16", [scale]))

    exact = logits(write_folder("wide", config, tokenizer, wide))
    config["quantization_config"] = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    return (config, tokenizer, packed), exact


@pytest.mark.parametrize("name", ["qwen4exp", "qwen4moe"])
def test_table_of_ngrams_in_fp8(name):
    """Its shards have one scale between them, and rows that aren't whole blocks."""
    parts, exact = with_fp8_table(name, 173 / 2**15)
    assert distance(logits(write_folder("m", *parts, shards=3)), exact) < 2e-5
    assert "f8_e4m3" in error_of("quantize", "m", "m.gguf", "q8_0")


def test_table_of_ngrams_in_fp8_in_a_gguf_file():
    (_, _, packed), exact = with_fp8_table("qwen4exp", 173 / 2**15)
    keys, tensors = converters_file("qwen4exp")
    codes = b"".join(packed[key].data for key in sorted(packed) if ".shard_" in key)
    table = "per_layer_token_embd"
    tensors[f"{table}.weight"] = Tensor("f8_e4m3", tensors[f"{table}.weight"].shape, codes)
    tensors[f"{table}.scale"] = Tensor("f32", (1,), floats("f32", [173 / 2**15]))

    Path("m.gguf").write_bytes(gguf_bytes(keys, tensors))
    assert distance(logits("m.gguf"), exact) < 2e-5
    assert "f8_e4m3" in error_of("quantize", "m.gguf", "again.gguf", "q8_0")


def test_a_table_of_ngrams_in_fp8_is_not_widened():
    config, tokenizer, tensors = parts_of("qwen4exp")
    table = "model.layers.0.ple.ple_embedding.ngram_embedding"
    tensors[f"{table}.shard_0.weight"] = Tensor("f8_e4m3", (100, 160), bytes(16000))
    tensors[f"{table}.weight_scale"] = Tensor("f32", (1,), floats("f32", [1]))

    listed = run_json("inspect", write_folder("m", config, tokenizer, tensors))["tensors"]
    (shard,) = [tensor for tensor in listed if tensor["name"] == f"{table}.shard_0.weight"]
    assert (shard["type"], shard["bytes"]) == ("f8_e4m3", 17000)
    assert "have 160 values, but" in error_of("run", "m", "--ids", 1)
