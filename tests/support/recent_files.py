"""The families of recent_families.py as folders, and as llama.cpp's converter writes them."""

import functools
import json
import math
import zlib
from pathlib import Path

from formats import Tensor, write_folder
from helpers import fixture, run, run_json
from recent_families import family
from tiny_models import gguf_vocabulary

JUDGED = fixture("recent.json")

# Tensors that the converter joins, and `quantize` keeps apart.
JOINED = {
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "hc_attn_down_inject": ("hc_attn_down", "hc_attn_inject"),
    "hc_ffn_down_inject": ("hc_ffn_down", "hc_ffn_inject"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}


@functools.cache
def seeded(name):
    return family(name, JUDGED[name]["tensors"])


def parts_of(name):
    """Copies, which a test may change."""
    config, tokenizer, tensors = seeded(name)
    return json.loads(json.dumps(config)), tokenizer, dict(tensors)


def convert(name):
    run("quantize", write_folder("m", *seeded(name)), "m.gguf", "f32")
    return "m.gguf"


def read_f32_tensors(path):
    sizes = {t["name"]: 4 * math.prod(t["shape"]) for t in run_json("inspect", path)["tensors"]}
    data = Path(path).read_bytes()
    at = len(data) - sum(size + -size % 32 for size in sizes.values())

    tensors = {}
    for name, size in sizes.items():
        at += -at % 32
        tensors[name] = data[at : at + size]
        at += size
    return tensors


def as_the_converter_has_it(ours, name, shape):
    if name in ours:
        return ours[name]

    stem = name.split(".")[2]
    first, second = (ours[name.replace(stem, part)] for part in JOINED[stem])
    if len(shape) == 2:
        return first + second
    size = len(first) // shape[0]
    return b"".join(first[i : i + size] + second[i : i + size] for i in range(0, len(first), size))


def converters_file(name):
    """Its keys and tensors, made again from our own file and checked against its sums."""
    listed, ours = JUDGED[name]["converted"], read_f32_tensors(convert(name))
    tensors = {}
    for key, (shape, checksum) in listed["tensors"].items():
        tensors[key] = Tensor("f32", shape, as_the_converter_has_it(ours, key, shape))
        # Two libraries may round an exponential differently.
        assert zlib.crc32(tensors[key].data) == checksum or key.endswith("ssm_a"), key

    keys = {**listed["keys"], **gguf_vocabulary("gpt-2")}
    for key, numbers in keys.items():
        if ".ple.head_" in key or key.endswith("layer_multipliers"):
            items = b"".join(number.to_bytes(8, "little") for number in [len(numbers), *numbers])
            keys[key] = (9, (10).to_bytes(4, "little") + items)
    return keys, tensors
