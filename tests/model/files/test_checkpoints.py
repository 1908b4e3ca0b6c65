"""Quantized checkpoints: each scheme against its own library, and what may be wrong with one."""

import random
import struct
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, random_tensor, write_folder
from helpers import distance, error_of, fixture, logits_of, run_json, split_rows
from quantized_models import (
    PROMPT_LENGTH,
    SCHEMES,
    STRIDE,
    bytes_between,
    compressed,
    fp8_noise,
    integers,
    method,
    quantized_folder,
)
from tiny_models import PROMPT, llama_gguf

JUDGED = fixture("checkpoints.json")
UP = "model.layers.0.mlp.up_proj."


def logits(model, *options):
    return logits_of(model, PROMPT[:PROMPT_LENGTH], *options)


def exact_logits(model):
    return logits(model, "--precision", "f32")


def types_in(model):
    return {tensor["type"] for tensor in run_json("inspect", model)["tensors"]}


def error_of_running(model):
    return error_of("run", model, "--ids", 5, "-n", 1)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_gives_the_logits_of_its_own_library(scheme):
    """Three shards part each matrix from its scales."""
    folder = write_folder("m", *quantized_folder(scheme), shards=3)
    wanted = split_rows(JUDGED[scheme], 1)[0]

    assert distance(exact_logits(folder)[::STRIDE], wanted) < 2e-5
    assert distance(logits(folder, "-b", 4)[::STRIDE], wanted) < 0.03
    assert types_in(folder) - {"i32"} == {"f16", SCHEMES[scheme][2]}


def test_the_three_ways_that_gptq_stores_zero_points():
    def with_zeros(change, **settings):
        config, tokenizer, tensors = quantized_folder("gptq")
        config["quantization_config"] = {**config["quantization_config"], **settings}
        for name in [name for name in tensors if name.endswith("qzeros")]:
            words = [
                change(word) % 2**32 for (word,) in struct.iter_unpack("<I", tensors[name].data)
            ]
            tensors[name] = tensors[name]._replace(data=struct.pack(f"<{len(words)}I", *words))
        return exact_logits(write_folder("m", config, tokenizer, tensors))

    def true_zeros(word):
        return sum(((word >> shift) + 1) % 16 << shift for shift in range(0, 32, 4))

    wanted = with_zeros(lambda word: word)
    assert with_zeros(true_zeros, checkpoint_format="gptq_v2") == wanted
    meta = {"quantizer": ["gptqmodel:2.2.0"]}
    assert with_zeros(lambda word: true_zeros(word) - 0x11111111, meta=meta) == wanted


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (method("bitsandbytes"), "'bitsandbytes'"),
        (method("gptq", bits=3), "'gptq' and bits = 3"),
        (method("gptq", bits=4, group_size=48), "groups of 48"),
        (method("gptq", bits=4, group_size="many"), "group_size must be"),
        (method("gptq", bits=8, sym=False), "8 bits with zero points"),
        (method("gptq", bits=4, checkpoint_format="marlin"), '"marlin"'),
        (method("awq", version="gemv"), '"gemv"'),
        (method("fp8", weight_block_size=[1, 32]), "blocks of 1 by 32"),
        (method("fp8", fmt="e5m2"), '"e5m2"'),
        (method("modelopt", quant_algo="W4A8_AWQ"), '"W4A8_AWQ"'),
        (compressed("mxfp6-pack", 6, "group"), '"mxfp6-pack-quantized"'),
        ({**compressed("pack", 4, "channel"), "transform_config": {"a": 1}}, "rotation"),
        ({**compressed("int", 8, "channel"), "sparsity_config": {"format": "x-24"}}, '"x-24"'),
    ],
)
def test_other_schemes_are_refused_by_name_without_their_weights(settings, words):
    config, tokenizer, _ = quantized_folder("awq")
    folder = write_folder("m", {**config, "quantization_config": settings}, tokenizer, {})
    (folder / "model.safetensors").unlink()
    assert words in error_of_running(folder)


def zeros(kind, size, *shape):
    return Tensor(kind, shape, bytes(size))


