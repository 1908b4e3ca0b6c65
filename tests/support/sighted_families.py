"""Small folders of the models that see, and two images to show them.

tests/fixtures/sighted.json lists the tensors that Transformers saves for these settings, and holds
what it computes from the seeded weights that are made here.
"""

import functools
import json
import math
import random
import struct
import zlib
from array import array
from pathlib import Path

from formats import Tensor, floats, random_tensor, write_folder
from recent_families import COMMON, GEMMA4, QWEN35, ROPE, seeded_tensor
from tiny_models import VOCABULARY, tokenizer_json

QUESTION = "What differs?"
REPLY_TOKENS = 3
STRIDE = 8
SIZES = {"wide.png": (300, 230), "tall.png": (150, 470)}

SPECIAL = ["<|turn|>", "<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
SPECIAL += [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]
SPECIAL += ["<start_of_image>", "<image_soft_token>", "<end_of_image>"]
SPECIAL += ["<|vision_start|>", "<|image_pad|>", "<|vision_end|>", "<|video_pad|>"]
SPECIAL += ["<|image>", "<|image|>", "<image|>", "<|video|>", "<|audio|>"]
IDS = {text: VOCABULARY + i for i, text in enumerate(SPECIAL)}

TEMPLATE = """\
{%- for message in messages %}<|turn|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}
{%- for part in message.content %}
{%- if part.type == 'image' %}MARKER{% else %}{{ part.text }}{% endif %}
{%- endfor %}{% endif %}{% endfor %}<|turn|>assistant"""

TEXT = {**COMMON, "vocab_size": 432, "max_position_embeddings": 1024, "num_hidden_layers": 2}
TOWER = {"hidden_size": 32, "intermediate_size": 40}
SIGLIP = {**TOWER, "num_hidden_layers": 2, "num_attention_heads": 2}
SIGLIP |= {"image_size": 32, "patch_size": 4}
SCALING = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.3, 0.5, 0.4]}

QWEN_TOWER = {**TOWER, "depth": 3, "num_heads": 2, "out_hidden_size": 32, "patch_size": 16}
QWEN_TOWER |= {"num_position_embeddings": 25, "spatial_merge_size": 2}
QWEN_TEXT = {**TEXT, "num_hidden_layers": 3, "head_dim": 16}
QWEN_TEXT["rope_parameters"] = {**ROPE, "mrope_section": [4, 2, 2], "mrope_interleaved": True}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
GEMMA4_TOWER = {**SIGLIP, "num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 96}
del GEMMA4_TOWER["image_size"]


def qwen(kind, text, tower):
    tokens = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    tokens |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    config = {f"{name}_token_id": IDS[token] for name, token in tokens.items()}
    processor = {"size": {"shortest_edge": 65536, "longest_edge": 16777216}, "patch_size": 16}
    return {
        "config": {"model_type": kind, "text_config": text, "vision_config": tower, **config},
        "processor": {"image_processor_type": "Qwen2VLImageProcessor", **processor, **SCALING},
        "marker": "<|vision_start|><|image_pad|><|vision_end|>",
    }


def gemma4(kind, text, tower):
    config = {"model_type": kind, "vision_config": tower, "image_token_id": IDS["<|image|>"]}
    name = "Gemma4Unified" if "unified" in kind else "Gemma4"
    processor = {"image_processor_type": f"{name}ImageProcessor", "max_soft_tokens": 70}
    return {
        "config": {**config, "text_config": {**TEXT, **GEMMA4, "pad_token_id": 0, **text}},
        "processor": {**processor, "patch_size": 4, "image_mean": [0] * 3, "image_std": [1] * 3},
        "marker": "<|image|>",
    }


RECIPES = {
    "smolvlm": {
        "config": {
            "model_type": "idefics3",
            "image_token_id": IDS["<image>"],
            "scale_factor": 2,
            "text_config": {**TEXT, "model_type": "llama", "rope_parameters": ROPE},
            "vision_config": {**SIGLIP, "layer_norm_eps": 1e-3},
        },
        "processor": {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 90},
            "max_image_size": {"longest_edge": 32},
            **SCALING,
        },
        "marker": "<image>",
    },
    "gemma3": {
        "config": {
            "model_type": "gemma3",
            "image_token_index": IDS["<image_soft_token>"],
            "mm_tokens_per_image": 16,
            "text_config": {
                **TEXT,
                "head_dim": 8,
                "query_pre_attn_scalar": 8,
                "sliding_window": 12,
                "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
                "num_hidden_layers": 3,
            },
            "vision_config": {**SIGLIP, "vision_use_head": False},
        },
        "processor": {
            "image_processor_type": "Gemma3ImageProcessor",
            "size": {"height": 32, "width": 32},
            "image_seq_length": 16,
            **SCALING,
        },
        "marker": "<start_of_image>",
    },
    "qwen3vl": qwen("qwen3_vl", QWEN_TEXT, {**QWEN_TOWER, "deepstack_visual_indexes": [0, 2]}),
    "qwen3vl-moe": qwen(
        "qwen3_vl_moe",
        {**QWEN_TEXT, **QWEN_EXPERTS},
        {**QWEN_TOWER, "deepstack_visual_indexes": [1]},
    ),
    "qwen35": qwen("qwen3_5", {**TEXT, **QWEN35}, {**QWEN_TOWER, "depth": 2}),
    "gemma4": gemma4(
        "gemma4", {"use_bidirectional_attention": "vision"}, {**GEMMA4_TOWER, "standardize": True}
    ),
    "gemma4-small": gemma4(
        "gemma4",
        {
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": TEXT["vocab_size"],
            "num_hidden_layers": 4,
            "num_kv_shared_layers": 2,
            "layer_types": GEMMA4["layer_types"] * 2,
        },
        {**GEMMA4_TOWER, "use_clipped_linears": True},
    ),
    "gemma4-unified": gemma4(
        "gemma4_unified",
        {"sliding_window": 80},
        {"patch_size": 4, "mm_embed_dim": 24, "output_proj_dims": 24, "mm_posemb_size": 32},
    ),
}


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png_bytes(width, height, rows, depth=8, kind=2, chunks=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows), 1))
    return b"\x89PNG\r\n\x1a\n" + header + chunks + pixels + png_chunk(b"IEND", b"")


