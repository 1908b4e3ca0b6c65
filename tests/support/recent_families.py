"""Small folders of the families that came after Qwen 3, with every feature switched on.

tests/fixtures/recent.json lists the tensors that Transformers saves for these settings, and holds
what it computes from the seeded weights that are made here.
"""

import random
import struct

from formats import Tensor, random_tensor
from tiny_models import VOCABULARY, tokenizer_json

PROMPT = [(37 * i * i + 11 * i + 5) % 61 for i in range(70)]
PREFIXES = [1, 6, 70]
STRIDE = 8

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "rms_norm_eps": 1e-3,
    "tie_word_embeddings": True,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
ROPE = {"rope_type": "default", "rope_theta": 300.0}
YARN = {**ROPE, "rope_type": "yarn", "factor": 16.0, "original_max_position_embeddings": 16}

QWEN35 = {
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "head_dim": 32,
    "linear_conv_kernel_dim": 3,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "rope_parameters": {**ROPE, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]},
}
QWEN_EXPERTS = {
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 24,
}
QWEN4 = {
    **QWEN35,
    "hc_count": 3,
    "hc_lowrank": 8,
    "indexer_n_heads": 12,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 16,
    "indexer_budget": 12,
    "indexer_compress_ratio": 4,
}
QWEN4_EXPERTS = {
    **QWEN4,
    **QWEN_EXPERTS,
    "output_gate_type": "sigmoid",
    "ple_layer_ids": [1],
    "ple_conv_kernel_size": 3,
    "ngram_size": 3,
    "heads_per_ngram": 2,
    "ngram_vocab_size_base": 40,
    "make_ngram_vocab_size_divisible_by": 8,
    "split_ngram_parts": 4,
    "eos_token_id": PROMPT[3],
}
GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 12,
    "final_logit_softcapping": 3.0,
    "hidden_size_per_layer_input": 0,
    "num_kv_shared_layers": 0,
    "num_hidden_layers": 2,
    "layer_types": ["sliding_attention", "full_attention"],
    "rope_parameters": {
        "sliding_attention": ROPE,
        "full_attention": {
            "rope_type": "proportional",
            "partial_rotary_factor": 0.25,
            "rope_theta": 900.0,
        },
    },
}
GROUPED_EXPERTS = {
    "num_hidden_layers": 3,
    "first_k_dense_replace": 1,
    "n_routed_experts": 12,
    "num_experts_per_tok": 3,
    "n_group": 4,
    "topk_group": 2,
    "n_shared_experts": 2,
    "moe_intermediate_size": 16,
    "routed_scaling_factor": 1.5,
    "norm_topk_prob": True,
    "num_nextn_predict_layers": 0,
}
LATENT = {
    **GROUPED_EXPERTS,
    "num_key_value_heads": 4,
    "q_lora_rank": 24,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 12,
    "v_head_dim": 20,
    "rms_norm_eps": 1e-6,
    "rope_parameters": ROPE,
}
GRANITE = {
    "num_hidden_layers": 2,
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
    "logits_scaling": 2.0,
    "rope_parameters": ROPE,
}
GRANITE4 = {
    **GRANITE,
    "num_hidden_layers": 3,
    "layer_types": ["mamba", "attention", "mamba"],
    "position_embedding_type": "nope",
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
    "intermediate_size": 16,
    "shared_intermediate_size": 24,
    "mamba_n_heads": 8,
    "mamba_d_head": 8,
    "mamba_n_groups": 2,
    "mamba_d_state": 16,
    "mamba_d_conv": 4,
    "mamba_expand": 2,
    "mamba_chunk_size": 16,
}
NEMOTRON = {
    "hybrid_override_pattern": "M*M-",
    "num_hidden_layers": 4,
    "tie_word_embeddings": False,
    "layer_norm_epsilon": 1e-3,
    "head_dim": 16,
    "mamba_num_heads": 16,
    "mamba_head_dim": 8,
    "n_groups": 4,
    "ssm_state_size": 16,
    "conv_kernel": 4,
    "chunk_size": 16,
}
NEMOTRON_EXPERTS = {
    **NEMOTRON,
    **GROUPED_EXPERTS,
    "num_hidden_layers": 4,
    "hybrid_override_pattern": "ME*E",
    "n_shared_experts": 1,
    "moe_shared_expert_intermediate_size": 24,
}
LFM2 = {
    "num_hidden_layers": 3,
    "layer_types": ["conv", "full_attention", "conv"],
    "conv_L_cache": 3,
    "norm_eps": 1e-3,
    "rope_parameters": ROPE,
}
LFM2_EXPERTS = {
    **LFM2,
    "num_dense_layers": 1,
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
}