@pytest.mark.parametrize(
    ("scheme", "name", "tensor", "words"),
    [
        ("fp8-block", "weight_scale_inv", zeros("f32", 24, 2, 3), "[2, 3], but"),
        ("fp8-block", "weight_scale_inv", zeros("f32", 4, 1), "call for [3, 2]"),
        ("fp8-block", "weight_scale_inv", zeros("i32", 24, 3, 2), "have the type i32"),
        ("fp8-block", "weight_scale_inv", None, "f8_e4m3"),
        ("fp8-block", "weight", zeros("f8_e4m3", 100, 384, 256), "has 100 bytes"),
        ("fp8-block", "weight", zeros("f8_e4m3", 0, 0, 256), "has 0 bytes"),
        ("fp8-tensor", "weight", zeros("f8_e4m3", 80, 2, 40), "whole blocks of 64"),
        ("awq", "scales", zeros("f16", 3072, 4, 384), "call for [2, 384]"),
        ("awq", "qzeros", zeros("i32", 192, 1, 48), "call for [2, 48]"),
        ("awq", "qzeros", None, "has no qzeros"),
        ("gptq", "g_idx", integers("i32", [0] * 256), "into groups of 128"),
        ("gptq", "g_idx", integers("i32", [7] * 256), "into groups of 128"),
        ("gptq", "g_idx", integers("i32", [0] * 8), "call for [256]"),
        ("gptq", "bias", Tensor("f16", (384,), b"\1" * 768), "nothing uses"),
        ("gptq-8", "qzeros", zeros("i32", 768, 2, 96), "have zero points"),
        ("compressed-int4", "weight_shape", integers("i64", [384, 300]), "300 values"),
        ("compressed-nvfp4", "weight_global_scale", None, "has no _global_scale"),
        ("mxfp4", "weight_scales", zeros("f16", 6144, 384, 8), "6144 bytes of f16"),
    ],
)
def test_a_wrong_part_is_named(scheme, name, tensor, words):
    config, tokenizer, tensors = quantized_folder(scheme)
    tensors[UP + name] = tensor
    kept = {key: value for key, value in tensors.items() if value}
    assert words in error_of_running(write_folder("m", config, tokenizer, kept))


def test_a_cut_file():
    path = write_folder("m", *quantized_folder("awq")) / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    assert "cut short" in error_of_running("m")


@pytest.mark.parametrize("scheme", ["awq", "gptq-8-reordered"])
def test_quantize_writes_no_type_that_gguf_lacks(scheme):
    folder = write_folder("m", *quantized_folder(scheme))
    assert "can't be converted" in error_of("quantize", folder, "m.gguf", "q8_0")


def test_gguf_has_no_number_for_the_types_of_checkpoints():
    keys, tensors = llama_gguf("f32")
    tensors["output.weight"] = Tensor("fp8_64", (400, 64), bytes(400 * 68))
    Path("m.gguf").write_bytes(gguf_bytes(keys, tensors))
    assert "number 515" in error_of_running("m.gguf")


@pytest.mark.parametrize("kind", ["nvfp4", "f8_e4m3"])
def test_gguf_keeps_the_scale_of_a_whole_tensor_apart(kind):
    """A scale that is a power of two changes no digit of the logits."""
    keys, tensors = llama_gguf("f32")
    rng = random.Random(1)
    if kind == "nvfp4":
        blocks = [
            bytes_between(rng, "u8", (4,), 40, 60).data + rng.randbytes(32) for _ in range(400)
        ]
        tensors["output.weight"] = Tensor(kind, (400, 64), b"".join(blocks))
    else:
        tensors["output.weight"] = fp8_noise(rng, 400, 64)
    Path("plain.gguf").write_bytes(gguf_bytes(keys, tensors))

    tensors["output.scale"] = Tensor("f32", (1,), floats("f32", [0.25]))
    tensors["output.input_scale"] = random_tensor(rng, "f32", (1,), 1)
    Path("scaled.gguf").write_bytes(gguf_bytes(keys, tensors))
    assert [4 * x for x in exact_logits("scaled.gguf")] == list(exact_logits("plain.gguf"))