@functools.cache
def drawing(width, height, seed=0):
    """A PNG file of coloured blocks, with noise in one row of each."""
    rng, rows = random.Random(width + seed), []
    while len(rows) < height:
        blocks = b"".join(rng.randbytes(3) * 23 for _ in range(width // 23 + 1))
        rows += [blocks[: 3 * width]] * 16 + [rng.randbytes(3 * width)]
    return png_bytes(width, height, rows[:height])


def write_images():
    for name, size in SIZES.items():
        Path(name).write_bytes(drawing(*size))
    return list(SIZES)


def sighted_tokenizer():
    base = tokenizer_json("qwen2")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    added = [{"id": IDS[text], "content": text, "special": True, **flags} for text in SPECIAL]
    return {**base, "added_tokens": base["added_tokens"] + added}


def seeded_weight(rng, name, shape):
    if name.endswith(("_min", "_max")):
        limit = rng.uniform(1, 2) * (1 if name.endswith("max") else -1)
        return Tensor("bf16", shape, floats("bf16", [limit]))
    if len(shape) > 3:
        return random_tensor(rng, "bf16", shape, math.prod(shape[1:]) ** -0.5)
    return seeded_tensor(rng, name.replace("_ln", "_norm"), shape)


def seeded_weights(name, listing):
    rng = random.Random(name)
    return {key: seeded_weight(rng, key, shape) for key, shape in listing.items()}


def write_family(folder, name, tensors, **config):
    recipe = RECIPES[name]
    config = {**recipe["config"], "tie_word_embeddings": True, **config}
    folder = write_folder(folder, config, sighted_tokenizer(), tensors)
    (folder / "preprocessor_config.json").write_text(json.dumps(recipe["processor"]))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("MARKER", recipe["marker"]))
    return folder


# What llama.cpp's converter does to a folder's tensors for a projector file.


def widen(tensor):
    halves = array("H", tensor.data)
    return array("f", array("I", (half << 16 for half in halves)).tobytes())


def transpose_each(values, rows, columns, size=1):
    """Of matrices whose items have `size` values."""
    starts = (
        start + (row * columns + column) * size
        for start in range(0, len(values), rows * columns * size)
        for column in range(columns)
        for row in range(rows)
    )
    return [value for at in starts for value in values[at : at + size]]


def frame(values, shape, which):
    size = shape[-1] * shape[-2]
    return [v for at in range(which * size, len(values), 2 * size) for v in values[at : at + size]]


CONVERSIONS = {
    "same": lambda values, shape: values,
    "plus 1": lambda values, shape: [value + 1 for value in values],
    "frame 0": lambda values, shape: frame(values, shape, 0),
    "frame 1": lambda values, shape: frame(values, shape, 1),
    "channels first": lambda values, shape: transpose_each(values, shape[-1] // 3, 3),
    "axes first": lambda values, shape: transpose_each(values, *shape),
}


def convert_tensor(source, how, kind, shape):
    return Tensor(kind, shape, floats(kind, CONVERSIONS[how](widen(source), source.shape)))