# A model's type, and how its settings differ from COMMON.
RECIPES = {
    "qwen35": ("qwen3_5_text", QWEN35),
    "qwen35moe": ("qwen3_5_moe_text", {**QWEN35, **QWEN_EXPERTS, "tie_word_embeddings": False}),
    "gemma4-small": (
        "gemma4_text",
        {
            **GEMMA4,
            "num_hidden_layers": 4,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 8,
            "vocab_size_per_layer_input": VOCABULARY,
        },
    ),
    "gemma4-experts": (
        "gemma4_text",
        {
            **GEMMA4,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "use_bidirectional_attention": "vision",
            "enable_moe_block": True,
            "num_experts": 6,
            "top_k_experts": 2,
            "moe_intermediate_size": 16,
        },
    ),
    "gemma4-unified": ("gemma4_unified_text", {**GEMMA4, "attention_k_eq_v": True}),
    "gpt-oss": (
        "gpt_oss",
        {
            "num_hidden_layers": 2,
            "head_dim": 16,
            "intermediate_size": 64,
            "sliding_window": 12,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "tie_word_embeddings": False,
            "rope_parameters": YARN,
        },
    ),
    "qwen4exp": ("qwen4_exp_text", QWEN4_EXPERTS),
    "glm4moe": (
        "glm4_moe",
        {
            **GROUPED_EXPERTS,
            "head_dim": 16,
            "attention_bias": True,
            "use_qk_norm": True,
            "rope_parameters": {**ROPE, "partial_rotary_factor": 0.5},
        },
    ),
    "glm4-flash": ("glm4_moe_lite", {**LATENT, "scoring_func": "sigmoid"}),
    "deepseek3": (
        "deepseek_v3",
        {
            **LATENT,
            "scoring_func": "sigmoid",
            "rope_parameters": {**YARN, "mscale": 0.7, "mscale_all_dim": 0.7},
        },
    ),
    "granite": ("granite", GRANITE),
    "granitemoe": ("granitemoe", {**GRANITE, "num_local_experts": 4, "num_experts_per_tok": 2}),
    "granite4": ("granitemoehybrid", GRANITE4),
    "granite4-dense": (
        "granitemoehybrid",
        {**GRANITE4, "num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 24},
    ),
    "nemotron-h": ("nemotron_h", NEMOTRON),
    "nemotron3": ("nemotron_h", {**NEMOTRON_EXPERTS, "moe_latent_size": 24}),
    "mixtral": (
        "mixtral",
        {
            "num_hidden_layers": 2,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "rope_parameters": ROPE,
        },
    ),
    "ministral3": (
        "ministral3",
        {
            "num_hidden_layers": 2,
            "head_dim": 16,
            "rope_parameters": {
                **YARN,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
                "llama_4_scaling_beta": 0.4,
            },
        },
    ),
    "lfm2": (
        "lfm2",
        {
            **LFM2,
            "block_ff_dim": 50,
            "block_auto_adjust_ff_dim": True,
            "block_ffn_dim_multiplier": 1.2,
            "block_multiple_of": 16,
        },
    ),
    "lfm2moe": ("lfm2_moe", LFM2_EXPERTS),
}

# These have settings that llama.cpp's converter drops, or that llama.cpp doesn't run.
BEYOND_LLAMA_CPP = {
    "qwen35-odd": (
        "qwen3_5_text",
        {
            **QWEN35,
            "layer_types": ["linear_attention"] * 2 + ["full_attention"],
            "linear_value_head_dim": 12,
            "attention_bias": True,
            "rope_parameters": {**YARN, "partial_rotary_factor": 0.5},
        },
    ),
    "gpt-oss-odd": (
        "gpt_oss",
        {
            **RECIPES["gpt-oss"][1],
            "layer_types": ["full_attention", "sliding_attention"],
            "swiglu_limit": 0.8,
            "swiglu_alpha": 1.2,
            "rope_parameters": {**YARN, "truncate": False, "beta_fast": 2.0, "beta_slow": 0.2},
        },
    ),
    "qwen4": ("qwen4_text", {**QWEN4, "indexer_compress_ratio": 3}),
    "qwen4moe": (
        "qwen4_moe_text",
        {
            **QWEN4_EXPERTS,
            "output_gate_type": "silu",
            "norm_topk_prob": False,
            "ple_layer_ids": [1, 3],
            "ple_embed_dim": 24,
            "ngram_size": 4,
            "split_ngram_parts": 3,
        },
    ),
    "deepseek3-odd": (
        "deepseek_v3",
        {
            **LATENT,
            "q_lora_rank": None,
            "rope_interleave": False,
            "attention_bias": True,
            "norm_topk_prob": False,
            "rms_norm_eps": 1e-2,
            "rope_parameters": {**YARN, "mscale": 1.3, "mscale_all_dim": 0.6},
        },
    ),
    "glm4-flash-odd": (
        "glm4_moe_lite",
        {**LATENT, "mlp_layer_types": ["sparse", "dense", "sparse"], "rope_interleave": False},
    ),
    "granite4-odd": (
        "granitemoehybrid",
        {
            **GRANITE4,
            "position_embedding_type": "rope",
            "mamba_proj_bias": True,
            "mamba_conv_bias": False,
            "attention_bias": True,
            "time_step_limit": [0.4, 1.0],
        },
    ),
    "nemotron3-odd": (
        "nemotron_h",
        {
            **NEMOTRON_EXPERTS,
            "hybrid_override_pattern": "ME-*M",
            "mlp_bias": True,
            "use_bias": True,
        },
    ),
    "lfm2moe-odd": (
        "lfm2_moe",
        {
            **LFM2_EXPERTS,
            "conv_bias": True,
            "conv_L_cache": 5,
            "use_expert_bias": False,
            "norm_topk_prob": False,
            "routed_scaling_factor": 2.0,
        },
    ),
}
RECIPES.update(BEYOND_LLAMA_CPP)


def config_of(name):
    kind, changes = RECIPES[name]
    return {"model_type": kind, **COMMON, **changes}


def seeded_tensor(rng, name, listed):
    """`listed` is a shape, or the integers that the tensor holds."""
    if isinstance(listed, dict):
        values = listed["integers"]
        return Tensor("i64", (len(values),), struct.pack(f"<{len(values)}q", *values))
    if len(listed) > 1:
        return random_tensor(rng, "bf16", listed, listed[-1] ** -0.5)

    is_factor = "norm" in name or "scal" in name
    return random_tensor(rng, "bf16", listed, 0.2 if is_factor else 0.4, is_factor)


def family(name, listing):
    rng = random.Random(name)
    tensors = {key: seeded_tensor(rng, key, listed) for key, listed in listing.items()}
    return config_of(name), tokenizer_json("qwen2"), tensors
