"""Small models with seeded random weights. Usage: tiny_models.py FOLDER

tests/fixtures/logits.json holds what other programs compute from exactly these weights.
"""

import json
import random
import sys
from pathlib import Path

from formats import gguf_bytes, random_tensor, write_folder

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
VOCABULARY = 400
GGUF_TYPES = ["f32", "f16", "bf16", "q4_0", "q8_0", "q4_k", "q5_k", "q6_k"]
GGUF_TYPES += ["q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "iq4_nl", "iq4_xs", "mxfp4"]
PROMPT = [(37 * i * i + 11 * i + 5) % VOCABULARY for i in range(40)]
PREFIXES = [1, 2, 5, 9, 17, 26, 33, 40]


def tokenizer_json(name):
    fixtures = json.loads((FIXTURES / "tokenizers.json").read_text())
    variant = fixtures["variants"][name]
    base = fixtures["bases"][variant["base"]]
    return {**base, **variant["steps"], "model": {**base["model"], **variant["model"]}}


def gguf_vocabulary(family):
    fixtures = json.loads((FIXTURES / "tokenizers.json").read_text())
    if family == "llama":
        keys = {"model": "llama", **fixtures["sentencepiece"]["vocabulary"]}
    else:
        model = fixtures["bases"]["bytes"]["model"]
        tokens = sorted(model["vocab"], key=model["vocab"].get)
        keys = {
            "model": "gpt2",
            "pre": family,
            "tokens": tokens,
            "token_type": [3, 3] + [1] * (len(tokens) - 2),
            "merges": [" ".join(pair) for pair in model["merges"]],
            "bos_token_id": 0,
            "eos_token_id": 1,
        }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def fill(shapes, matrix_type, vector_type):
    rng, tensors = random.Random(1), {}
    for name, shape in shapes.items():
        if len(shape) == 2:
            tensors[name] = random_tensor(rng, matrix_type, shape, min(shape) ** -0.5)
        else:
            tensors[name] = random_tensor(rng, vector_type, shape, 0.1, name.endswith("weight"))
    return tensors


def llama_shapes(names, layer_prefix, width, kv, ffn):
    table, norm, output, *layer = names.split()
    shapes = {table: (VOCABULARY, width), norm: (width,), output: (VOCABULARY, width)}
    sizes = [(width,), (width, width), (kv, width), (kv, width), (width, width)]
    sizes += [(width,), (ffn, width), (ffn, width), (width, ffn)]
    for i in range(2):
        shapes.update({f"{layer_prefix}{i}.{n}": s for n, s in zip(layer, sizes, strict=True)})
    return {f"{name}.weight": shape for name, shape in shapes.items()}


LLAMA_FOLDER_NAMES = """model.embed_tokens model.norm lm_head input_layernorm self_attn.q_proj
self_attn.k_proj self_attn.v_proj self_attn.o_proj post_attention_layernorm mlp.gate_proj
mlp.up_proj mlp.down_proj"""
LLAMA_GGUF_NAMES = """token_embd output_norm output attn_norm attn_q attn_k attn_v attn_output
ffn_norm ffn_gate ffn_up ffn_down"""


def llama_folder():
    config = {
        "model_type": "llama",
        "vocab_size": VOCABULARY,
        "hidden_size": 72,
        "intermediate_size": 100,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 128,
        "rms_norm_eps": 1e-5,
        "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
        "tie_word_embeddings": False,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    shapes = llama_shapes(LLAMA_FOLDER_NAMES, "model.layers.", 72, 24, 100)
    return config, tokenizer_json("llama2"), fill(shapes, "bf16", "bf16")


def llama_gguf(kind):
    width = 256 if "q" in kind else 64
    sizes = {
        "context_length": 128,
        "block_count": 2,
        "embedding_length": width,
        "feed_forward_length": 2 * width,
        "attention.head_count": 4,
        "attention.head_count_kv": 2,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 5000.0,
    }
    keys = {"general.architecture": "llama", **{f"llama.{k}": v for k, v in sizes.items()}}
    shapes = llama_shapes(LLAMA_GGUF_NAMES, "blk.", width, width // 2, 2 * width)
    return {**keys, **gguf_vocabulary("llama")}, fill(shapes, kind, "f32")


GPT2_FOLDER_NAMES = "wte wpe ln_f ln_1 attn.c_attn attn.c_proj ln_2 mlp.c_fc mlp.c_proj"
GPT2_GGUF_NAMES = (
    "token_embd position_embd output_norm attn_norm attn_qkv attn_output ffn_norm ffn_up ffn_down"
)


def gpt2_shapes(names, layer_prefix, transposed):
    table, positions, norm, *layer = names.split()
    shapes = {f"{table}.weight": (VOCABULARY, 64), f"{positions}.weight": (64, 64)}
    parts = {norm: (64,)}
    for i in range(2):
        sizes = [(64,), (192, 64), (64, 64), (64,), (256, 64), (64, 256)]
        parts.update({f"{layer_prefix}{i}.{n}": s for n, s in zip(layer, sizes, strict=True)})
    for name, shape in parts.items():
        shapes[f"{name}.weight"] = shape[::-1] if transposed else shape
        shapes[f"{name}.bias"] = shape[:1]
    return shapes


def gpt2_folder():
    config = {"model_type": "gpt2", "vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1}
    config.update(n_embd=64, n_head=4, n_layer=2, n_positions=64, n_inner=None)
    shapes = gpt2_shapes(GPT2_FOLDER_NAMES, "h.", True)
    return config, tokenizer_json("gpt-2"), fill(shapes, "f32", "f32")


def gpt2_gguf():
    sizes = {
        "context_length": 64,
        "block_count": 2,
        "embedding_length": 64,
        "feed_forward_length": 256,
        "attention.head_count": 4,
        "attention.layer_norm_epsilon": 1e-5,
    }
    keys = {"general.architecture": "gpt2", **{f"gpt2.{k}": v for k, v in sizes.items()}}
    shapes = gpt2_shapes(GPT2_GGUF_NAMES, "blk.", False)
    return {**keys, **gguf_vocabulary("gpt-2")}, fill(shapes, "f16", "f32")


def write_all(folder):
    write_folder(folder / "llama", *llama_folder())
    write_folder(folder / "gpt2", *gpt2_folder())
    (folder / "gpt2-f16.gguf").write_bytes(gguf_bytes(*gpt2_gguf()))
    for kind in GGUF_TYPES:
        (folder / f"llama-{kind}.gguf").write_bytes(gguf_bytes(*llama_gguf(kind)))


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
