#!/usr/bin/env python3
"""Write a GGUF file with a well-known model's shapes and seeded random weights.

Speed depends on shapes and types, not on what the weights mean, so these files let any two GGUF
runtimes be timed on the same work with no download. The text that they generate is noise. Needs
NumPy.

    tests/bench/make_model.py llama-8b q4_k_m llama-8b-q4_k_m.gguf
"""

import argparse
import math
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
from earlier_shapes import EARLIER_SHAPES
from numpy.typing import NDArray
from recent_shapes import RECENT_SHAPES, Part, Recent

WEIGHT_DEVIATION = 0.02

# Weights are cut from a pool of random runs of values, as drawing billions would take minutes. The
# number of runs is prime, so that no two rows of a tensor start alike.
POOL_RUNS = 100_003
RUN_VALUES = 256

GGUF_VERSION = 3
GGUF_ALIGNMENT = 32
GGUF_UINT32, GGUF_INT32, GGUF_FLOAT32, GGUF_BOOL, GGUF_STRING, GGUF_ARRAY = 4, 5, 6, 7, 8, 9
NORMAL_TOKEN, UNKNOWN_TOKEN, CONTROL_TOKEN, BYTE_TOKEN = 1, 2, 3, 6

Value = int | float | str | list[bool] | list[int] | list[float] | list[str]
Pool = NDArray[np.uint8]


class Shape(NamedTuple):
    architecture: str
    layers: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    is_tied: bool = False  # The token embedding is the output head too.
    experts: int = 0
    experts_used: int = 0


SHAPES = {
    "llama-tiny": Shape("llama", 4, 256, 768, 4, 2, 64, 512),
    "llama-1b": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256, is_tied=True),
    "llama-8b": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256),
    "qwen3moe-tiny": Shape("qwen3moe", 4, 256, 256, 4, 2, 64, 512, experts=8, experts_used=2),
    "qwen3moe-30b": Shape(
        "qwen3moe", 48, 2048, 768, 32, 4, 128, 151936, experts=128, experts_used=8
    ),
}


class WeightType(NamedTuple):
    number: int
    block_values: int
    block_bytes: int
    # The byte offset and the value of each f16 scale in a block. They give the block's other,
    # random, bytes a mean near 0 and a deviation near WEIGHT_DEVIATION.
    scales: tuple[tuple[int, float], ...] = ()


TYPES = {
    "f32": WeightType(0, 1, 4),
    "f16": WeightType(1, 1, 2),
    "q4_0": WeightType(2, 32, 18, ((0, WEIGHT_DEVIATION / 4.6),)),
    "q5_0": WeightType(6, 32, 22, ((0, WEIGHT_DEVIATION / 9.2),)),
    "mxfp4": WeightType(39, 32, 17),
    "q8_0": WeightType(8, 32, 34, ((0, WEIGHT_DEVIATION / 74),)),
    "q4_k": WeightType(
        12, 256, 144, ((0, WEIGHT_DEVIATION / 258), (2, 7.5 * WEIGHT_DEVIATION / 258))
    ),
    "q6_k": WeightType(14, 256, 210, ((208, WEIGHT_DEVIATION / 1365),)),
    "q2_k": WeightType(
        10, 256, 84, ((80, WEIGHT_DEVIATION / 14), (82, 1.5 * WEIGHT_DEVIATION / 14))
    ),
    "q3_k": WeightType(11, 256, 110, ((108, WEIGHT_DEVIATION / 43),)),
    "iq4_nl": WeightType(20, 32, 18, ((0, WEIGHT_DEVIATION / 68),)),
    "iq4_xs": WeightType(23, 256, 136, ((0, WEIGHT_DEVIATION / 1250),)),
    "iq1_s": WeightType(19, 256, 50, ((0, WEIGHT_DEVIATION / 7.3),)),
    "iq1_m": WeightType(29, 256, 56),
    "iq2_xxs": WeightType(16, 256, 66, ((0, WEIGHT_DEVIATION / 50),)),
    "iq2_xs": WeightType(17, 256, 74, ((0, WEIGHT_DEVIATION / 53),)),
    "iq2_s": WeightType(22, 256, 82, ((0, WEIGHT_DEVIATION / 55),)),
    "iq3_xxs": WeightType(18, 256, 98, ((0, WEIGHT_DEVIATION / 145),)),
    "iq3_s": WeightType(21, 256, 110, ((0, WEIGHT_DEVIATION / 145),)),
    "tq1_0": WeightType(34, 256, 54, ((52, WEIGHT_DEVIATION / 0.82),)),
    "tq2_0": WeightType(35, 256, 66, ((64, WEIGHT_DEVIATION / 0.87),)),
    "q1_0": WeightType(41, 128, 18, ((0, WEIGHT_DEVIATION),)),
    "q2_0": WeightType(42, 64, 18, ((0, WEIGHT_DEVIATION / 1.2),)),
    "nvfp4": WeightType(40, 64, 36),
    "fp8": WeightType(43, 1, 1),
}

