"""Folders of tiny_families.py with their settings written in other ways, or with other tensors.

tests/fixtures/variants.json holds what Transformers computes from each.
"""

import copy
import functools
import random

from formats import random_tensor
from tiny_families import LONGROPE, VOCABULARY, WIDTH, YARN, family
from tiny_models import gpt2_folder

PROMPT_LENGTH = 60
STRIDE = 8
ABSENT = ...  # a value that JSON lacks, and that prints alike in every test process
FULL, SLIDING = "full_attention", "sliding_attention"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN_WINDOW = {"use_sliding_window": True, "sliding_window": 8}
ORIGINAL_LENGTH = "original_max_position_embeddings"


def noise(*shape):
    return random_tensor(random.Random(str(shape)), "bf16", shape, 0.2)


def with_tensors(added):
    return lambda tensors: {**tensors, **added}


def with_only_the_head(tensors):
    return {name.replace("model.embed_tokens", "lm_head"): t for name, t in tensors.items()}


def in_each_layer(prefix, tensors):
    return with_tensors({f"{prefix}{i}.{key}": t for i in (0, 1) for key, t in tensors.items()})


# Each has its family, the settings that differ, and perhaps a change to its tensors.
VARIANTS = {
    "head-beside-tied-flag": (
        "qwen3",
        {},
        with_tensors({"lm_head.weight": noise(VOCABULARY, WIDTH)}),
    ),
    "head-without-embedding": ("qwen3", {}, with_only_the_head),
    "llama-ignores-window": ("llama-biased", {"sliding_window": 8}),
    "llama-ignores-partial-rope": ("llama-biased", {"partial_rotary_factor": 0.5}),
    "llama-nulls": (
        "llama-biased",
        {"head_dim": None, "rope_scaling": None, "rope_parameters": None, "hidden_act": "swish"},
    ),
    "llama-mlp-bias": (
        "llama-biased",
        {"mlp_bias": True},
        in_each_layer(
            "model.layers.", {"mlp.up_proj.bias": noise(96), "mlp.down_proj.bias": noise(WIDTH)}
        ),
    ),
    "llama-saved-frequencies": (
        "llama-biased",
        {},
        in_each_layer("model.layers.", {"self_attn.rotary_emb.inv_freq": noise(8)}),
    ),
    "llama3-without-original-length": ("llama-biased", {"rope_scaling": LLAMA3}),
    "llama3-length-beside-it": (
        "llama-biased",
        {"rope_scaling": {**LLAMA3, ORIGINAL_LENGTH: 128}, ORIGINAL_LENGTH: 32},
    ),
    "llama-longrope": (
        "llama-biased",
        {
            "rope_scaling": {
                "rope_type": "longrope",
                "short_factor": [1.0] * 8,
                "long_factor": [1.0 + i for i in range(8)],
                "factor": 2.0,
                ORIGINAL_LENGTH: 32,
            }
        },
    ),
    "mistral-null-window": ("mistral", {"sliding_window": None}),
    "mistral-layer-types": ("mistral", {"layer_types": [FULL, SLIDING]}),
    "smollm3-other-layers-without-rope": ("smollm3", {"no_rope_layers": [1, 0, 1, 1]}),
    "smollm3-interval-and-window": ("smollm3", {"no_rope_layer_interval": 2, **QWEN_WINDOW}),
    "smollm3-default-base": ("smollm3", {"rope_theta": ABSENT}),
    "qwen2-window-in-later-layers": ("qwen2", {**QWEN_WINDOW, "max_window_layers": 1}),
    "qwen2-window-in-all-layers": ("qwen2", {**QWEN_WINDOW, "max_window_layers": 0}),
    "qwen2-window-without-switch": ("qwen2", {"use_sliding_window": ABSENT}),
    "qwen3-layer-types": ("qwen3", {**QWEN_WINDOW, "layer_types": [SLIDING, FULL]}),
    "qwen3moe-window": ("qwen3moe", QWEN_WINDOW),
    "scaling-beside-parameters": (
        "qwen2",
        {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0}},
    ),
    "empty-scaling-beside-parameters": (
        "qwen2",
        {"rope_scaling": {}, "rope_parameters": {**YARN, "rope_theta": 700.0}},
    ),
    "yarn-nulls": (
        "qwen2",
        {"rope_scaling": {**YARN, "factor": None, "beta_fast": None, "attention_factor": None}},
    ),
    "yarn-untruncated": ("qwen2", {"rope_scaling": {**YARN, "truncate": False, "beta_fast": 4.0}}),
    "yarn-mscale": ("qwen2", {"rope_scaling": {**YARN, "mscale": 1.0, "mscale_all_dim": 0.5}}),
    "yarn-attention-factor": ("qwen2", {"rope_scaling": {**YARN, "attention_factor": 0.9}}),
    "yarn-without-original-length": (
        "qwen2",
        {"rope_scaling": {"type": "yarn", "factor": 2.0}, "max_position_embeddings": ABSENT},
    ),
    "gemma3-null-layer-types": ("gemma3", {"layer_types": None}),
    "gemma3-irregular-layer-types": ("gemma3", {"layer_types": [FULL, SLIDING, SLIDING, FULL]}),
    "gemma3-no-window": ("gemma3", {"layer_types": [FULL] * 4}),
    "gemma3-default-pattern": ("gemma3", {"sliding_window_pattern": ABSENT}),
    "gemma3-factors-in-full-layers": ("gemma3", {"rope_scaling": {**LLAMA3, ORIGINAL_LENGTH: 32}}),
    "gemma3-scaling-beside-parameters": (
        "gemma3",
        {
            "rope_parameters": {
                FULL: {"rope_type": "default", "rope_theta": 900.0},
                SLIDING: {"rope_type": "default", "rope_theta": 50.0},
            }
        },
    ),
    "phi-default-epsilon": ("phi", {"rms_norm_eps": ABSENT}),
    "phi-window": ("phi", {"sliding_window": 9}),
    "phi-yarn-means-longrope": (
        "phi",
        {"rope_scaling": {**LONGROPE, "type": "yarn"}, ORIGINAL_LENGTH: 32},
    ),
    "phi-default-original-length": ("phi", {ORIGINAL_LENGTH: ABSENT}),
    "gpt2-llama-names": ("gpt2", {"num_attention_heads": 2, "activation_function": "gelu_fast"}),
    "gpt2-saved-mask": (
        "gpt2",
        {},
        in_each_layer("h.", {"attn.bias": noise(1, 1, 8, 8), "attn.masked_bias": noise(1)}),
    ),
    "mamba-automatic-rank": ("mamba", {"time_step_rank": "auto"}),
    "mamba-bias": (
        "mamba",
        {"use_bias": True},
        in_each_layer(
            "backbone.layers.",
            {"mixer.in_proj.bias": noise(4 * WIDTH), "mixer.out_proj.bias": noise(WIDTH)},
        ),
    ),
}


@functools.cache
def original(name):
    return gpt2_folder() if name == "gpt2" else family(name)


def variant(name, settings, change_tensors=dict):
    """Gives the config, the tokenizer and the tensors, as write_folder takes them."""
    config, tokenizer, tensors = original(name)
    config = {key: value for key, value in {**config, **settings}.items() if value is not ABSENT}
    return copy.deepcopy(config), tokenizer, change_tensors(tensors)
