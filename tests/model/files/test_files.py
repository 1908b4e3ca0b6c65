"""Model files as they arrive: unusual ones run, and damaged ones get their cause."""

import gzip
import os
import random
import shutil
import struct
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, write_folder
from helpers import MODELS, distance, error_of, logits_of, run, run_json
from tiny_models import PROMPT, llama_folder, llama_gguf

KEYS, TENSORS = llama_gguf("f16")
CLEAN = gguf_bytes(KEYS, TENSORS)
CONFIG, TOKENIZER, WEIGHTS = llama_folder()


def saved(data, name="m.gguf"):
    Path(name).write_bytes(data)
    return name


def without(table, key):
    return {name: value for name, value in table.items() if name != key}


def assert_same(model, clean):
    assert distance(logits_of(model, PROMPT[:9]), logits_of(MODELS / clean, PROMPT[:9])) < 1e-3


NUMBERS = {tag: f"<{code}" for tag, code in enumerate("BbHhIif?..Qqd") if code != "."}
UNUSUAL = {
    "version-2": gguf_bytes(KEYS, TENSORS, version=2),
    "alignment": gguf_bytes({"general.alignment": 8, **KEYS}, TENSORS),
    "order": gguf_bytes(dict(reversed(KEYS.items())), dict(reversed(TENSORS.items()))),
    "unknown-keys": gguf_bytes(
        {"x.nested": [[1.5], [2.5]], "x.double": (12, bytes(8)), **KEYS}, TENSORS
    ),
    "large-alignment": gguf_bytes({**KEYS, "general.alignment": 4096}, TENSORS),
    "keys-of-every-type": gguf_bytes(
        {**{f"x.{tag}": (tag, struct.pack(code, 1)) for tag, code in NUMBERS.items()}, **KEYS},
        TENSORS,
    ),
    **{
        f"count-as-{code[1]}": gguf_bytes(
            {**KEYS, "llama.block_count": (tag, struct.pack(code, 2))}, TENSORS
        )
        for tag, code in NUMBERS.items()
        if code[1] in "bBhHiIqQ"
    },
    "counts-by-layer": gguf_bytes({**KEYS, "llama.attention.head_count_kv": [2, 2]}, TENSORS),
    "optional-keys": gguf_bytes(
        {key: v for key, v in KEYS.items() if not key.endswith(("token_type", "context_length"))},
        TENSORS,
    ),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_an_unusual_gguf_runs(kind):
    name = saved(UNUSUAL[kind], "a b;é%s.bin")
    run("quantize", name, "copy.gguf", "f16")
    for model in (name, "copy.gguf"):
        assert_same(model, "llama-f16.gguf")
        assert run_json("tokenize", model, "-p", "a</s>the") == run_json(
            "tokenize", MODELS / "llama-f16.gguf", "-p", "a</s>the"
        )


def test_symbolic_links_and_a_prompt_with_a_byte_order_mark():
    Path("m").mkdir()
    for part in (MODELS / "llama").iterdir():
        Path("m", part.name).symlink_to(part)
    Path("-link").symlink_to("m")
    Path("file").symlink_to(MODELS / "llama-f16.gguf")
    assert_same("./-link/", "llama")
    assert_same("file", "llama-f16.gguf")
    saved("\ufeffthe".encode(), "prompt.txt")
    assert run_json("tokenize", "file", "-f", "prompt.txt") == run_json(
        "tokenize", "file", "-p", "the"
    )


def test_a_file_cut_anywhere_gets_both_sizes():
    header = len(CLEAN) - sum(len(t.data) for t in TENSORS.values())
    for size in [*range(1, 40, 3), *range(40, header + 200, 211)]:
        assert f"it has {size} bytes, but needs at least" in error_of(
            "inspect", saved(CLEAN[:size])
        )


def test_any_shard_opens_the_set():
    names = [f"m-{i:05}-of-00003.gguf" for i in (1, 2, 3)]
    for i, name in enumerate(names):
        saved(
            gguf_bytes(
                {"split.count": 3, **({} if i else KEYS)}, dict(list(TENSORS.items())[i::3])
            ),
            name,
        )
    for model in (*names, "."):
        assert_same(model, "llama-f16.gguf")
    run("quantize", names[1], "joined", "f16")
    assert_same("joined", "llama-f16.gguf")
    os.rename(names[0], "renamed.gguf")
    assert "shard 1 of 3 is missing" in error_of("run", names[1], "-p", "a")
    assert "one of 3 shards" in error_of("run", "renamed.gguf", "-p", "a")


@pytest.mark.parametrize("layout", [{"shards": 3}, {"misalign": 1}], ids=str)
def test_an_unusual_folder_runs(layout):
    assert_same(write_folder("m", CONFIG, TOKENIZER, WEIGHTS, **layout), "llama")


def test_a_folder_with_a_missing_shard():
    folder = write_folder("m", CONFIG, TOKENIZER, WEIGHTS, shards=2)
    (folder / "model-00002-of-00002.safetensors").unlink()
    assert "a shard is missing: m/model-00002" in error_of("run", folder, "-p", "a")


DAMAGED = {
    "empty": (b"", "is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git-lfs pointer"),
    "page": (b"\n<!DOCTYPE html><html>", "saved web page"),
    "gzip": (gzip.compress(CLEAN[:100]), "compressed with gzip"),
    "old": (b"tjgg" + bytes(40), "before GGUF"),
    "noise": (b"hello, world", "not a GGUF file"),
    "big-endian": (b"GGUF\0\0\0\3" + bytes(16), "big-endian"),
    "later": (gguf_bytes(KEYS, TENSORS, version=4), "version 4"),
    "counts": (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 1), "past the limits"),
    "cut-in-keys": (CLEAN[:900], "it has 900 bytes"),
    "cut-in-weights": (
        CLEAN[:-1],
        f"it has {len(CLEAN) - 1} bytes, but needs at least {len(CLEAN)}",
    ),
    "architecture": (
        gguf_bytes({**KEYS, "general.architecture": "rwkv"}, TENSORS),
        "architecture 'rwkv'",
    ),
    "no-setting": (
        gguf_bytes(without(KEYS, "llama.block_count"), TENSORS),
        "block_count is missing",
    ),
    "zero-heads": (
        gguf_bytes({**KEYS, "llama.attention.head_count": 0}, TENSORS),
        "head_count is 0",
    ),
    "many-layers": (gguf_bytes({**KEYS, "llama.block_count": 1 << 20}, TENSORS), "only 21 tensors"),
    "scaling": (gguf_bytes({**KEYS, "llama.rope.scaling.type": "longrope"}, TENSORS), "'longrope'"),
    "no-weights": (gguf_bytes(KEYS, {}), "only a vocabulary"),
    "no-tensor": (
        gguf_bytes(KEYS, without(TENSORS, "blk.1.attn_v.weight")),
        "blk.1.attn_v.weight is missing",
    ),
    "shape": (
        gguf_bytes({**KEYS, "llama.feed_forward_length": 96}, TENSORS),
        "[128, 64], but the model's settings call for [96, 64]",
    ),
    "type": (
        gguf_bytes(KEYS, {**TENSORS, "output.weight": Tensor("q8_k", (1, 256), bytes(292))}),
        "the type q8_k",
    ),
    "nan": (
        gguf_bytes(
            KEYS,
            {
                **TENSORS,
                "blk.0.attn_norm.weight": Tensor("f32", (64,), floats("f32", [float("nan")] * 64)),
            },
        ),
        "NaN",
    ),
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_a_damaged_gguf_gets_its_cause(kind):
    data, cause = DAMAGED[kind]
    assert cause in error_of("run", saved(data), "-p", "a")


def test_what_cannot_run_can_still_be_inspected():
    result = run_json("inspect", saved(DAMAGED["type"][0]))
    assert result["metadata"]["llama.block_count"] == "2"
    assert {"name": "output.weight", "type": "q8_k", "shape": [256], "bytes": 0} in result[
        "tensors"
    ]
    assert "rwkv in gguf" in run("inspect", saved(DAMAGED["architecture"][0])).stdout


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "holds no model"),
        ("config.json", b'{"model_type": ', "config.json: damaged JSON at line 1"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("model.safetensors", None, "download model.safetensors too"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git-lfs pointer"),
        (
            "model.safetensors",
            struct.pack("<Q", 500) + b"{",
            "it has 9 bytes, but needs at least 508",
        ),
    ],
)
def test_a_damaged_folder_gets_its_cause(name, content, cause):
    path = Path(shutil.copytree(MODELS / "llama", "m"), name)
    path.unlink()
    if content:
        path.write_bytes(content)
    assert cause in error_of("run", "m", "-p", "a")


