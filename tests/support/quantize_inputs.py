"""What the tests of `quantize` start from; llama.cpp's results are in fixtures/quantized.json."""

import math
import random

from formats import Tensor, floats, gguf_bytes
from tiny_models import llama_gguf

COLUMNS, ROWS = 512, 64
MIXES = [
    "q2_k",
    "iq3_s",
    "iq3_m",
    "q3_k_s",
    "q3_k_m",
    "q3_k_l",
    "iq4_xs",
    "iq4_nl",
    "mxfp4_moe",
    "q4_0",
    "q4_1",
    "q4_k_s",
    "q4_k_m",
    "q5_0",
    "q5_1",
    "q5_k_s",
    "q5_k_m",
    "q6_k",
    "q8_0",
    "f16",
    "bf16",
]
# Those that need an importance matrix, or choose other types with one.
IMATRIX_MIXES = ["iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "q2_k_s", "iq3_xxs", "iq3_xs"]
IMATRIX_MIXES += ["iq4_xs", "iq4_nl", "q4_0", "q5_0"]
CODEBOOK_TYPES = ["iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]


def samples():
    rng = random.Random(1)
    shapes = {
        "normal": lambda: rng.gauss(0, 0.02),
        "heavy-tailed": lambda: rng.gauss(0, 0.02) * rng.lognormvariate(0, 0.7),
        "uniform": lambda: rng.uniform(-3, 3),
        "off-centre": lambda: rng.gauss(0.5, 1),
        "sparse": lambda: rng.gauss(0, 1) * (rng.random() < 0.1),
    }
    return {name: [draw() for _ in range(ROWS * COLUMNS)] for name, draw in shapes.items()}


def importances():
    rng = random.Random(2)
    return [rng.lognormvariate(0, 1) for _ in range(COLUMNS)]


def weighted_error(kept, values):
    weights = importances() * (len(values) // COLUMNS)
    errors = sum(w * (a - b) ** 2 for w, a, b in zip(weights, kept, values, strict=True))
    return errors / sum(w * b**2 for w, b in zip(weights, values, strict=True))


def imatrix_bytes(entries):
    """Each entry is a row of sums for each matrix, and their counts."""
    keys = {"general.type": "imatrix", "imatrix.datasets": ["text"]}
    keys |= {"imatrix.chunk_count": 1, "imatrix.chunk_size": 512}
    tensors = {}
    for name, (rows, counts) in entries.items():
        sums = floats("f32", [value for row in rows for value in row])
        tensors[f"{name}.in_sum2"] = Tensor("f32", (len(rows), len(rows[0])), sums)
        tensors[f"{name}.counts"] = Tensor("f32", (len(counts), 1), floats("f32", counts))

    # llama.cpp wants the last tensor padded too.
    data = gguf_bytes(keys, tensors)
    return data + bytes(-len(data) % 32)


def even_imatrix(tensors):
    shapes = {name: tensor.shape for name, tensor in tensors.items() if len(tensor.shape) == 2}
    return imatrix_bytes({name: ([[1.0] * shape[1]], [1]) for name, shape in shapes.items()})


def deep_model():
    """All zeros, with enough layers to show each mix's pattern. One width is no whole block."""
    keys, layers = llama_gguf("f16")[0], 16
    sizes = {"block_count": layers, "embedding_length": 256, "attention.head_count_kv": 1}
    keys.update({f"llama.{key}": size for key, size in sizes.items()})
    shapes = {"token_embd": (400, 256), "output_norm": (256,)}
    for i in range(layers):
        parts = {"attn_norm": (256,), "ffn_down": (2, 96 if i == 7 else 256)}
        parts.update(
            dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up"], (2, 256))
        )
        shapes.update({f"blk.{i}.{name}": shape for name, shape in parts.items()})
    return keys, {
        f"{name}.weight": Tensor("f32", shape, bytes(4 * math.prod(shape)))
        for name, shape in shapes.items()
    }