# What llama.cpp gives a matrix whose rows aren't whole blocks of 256.
SUBSTITUTES = {"q4_k": "q5_0", "q6_k": "q8_0"}
# As the first byte of a block, it gives MXFP4's codes a deviation near WEIGHT_DEVIATION.
MXFP4_EXPONENT = 120
# Likewise for the first four bytes of NVFP4's, which are FP8s, and for the f16 that IQ1_M scatters.
NVFP4_SCALE = 4
IQ1_M_UNIT = 0x199C
# Random FP8s keep their signs and these bits, which leaves them below 2. Each matrix has a scale.
FP8_MASK = 0xBF
FP8_SCALE = WEIGHT_DEVIATION / 0.6


class Mix(NamedTuple):
    """The types that a published file of this name gives its matrices."""

    file_type: int
    usual: str
    head: str
    sensitive: str  # for V and the down projection, in half of the layers


MIXES = {
    "f16": Mix(1, usual="f16", head="f16", sensitive="f16"),
    "q4_0": Mix(2, usual="q4_0", head="q6_k", sensitive="q4_0"),
    "q8_0": Mix(7, usual="q8_0", head="q8_0", sensitive="q8_0"),
    "q4_k_m": Mix(15, usual="q4_k", head="q6_k", sensitive="q6_k"),
    "fp8": Mix(42, usual="fp8", head="f16", sensitive="fp8"),
}

# These have one type in all layers, unlike published files, so that a benchmark times that type.
FILE_TYPES = {"q2_k": 10, "q3_k": 11, "iq4_nl": 25, "iq4_xs": 30, "mxfp4": 38, "nvfp4": 39}
FILE_TYPES |= {"iq1_s": 24, "iq1_m": 31, "iq2_xxs": 19, "iq2_xs": 20, "iq2_s": 29}
FILE_TYPES |= {"iq3_xxs": 23, "iq3_s": 26, "tq1_0": 36, "tq2_0": 37, "q1_0": 40, "q2_0": 41}
MIXES |= {name: Mix(number, name, "q6_k", name) for name, number in FILE_TYPES.items()}


class Tensor(NamedTuple):
    name: str
    sizes: tuple[int, ...]  # Innermost first, as GGUF stores them.
    type: str
    values: tuple[float, float] = (0.8, 1.2)  # of a vector, or of rates of decay

    @property
    def byte_count(self) -> int:
        weight_type = TYPES[self.type]
        return math.prod(self.sizes) // weight_type.block_values * weight_type.block_bytes


def is_sensitive_layer(layer: int, layers: int) -> bool:
    """The first and the last eighth of the layers, and every third of the rest."""
    eighth = layers // 8
    return layer < eighth or layer >= 7 * layers // 8 or (layer - eighth) % 3 == 2