def test_an_untied_folder_needs_its_output_matrix():
    assert "lm_head.weight is missing" in error_of(
        "run", write_folder("m", CONFIG, TOKENIZER, without(WEIGHTS, "lm_head.weight")), "-p", "a"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["m.gguf", "m/config.json", "m/tokenizer.json", "m/model.safetensors"]
)
def test_random_damage_never_crashes(name):
    shutil.copytree(MODELS / "gpt2", "m")
    original = CLEAN if name == "m.gguf" else Path(name).read_bytes()
    header = len(CLEAN) - sum(len(t.data) for t in TENSORS.values())
    spans = (
        [(0, 600), (header - 1400, header), (0, header)]
        if name == "m.gguf"
        else [(0, min(len(original), 2400))]
    )
    rng, refused = random.Random(name), 0
    for _ in range(150 if name == "m.gguf" else 50):
        data, at = bytearray(original), rng.randrange(*rng.choice(spans))
        if chr(data[at]).isdigit():
            data[at] = rng.choice(b"0123456789-")
        else:
            data[at] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, data[at] ^ 1 << rng.randrange(8)])
        saved(data[:at] if rng.random() < 0.1 else data, name)
        result = run("run", name.split("/")[0], "-p", "the cache", "-n", 2, status=(0, 1))
        refused += result.returncode
        assert result.returncode == 0 or "backplane: " in result.stderr
    assert refused > 5
