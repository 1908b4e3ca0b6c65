"""A small Llama in each scheme of quantized checkpoints. Codes and zero points are random bytes, so
nothing here knows how they are packed: tests/fixtures/checkpoints.json holds the logits that
Transformers gives once each scheme's own library has dequantized them.
"""

import functools
import math
import random
import struct

from formats import Tensor, floats, random_tensor
from tiny_models import LLAMA_FOLDER_NAMES, llama_folder, llama_shapes

WIDTH, KV, FFN = 256, 64, 384
PROMPT_LENGTH, STRIDE = 9, 10


def noise(rng, kind, *shape):
    size = 4 if kind == "i32" else 1
    return Tensor(kind, shape, rng.randbytes(size * math.prod(shape)))


def fp8_noise(rng, *shape):
    """Without the two codes that are NaN."""
    data = noise(rng, "u8", *shape).data
    return Tensor("f8_e4m3", shape, data.replace(b"\x7f", b"\x01").replace(b"\xff", b"\x81"))


def scales(rng, kind, shape, deviation):
    """For weights of a sane size, from codes with that deviation."""
    values = [rng.uniform(0.5, 1.5) / 16 / deviation for _ in range(math.prod(shape))]
    return Tensor(kind, shape, floats(kind, values))


def bytes_between(rng, kind, shape, low, high):
    return Tensor(kind, shape, bytes(rng.choices(range(low, high + 1), k=math.prod(shape))))


def integers(kind, values):
    return Tensor(
        kind, (len(values),), struct.pack(f"<{len(values)}{'iq'[kind == 'i64']}", *values)
    )


def grid(rows, columns, tile):
    """A side of 0 is the whole matrix's."""
    return math.ceil(rows / (tile[0] or rows)), columns // (tile[1] or columns)


def byte_codes(tile, scale_name="weight_scale", kind="f32", signed=False):
    def make(rng, rows, columns):
        codes = noise(rng, "i8", rows, columns) if signed else fp8_noise(rng, rows, columns)
        shape = grid(rows, columns, tile) if any(tile) else ()
        found = {"weight": codes, scale_name: scales(rng, kind, shape, 90)}
        return found if any(tile) else {**found, "input_scale": scales(rng, "f32", (), 1)}

    return make