def layer_tensors(shape: Shape, mix: Mix, layer: int) -> Iterator[Tensor]:
    def tensor(name: str, type_name: str, *sizes: int) -> Tensor:
        return Tensor(f"blk.{layer}.{name}.weight", sizes, type_name)

    sensitive = mix.sensitive if is_sensitive_layer(layer, shape.layers) else mix.usual
    query_width = shape.heads * shape.head_size
    kv_width = shape.kv_heads * shape.head_size

    yield tensor("attn_norm", "f32", shape.width)
    yield tensor("attn_q", mix.usual, shape.width, query_width)
    yield tensor("attn_k", mix.usual, shape.width, kv_width)
    yield tensor("attn_v", sensitive, shape.width, kv_width)
    yield tensor("attn_output", mix.usual, query_width, shape.width)
    yield tensor("ffn_norm", "f32", shape.width)

    if not shape.experts:
        yield tensor("ffn_gate", mix.usual, shape.width, shape.ffn_width)
        yield tensor("ffn_up", mix.usual, shape.width, shape.ffn_width)
        yield tensor("ffn_down", sensitive, shape.ffn_width, shape.width)
        return

    yield tensor("ffn_gate_exps", mix.usual, shape.width, shape.ffn_width, shape.experts)
    yield tensor("ffn_up_exps", mix.usual, shape.width, shape.ffn_width, shape.experts)
    yield tensor("ffn_down_exps", sensitive, shape.ffn_width, shape.width, shape.experts)
    yield tensor("attn_q_norm", "f32", shape.head_size)
    yield tensor("attn_k_norm", "f32", shape.head_size)
    yield tensor("ffn_gate_inp", "f32", shape.width, shape.experts)


def model_tensors(shape: Shape, mix: Mix) -> Iterator[Tensor]:
    table_sizes = (shape.width, shape.vocabulary)
    is_like_head = shape.is_tied or mix.usual == "fp8"
    yield Tensor("token_embd.weight", table_sizes, mix.head if is_like_head else mix.usual)
    yield Tensor("output_norm.weight", (shape.width,), "f32")
    if not shape.is_tied:
        yield Tensor("output.weight", table_sizes, mix.head)

    for layer in range(shape.layers):
        yield from layer_tensors(shape, mix, layer)


def recent_tensors(shape: Recent, mix: Mix) -> Iterator[Tensor]:
    def tensor(prefix: str, part: Part, sensitive: str = mix.usual) -> Tensor:
        kinds = {"usual": mix.usual, "sensitive": sensitive, "head": mix.head}
        type_name = kinds.get(part.kind, part.kind)
        if part.sizes[0] % TYPES[type_name].block_values:
            type_name = SUBSTITUTES.get(type_name, "iq4_nl")
        return Tensor(prefix + part.name, part.sizes, type_name, part.values)

    table_sizes = (shape.width, shape.vocabulary)
    yield tensor("", Part("token_embd.weight", table_sizes, "head" if shape.is_tied else "usual"))
    yield tensor("", Part("output_norm.weight", (shape.width,)))
    if not shape.is_tied:
        yield tensor("", Part("output.weight", table_sizes, "head"))
    yield from (tensor("", part) for part in shape.other_parts)

    for layer in range(shape.layers):
        sensitive = mix.sensitive if is_sensitive_layer(layer, shape.layers) else mix.usual
        yield from (tensor(f"blk.{layer}.", part, sensitive) for part in shape.layer_parts(layer))


def with_scales(tensors: Iterator[Tensor]) -> Iterator[Tensor]:
    """GGUF keeps the scale of each FP8 matrix in a tensor of its own."""
    for tensor in tensors:
        yield tensor
        if tensor.type == "fp8":
            name = tensor.name.removesuffix("weight") + "scale"
            yield Tensor(name, (math.prod(tensor.sizes[2:]),), "f32", (FP8_SCALE, FP8_SCALE))


