"""A small Hugging Face folder of each architecture, with seeded weights. Usage: FILE FOLDER

tests/fixtures/families.json holds what other programs compute from exactly these weights.
"""

import hashlib
import json
import random
import sys
from pathlib import Path

from formats import random_tensor, write_folder
from tiny_models import VOCABULARY, tokenizer_json

WIDTH, FFN, EXPERTS = 64, 96, 6
PROMPT = [(37 * i * i + 11 * i + 5) % 397 for i in range(150)]
PREFIXES = [1, 7, 70, 150]
STRIDE = 4
DECODER = {
    "hidden_size": WIDTH,
    "intermediate_size": FFN,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-5,
    "rope_theta": 5000.0,
    "tie_word_embeddings": False,
}
MIXTURE = {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1 + i / 8 for i in range(6)],
    "long_factor": [1.0 + i for i in range(6)],
}
# A model's type, its tokenizer, and how its settings differ from DECODER.
FAMILIES = {
    "llama-biased": ("llama", "llama-bpe", {"attention_bias": True}),
    "mistral": ("mistral", "tekken", {"sliding_window": 12, "head_dim": 32}),
    "smollm3": ("smollm3", "smollm", {"num_hidden_layers": 4, "tie_word_embeddings": True}),
    "qwen2": (
        "qwen2",
        "qwen2",
        {"rope_scaling": YARN, "sliding_window": 4, "use_sliding_window": False},
    ),
    "qwen3": ("qwen3", "qwen2", {"head_dim": 64, "tie_word_embeddings": True}),
    "qwen3moe": ("qwen3_moe", "qwen2", {**MIXTURE, "head_dim": 32, "norm_topk_prob": True}),
    "qwen3moe-joined": ("qwen3_moe", "qwen2", {**MIXTURE, "norm_topk_prob": False}),
    "gemma3": (
        "gemma3_text",
        "gemma",
        {
            "num_hidden_layers": 4,
            "head_dim": 64,
            "sliding_window": 12,
            "sliding_window_pattern": 3,
            "query_pre_attn_scalar": 48,
            "rope_local_base_freq": 300.0,
            "rope_scaling": {"rope_type": "linear", "factor": 2.0},
            "final_logit_softcapping": 3.0,
            "tie_word_embeddings": True,
        },
    ),
    "phi": (
        "phi3",
        "llama2",
        {
            "partial_rotary_factor": 0.75,
            "original_max_position_embeddings": 64,
            "rope_scaling": LONGROPE,
        },
    ),
    "mamba": ("mamba", "mpt", {}),
}


def feed_forward_shapes(name):
    if name == "phi":
        return {"gate_up_proj.weight": (2 * FFN, WIDTH), "down_proj.weight": (WIDTH, FFN)}
    size = MIXTURE["moe_intermediate_size"] if "moe" in name else FFN
    one = {"gate_proj": (size, WIDTH), "up_proj": (size, WIDTH), "down_proj": (WIDTH, size)}
    if name == "qwen3moe-joined":
        experts = {
            "experts.gate_up_proj": (EXPERTS, 2 * size, WIDTH),
            "experts.down_proj": (EXPERTS, WIDTH, size),
        }
    elif name == "qwen3moe":
        experts = {f"experts.{e}.{key}.weight": one[key] for e in range(EXPERTS) for key in one}
    else:
        return {f"{key}.weight": shape for key, shape in one.items()}
    return {"gate.weight": (EXPERTS, WIDTH), **experts}


def layer_shapes(name, config):
    head = config.get("head_dim", 16)
    matrices = {"q": (4 * head, WIDTH), "k": (2 * head, WIDTH), "v": (2 * head, WIDTH)}
    matrices = {"qkv": (8 * head, WIDTH)} if name == "phi" else matrices
    matrices["o"] = (WIDTH, 4 * head)
    shapes = {f"self_attn.{key}_proj.weight": shape for key, shape in matrices.items()}
    for key in {"qwen2": "qkv", "llama-biased": "qkvo"}.get(name, ""):
        shapes[f"self_attn.{key}_proj.bias"] = matrices[key][:1]
    for key in "qk" if "qwen3" in name or name == "gemma3" else "":
        shapes[f"self_attn.{key}_norm.weight"] = (head,)
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if name == "gemma3" else []
    shapes.update({f"{key}_layernorm.weight": (WIDTH,) for key in norms})
    return {**shapes, **{f"mlp.{key}": shape for key, shape in feed_forward_shapes(name).items()}}


def decoder_shapes(name, config):
    shapes = {"model.embed_tokens.weight": (VOCABULARY, WIDTH), "model.norm.weight": (WIDTH,)}
    if not config["tie_word_embeddings"]:
        shapes["lm_head.weight"] = (VOCABULARY, WIDTH)
    layer = layer_shapes(name, config)
    for i in range(config["num_hidden_layers"]):
        shapes.update({f"model.layers.{i}.{key}": shape for key, shape in layer.items()})
    return shapes


def mamba_shapes():
    inner, states, rank = 2 * WIDTH, 16, 4
    layer = {
        "norm.weight": (WIDTH,),
        "mixer.in_proj.weight": (2 * inner, WIDTH),
        "mixer.conv1d.weight": (inner, 1, 4),
        "mixer.conv1d.bias": (inner,),
        "mixer.x_proj.weight": (rank + 2 * states, inner),
        "mixer.dt_proj.weight": (inner, rank),
        "mixer.dt_proj.bias": (inner,),
        "mixer.A_log": (inner, states),
        "mixer.D": (inner,),
        "mixer.out_proj.weight": (WIDTH, inner),
    }
    shapes = {"embeddings.weight": (VOCABULARY, WIDTH), "norm_f.weight": (WIDTH,)}
    shapes.update({f"layers.{i}.{key}": shape for i in range(2) for key, shape in layer.items()})
    return {f"backbone.{key}": shape for key, shape in shapes.items()}


def family(name):
    kind, vocabulary, changes = FAMILIES[name]
    config = {"model_type": kind, "vocab_size": VOCABULARY, "pad_token_id": None}
    first = 1 if vocabulary in ("gemma", "llama2") else 0
    config.update(bos_token_id=first, eos_token_id=first + 1)
    if name == "mamba":
        config.update(hidden_size=WIDTH, num_hidden_layers=2, time_step_rank=4)
    else:
        config.update({**DECODER, **changes})
    rng, tensors = random.Random(name), {}
    for key, shape in (mamba_shapes() if name == "mamba" else decoder_shapes(name, config)).items():
        spread = shape[-1] ** -0.5 if len(shape) > 1 else 0.2
        tensors[key] = random_tensor(rng, "bf16", shape, spread, "norm" in key and name != "gemma3")
    return config, tokenizer_json(vocabulary), tensors


def header_digest(listing):
    """Of what `inspect` shows, so that a test can tell that a file is like the one judged.

    The judges were given ids, so the tokenizer's keys don't count.
    """
    settings = {key: value for key, value in listing["metadata"].items() if "tokenizer." not in key}
    text = json.dumps([settings, listing["tensors"]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def write_all(folder):
    for name in FAMILIES:
        write_folder(folder / name, *family(name))


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