def awq(group):
    def make(rng, rows, columns):
        return {
            "qweight": noise(rng, "i32", columns, rows // 8),
            "qzeros": noise(rng, "i32", columns // group, rows // 8),
            "scales": scales(rng, "f16", (columns // group, rows), 6),
        }

    return make


def gptq(bits, group, reorders=False):
    def make(rng, rows, columns):
        size = columns if group == -1 else group
        groups = [column // size for column in range(columns)]
        if reorders:
            rng.shuffle(groups)

        zeros = noise(rng, "i32", columns // size, rows * bits // 32)
        if bits == 8:
            zeros = zeros._replace(data=b"\x7f" * len(zeros.data))
        elif reorders:
            # A stored 15 means 0, which AutoGPTQ's code for reordered columns forgets.
            zeros = zeros._replace(data=bytes(byte & 0xEE for byte in zeros.data))
        return {
            "qweight": noise(rng, "i32", columns * bits // 32, rows),
            "qzeros": zeros,
            "scales": scales(rng, "f16", (columns // size, rows), 6 if bits == 4 else 74),
            "g_idx": integers("i32", groups),
            "bias": Tensor("f16", (rows,), bytes(2 * rows)),
        }

    return make


def packed(bits, group, symmetric=True, kind="bf16"):
    def make(rng, rows, columns):
        shape = grid(rows, columns, (1, group))
        found = {
            "weight_packed": noise(rng, "i32", rows, columns * bits // 32),
            "weight_scale": scales(rng, kind, shape, 6 if bits == 4 else 74),
            "weight_shape": integers("i64", [rows, columns]),
        }
        if not symmetric:
            found["weight_zero_point"] = noise(rng, "i32", rows // 8, shape[1])
        return found

    return make


def nvfp4(codes_name, unit_name, unit):
    def make(rng, rows, columns):
        return {
            codes_name: noise(rng, "u8", rows, columns // 2),
            "weight_scale": bytes_between(rng, "f8_e4m3", (rows, columns // 16), 0x60, 0x7E),
            unit_name: Tensor("f32", (1,), floats("f32", [unit * rng.uniform(0.5, 1.5)])),
        }

    return make


def mxfp4(codes_name, scales_name):
    def make(rng, rows, columns):
        shape = (rows, columns // 32, 16) if "blocks" in codes_name else (rows, columns // 2)
        return {
            codes_name: noise(rng, "u8", *shape),
            scales_name: bytes_between(rng, "u8", (rows, columns // 32), 120, 122),
        }

    return make


def compressed(form, bits, strategy, **weights):
    kind = "int" if form in ("int", "pack") else "float"
    weights = {"num_bits": bits, "type": kind, "strategy": strategy, "symmetric": True, **weights}
    return {
        "quant_method": "compressed-tensors",
        "format": f"{form}-quantized",
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


def method(name, **settings):
    return {"quant_method": name, **settings}


# Each one's quantization_config, its maker of matrices, and the type that those get in memory.
SCHEMES = {
    "fp8-block": (
        method("fp8", fmt="e4m3", weight_block_size=[128, 128]),
        byte_codes((128, 128), "weight_scale_inv"),
        "fp8_64",
    ),
    "fp8-tensor": (
        method("fp8", weight_block_size=None),
        byte_codes((0, 0), "weight_scale_inv", "bf16"),
        "fp8_64",
    ),
    "mxfp4": (method("mxfp4"), mxfp4("weight_blocks", "weight_scales"), "mxfp4"),
    "modelopt-nvfp4": (
        method("modelopt", quant_algo="NVFP4"),
        nvfp4("weight", "weight_scale_2", 1e-4),
        "nvfp4_64",
    ),
    "awq": (method("awq", bits=4, group_size=128, version="GEMM"), awq(128), "int4_128"),
    "awq-64": (method("awq", bits=4, group_size=64), awq(64), "int4_32"),
    "gptq": (method("gptq", bits=4, group_size=128, sym=False), gptq(4, 128), "int4_128"),
    "gptq-row": (method("gptq", bits=4, group_size=-1), gptq(4, -1), "int4_128"),
    "gptq-8": (method("gptq", bits=8, group_size=128), gptq(8, 128), "int8_64"),
    "gptq-reordered": (
        method("gptq", bits=4, group_size=32, desc_act=True),
        gptq(4, 32, reorders=True),
        "int4_32",
    ),
    "gptq-8-reordered": (
        method("gptq", bits=8, group_size=64, desc_act=True),
        gptq(8, 64, reorders=True),
        "int8_64",
    ),
    "compressed-fp8": (
        compressed("float", 8, "channel"),
        byte_codes((1, 0), kind="bf16"),
        "fp8_64",
    ),
    "compressed-fp8-block": (
        compressed("float", 8, "block", block_structure=[64, 128]),
        byte_codes((64, 128)),
        "fp8_64",
    ),
    "compressed-int8": (
        compressed("int", 8, "channel"),
        byte_codes((1, 0), signed=True),
        "int8_64",
    ),
    "compressed-int4": (compressed("pack", 4, "group", group_size=128), packed(4, 128), "int4_128"),
    "compressed-int4-zeros": (
        compressed("pack", 4, "group", group_size=32, symmetric=False),
        packed(4, 32, symmetric=False, kind="f32"),
        "int4_32",
    ),
    "compressed-packed-int8": (
        compressed("pack", 8, "group", group_size=32),
        packed(8, 32),
        "q8_0",
    ),
    "compressed-nvfp4": (
        compressed("nvfp4-pack", 4, "tensor_group", group_size=16),
        nvfp4("weight_packed", "weight_global_scale", 1e4),
        "nvfp4_64",
    ),
    "compressed-mxfp4": (
        compressed("mxfp4-pack", 4, "group", group_size=32),
        mxfp4("weight_packed", "weight_scale"),
        "mxfp4",
    ),
}

SHAPES = {
    name: shape
    for name, shape in llama_shapes(LLAMA_FOLDER_NAMES, "model.layers.", WIDTH, KV, FFN).items()
    if ".1." not in name
}
MATRICES = {name[: -len("weight")]: shape for name, shape in SHAPES.items() if "_proj" in name}


@functools.cache
def unquantized_parts():
    config, tokenizer, _ = llama_folder()
    config.update(hidden_size=WIDTH, intermediate_size=FFN, num_hidden_layers=1)
    config.update(num_attention_heads=8, num_key_value_heads=2)

    rng, tensors = random.Random(1), {}
    for name, shape in SHAPES.items():
        if "_proj" not in name:
            tensors[name] = random_tensor(rng, "f16", shape, 0.06, len(shape) == 1)
    return config, tokenizer, tensors


def quantized_folder(scheme):
    """The arguments of write_folder."""
    settings, make, _ = SCHEMES[scheme]
    config, tokenizer, tensors = unquantized_parts()

    rng, tensors = random.Random(2), dict(tensors)
    for prefix, shape in MATRICES.items():
        tensors.update({prefix + name: part for name, part in make(rng, *shape).items()})
    return {**config, "quantization_config": settings}, tokenizer, tensors