def recent_metadata(shape: Recent) -> dict[str, Value]:
    values: dict[str, Value] = {
        "context_length": 131072,
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "attention.layer_norm_rms_epsilon": 1e-6,
        **shape.keys,
    }
    return {f"{shape.architecture}.{key}": value for key, value in values.items()}


def architecture_metadata(shape: Shape | Recent) -> dict[str, Value]:
    if isinstance(shape, Recent):
        return recent_metadata(shape)

    values: dict[str, Value] = {
        "context_length": 131072,
        "block_count": shape.layers,
        "embedding_length": shape.width,
        "feed_forward_length": shape.ffn_width,
        "attention.head_count": shape.heads,
        "attention.head_count_kv": shape.kv_heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.dimension_count": shape.head_size,
        "rope.freq_base": 500000.0,
    }
    if shape.experts:
        values["expert_count"] = shape.experts
        values["expert_used_count"] = shape.experts_used
        values["expert_feed_forward_length"] = shape.ffn_width
    return {f"{shape.architecture}.{key}": value for key, value in values.items()}


def tokenizer_metadata(vocabulary: int) -> dict[str, Value]:
    """Three special tokens, one for each byte, and then made-up words."""
    tokens = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    kinds = [UNKNOWN_TOKEN, CONTROL_TOKEN, CONTROL_TOKEN] + [BYTE_TOKEN] * 256
    words = [f"\u2581w{number}" for number in range(len(tokens), vocabulary)]

    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens + words,
        "tokenizer.ggml.scores": [0.0] * vocabulary,
        "tokenizer.ggml.token_type": kinds + [NORMAL_TOKEN] * len(words),
        "tokenizer.ggml.unknown_token_id": 0,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
    }


def model_metadata(name: str, shape: Shape | Recent, mix: Mix) -> dict[str, Value]:
    return {
        "general.architecture": shape.architecture,
        "general.name": f"{name} (random weights)",
        "general.file_type": mix.file_type,
        "general.quantization_version": 2,
        **architecture_metadata(shape),
        **tokenizer_metadata(shape.vocabulary),
    }


def encode_string(text: str) -> bytes:
    encoded = text.encode()
    return struct.pack("<Q", len(encoded)) + encoded


def encode_value(value: Value, in_array: bool = False) -> tuple[int, bytes]:
    """Return GGUF's number for the value's type, and its bytes."""
    if isinstance(value, str):
        return GGUF_STRING, encode_string(value)
    if isinstance(value, bool):
        return GGUF_BOOL, bytes([value])
    if isinstance(value, float):
        return GGUF_FLOAT32, struct.pack("<f", value)
    if isinstance(value, int):
        # Readers expect sizes to be unsigned, but the kinds of tokens to be signed.
        return (GGUF_INT32 if in_array else GGUF_UINT32), struct.pack("<i", value)

    items = [encode_value(item, in_array=True) for item in value]
    item_type = items[0][0]
    body = b"".join(encoded for _, encoded in items)
    return GGUF_ARRAY, struct.pack("<IQ", item_type, len(items)) + body


def padding_after(position: int) -> int:
    return -position % GGUF_ALIGNMENT


def write_header(out: BinaryIO, metadata: dict[str, Value], tensors: list[Tensor]) -> None:
    out.write(b"GGUF" + struct.pack("<IQQ", GGUF_VERSION, len(tensors), len(metadata)))
    for key, value in metadata.items():
        value_type, body = encode_value(value)
        out.write(encode_string(key) + struct.pack("<I", value_type) + body)

    offset = 0
    for tensor in tensors:
        rank = len(tensor.sizes)
        out.write(encode_string(tensor.name))
        out.write(struct.pack(f"<I{rank}Q", rank, *tensor.sizes))
        out.write(struct.pack("<IQ", TYPES[tensor.type].number, offset))
        offset += tensor.byte_count + padding_after(tensor.byte_count)


def make_pool(type_name: str, random: np.random.Generator) -> Pool:
    """Return a row of bytes for each run of values."""
    weight_type = TYPES[type_name]
    if type_name == "fp8":
        codes = random.integers(0, 256, (POOL_RUNS, RUN_VALUES), dtype=np.uint8)
        codes &= FP8_MASK
        return codes
    if weight_type.block_values == 1:
        values = random.standard_normal((POOL_RUNS, RUN_VALUES), dtype=np.float32)
        return (values * WEIGHT_DEVIATION).astype(f"<f{weight_type.block_bytes}").view(np.uint8)

    count = POOL_RUNS * (RUN_VALUES // weight_type.block_values)
    blocks = random.integers(0, 256, (count, weight_type.block_bytes), dtype=np.uint8)
    if type_name == "mxfp4":
        blocks[:, 0] = MXFP4_EXPONENT
    elif type_name == "nvfp4":
        blocks[:, :4] = NVFP4_SCALE
    elif type_name == "iq1_m":
        nibbles = np.array([IQ1_M_UNIT >> shift & 15 for shift in (0, 4, 8, 12)], np.uint8)
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    elif type_name == "tq2_0":
        blocks &= ~(blocks >> 1 & 0x55)  # A ternary code is never 3.

    # Random codes have a mean that is off centre. A block with two scales has its own offset to
    # cancel that, and for one with a single scale, a random sign does.
    has_offset = len(weight_type.scales) > 1
    signs = np.ones(count) if has_offset else random.choice([-1.0, 1.0], count)
    for offset, scale in weight_type.scales:
        halves = (signs * scale).astype("<f2")
        blocks[:, offset : offset + 2] = halves.view(np.uint8).reshape(-1, 2)
    return blocks.reshape(POOL_RUNS, -1)


def write_matrix(out: BinaryIO, byte_count: int, pool: Pool, random: np.random.Generator) -> None:
    while byte_count:
        first_run = random.integers(POOL_RUNS // 2)
        piece = pool[first_run:].reshape(-1)[:byte_count]
        out.write(piece.data)
        byte_count -= len(piece)


def write_weights(out: BinaryIO, tensors: list[Tensor], seed: int, ffn_norm_gain: float) -> None:
    random = np.random.default_rng(seed)
    type_names = sorted({tensor.type for tensor in tensors})
    pools = {name: make_pool(name, random) for name in type_names}

    out.write(bytes(padding_after(out.tell())))
    for tensor in tensors:
        if len(tensor.sizes) == 1 or tensor.name.endswith(".ssm_a"):
            gain = ffn_norm_gain if tensor.name.endswith(".ffn_norm.weight") else 1
            values = gain * random.uniform(*tensor.values, math.prod(tensor.sizes))
            out.write(values.astype("<f4").tobytes())
        else:
            write_matrix(out, tensor.byte_count, pools[tensor.type], random)
        out.write(bytes(padding_after(out.tell())))


def write_model(
    path: str, name: str, shape: Shape | Recent, mix: Mix, seed: int = 1, ffn_norm_gain: float = 1
) -> None:
    if isinstance(shape, Recent):
        tensors = list(with_scales(recent_tensors(shape, mix)))
    else:
        tensors = list(with_scales(model_tensors(shape, mix)))
    with open(path, "wb") as out:
        write_header(out, model_metadata(name, shape, mix), tensors)
        write_weights(out, tensors, seed, ffn_norm_gain)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("shape", choices=[*SHAPES, *RECENT_SHAPES, *EARLIER_SHAPES])
    parser.add_argument("mix", choices=MIXES)
    parser.add_argument("path")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--ffn-norm-gain",
        type=float,
        default=1,
        metavar="G",
        help="multiply the ffn_norm weights; with 600, activations pass the range of f16",
    )
    args = parser.parse_args()

    shape = (SHAPES | RECENT_SHAPES | EARLIER_SHAPES)[args.shape]
    write_model(args.path, args.shape, shape, MIXES[args.mix], args.seed, args.ffn_norm_gain)


if __name__ == "__main__":
    main()
