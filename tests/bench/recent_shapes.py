"""The GGUF keys and tensors of recent families, as llama.cpp's converter writes them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

Setting = int | float | str | list[int] | list[bool]


class Part(NamedTuple):
    name: str
    sizes: tuple[int, ...]  # Innermost first, as GGUF stores them.
    # For a matrix: usual, sensitive or head, which the mix turns into a type, or else a type.
    kind: str = "f32"
    values: tuple[float, float] = (0.8, 1.2)  # A vector's are spread evenly over this range.


class Recent(NamedTuple):
    architecture: str
    layers: int
    width: int
    vocabulary: int
    is_tied: bool
    keys: dict[str, Setting]
    layer_parts: Callable[[int], Iterator[Part]]
    other_parts: tuple[Part, ...] = ()


SMALL = (-0.02, 0.02)


def matrix(name: str, *sizes: int, kind: str = "usual") -> Part:
    return Part(f"{name}.weight", sizes, kind)


def norm(name: str, size: int) -> Part:
    return Part(f"{name}.weight", (size,))


def gated(suffix: str, width: int, size: int, *experts: int) -> Iterator[Part]:
    yield matrix(f"ffn_gate{suffix}", width, size, *experts)
    yield matrix(f"ffn_up{suffix}", width, size, *experts)
    yield matrix(f"ffn_down{suffix}", size, width, *experts, kind="sensitive")


def expert_keys(count: int, used: int, size: int) -> dict[str, Setting]:
    return {"expert_count": count, "expert_used_count": used, "expert_feed_forward_length": size}


def head_keys(heads: int, kv_heads: int | list[int], size: int) -> dict[str, Setting]:
    return {
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": size,
        "attention.value_length": size,
    }


def qwen35(
    layers: int, width: int, ffn: int, heads: tuple[int, int, int], experts: int = 0
) -> Recent:
    """`heads` are those of the queries, of the KV cache, and of the delta net's values."""
    queries, kv, values = heads[0] * 256, heads[1] * 256, heads[2] * 128
    convolved = 2 * 16 * 128 + values

    def delta_net() -> Iterator[Part]:
        # The converter joins these matrices only in a dense model. ik_llama.cpp, which is a peer
        # for the small ones, reads only the earlier files that have them apart.
        if experts or width < 2048:
            yield matrix("attn_qkv", width, convolved, kind="sensitive")
            yield matrix("attn_gate", width, values)
            yield matrix("ssm_beta", width, heads[2])
            yield matrix("ssm_alpha", width, heads[2])
        else:
            yield matrix("attn_qkv_gate", width, convolved + values)
            yield matrix("ssm_beta_alpha", width, 2 * heads[2])
        yield matrix("ssm_conv1d", 4, convolved, kind="f32")
        yield Part("ssm_dt.bias", (heads[2],), values=(-4, 0))
        yield Part("ssm_a", (heads[2],), values=(-1, -0.01))
        yield norm("ssm_norm", 128)
        yield matrix("ssm_out", values, width)

    def attention() -> Iterator[Part]:
        yield matrix("attn_q", width, 2 * queries)
        yield matrix("attn_k", width, kv)
        yield matrix("attn_v", width, kv, kind="sensitive")
        yield matrix("attn_output", queries, width)
        yield from (norm("attn_q_norm", 256), norm("attn_k_norm", 256))

    def layer_parts(layer: int) -> Iterator[Part]:
        yield from (norm("attn_norm", width), norm("post_attention_norm", width))
        yield from delta_net() if (layer + 1) % 4 else attention()
        if not experts:
            yield from gated("", width, ffn)
            return

        yield matrix("ffn_gate_inp", width, experts, kind="f32")
        yield Part("ffn_gate_inp_shexp.weight", (width,), values=SMALL)
        yield from gated("_exps", width, ffn, experts)
        yield from gated("_shexp", width, ffn)

    keys = head_keys(heads[0], heads[1], 256)
    keys |= {
        "feed_forward_length": ffn,
        "full_attention_interval": 4,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "rope.freq_base": 1e7,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": heads[2],
        "ssm.inner_size": values,
    }
    if experts:
        keys |= expert_keys(experts, 8, ffn) | {"expert_shared_feed_forward_length": ffn}
    architecture = "qwen35moe" if experts else "qwen35"
    return Recent(architecture, layers, width, 248320, width < 2048, keys, layer_parts)


def gemma4_keys(windows: list[bool], window: int) -> dict[str, Setting]:
    return {
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "attention.sliding_window": window,
        "attention.sliding_window_pattern": windows,
        "final_logit_softcapping": 30.0,
        "rope.dimension_count": 512,
        "rope.dimension_count_swa": 256,
        "rope.freq_base": 1e6,
        "rope.freq_base_swa": 1e4,
    }


def gemma4_layer(width: int, ffn: int, heads: int, size: int) -> Iterator[Part]:
    """All that every layer has."""
    for name in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"):
        yield norm(name, width)
    yield matrix("attn_q", width, heads * size)
    yield matrix("attn_output", heads * size, width)
    yield norm("attn_q_norm", size)
    yield norm("layer_output_scale", 1)
    yield from gated("", width, ffn)


def gemma4_keys_and_norm(width: int, kv_heads: int, size: int) -> Iterator[Part]:
    yield matrix("attn_k", width, kv_heads * size)
    # The scores have no other scale.
    yield Part("attn_k_norm.weight", (size,), values=(0.05, 0.07))


def gemma4_experts(layers: int, width: int, experts: int) -> Recent:
    windows = [(layer + 1) % 6 != 0 for layer in range(layers)]
    kv_heads = [8 if has_window else 2 for has_window in windows]

    def layer_parts(layer: int) -> Iterator[Part]:
        size = 256 if windows[layer] else 512
        yield from gemma4_layer(width, 2112, 16, size)
        yield from gemma4_keys_and_norm(width, kv_heads[layer], size)
        if windows[layer]:
            yield matrix("attn_v", width, kv_heads[layer] * size, kind="sensitive")

        for name in ("pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"):
            yield norm(name, width)
        yield matrix("ffn_gate_inp", width, experts, kind="f32")
        yield Part("ffn_gate_inp.scale", (width,))
        yield matrix("ffn_gate_up_exps", width, 2 * 704, experts)
        yield matrix("ffn_down_exps", 704, width, experts, kind="sensitive")
        yield Part("ffn_down_exps.scale", (experts,))

    keys = head_keys(16, kv_heads, 512) | gemma4_keys(windows, 1024) | expert_keys(experts, 8, 704)
    keys |= {"feed_forward_length": 2112, "embedding_length_per_layer_input": 0}
    others = (norm("rope_freqs", 256),)
    return Recent("gemma4", layers, width, 262144, True, keys, layer_parts, others)


def gemma4_small() -> Recent:
    layers, width, first_shared = 35, 1536, 15
    windows = [(layer + 1) % 5 != 0 for layer in range(layers)]
    ffn = [6144 if layer < first_shared else 12288 for layer in range(layers)]

    def layer_parts(layer: int) -> Iterator[Part]:
        size = 256 if windows[layer] else 512
        yield from gemma4_layer(width, ffn[layer], 8, size)
        if layer < first_shared:
            yield from gemma4_keys_and_norm(width, 1, size)
            yield matrix("attn_v", width, size, kind="sensitive")
        yield from (matrix("inp_gate", width, 256), matrix("proj", 256, width))
        yield norm("post_norm", width)

    keys = head_keys(8, 1, 512) | gemma4_keys(windows, 512)
    keys |= {
        "feed_forward_length": ffn,
        "embedding_length_per_layer_input": 256,
        "attention.shared_kv_layers": layers - first_shared,
    }
    others = (
        norm("rope_freqs", 256),
        matrix("per_layer_token_embd", layers * 256, 262144),
        matrix("per_layer_model_proj", width, layers * 256, kind="f16"),
        norm("per_layer_proj_norm", 256),
    )
    return Recent("gemma4", layers, width, 262144, True, keys, layer_parts, others)


def gpt_oss(layers: int, width: int, experts: int) -> Recent:
    def layer_parts(_: int) -> Iterator[Part]:
        yield from (norm("attn_norm", width), norm("post_attention_norm", width))
        yield norm("attn_sinks", 64)
        for name, inputs, outputs, kind in (
            ("attn_q", width, 4096, "usual"),
            ("attn_k", width, 512, "usual"),
            ("attn_v", width, 512, "sensitive"),
            ("attn_output", 4096, width, "usual"),
            ("ffn_gate_inp", width, experts, "f32"),
        ):
            yield matrix(name, inputs, outputs, kind=kind)
            yield Part(f"{name}.bias", (outputs,), values=SMALL)

        # Every published mix keeps the experts as they were trained.
        for name in ("ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"):
            yield matrix(name, width, width, experts, kind="mxfp4")
            yield Part(f"{name}.bias", (width, experts))

    keys = head_keys(64, 8, 64) | expert_keys(experts, 4, width)
    keys |= {
        "feed_forward_length": width,
        "attention.sliding_window": 128,
        "rope.freq_base": 150000.0,
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": 32.0,
        "rope.scaling.original_context_length": 4096,
    }
    return Recent("gpt-oss", layers, width, 201088, False, keys, layer_parts)


def glm_flash(layers: int, width: int, experts: int) -> Recent:
    def layer_parts(layer: int) -> Iterator[Part]:
        yield from (norm("attn_norm", width), norm("ffn_norm", width))
        yield from (matrix("attn_q_a", width, 768), norm("attn_q_a_norm", 768))
        yield matrix("attn_q_b", 768, 20 * 256)
        yield from (matrix("attn_kv_a_mqa", width, 576), norm("attn_kv_a_norm", 512))
        yield from (matrix("attn_k_b", 192, 512, 20), matrix("attn_v_b", 512, 256, 20))
        yield matrix("attn_output", 20 * 256, width)
        if layer == 0:
            yield from gated("", width, 5 * width)
            return

        yield matrix("ffn_gate_inp", width, experts, kind="f32")
        yield Part("exp_probs_b.bias", (experts,), values=SMALL)
        yield from gated("_exps", width, 1536, experts)
        yield from gated("_shexp", width, 1536)

    keys = head_keys(20, 1, 576) | expert_keys(experts, 4, 1536)
    keys |= {
        "feed_forward_length": 5 * width,
        "leading_dense_block_count": 1,
        "attention.value_length": 512,
        "attention.key_length_mla": 256,
        "attention.value_length_mla": 256,
        "attention.q_lora_rank": 768,
        "attention.kv_lora_rank": 512,
        "expert_shared_count": 1,
        "expert_gating_func": 2,
        "expert_weights_norm": True,
        "expert_weights_scale": 1.8,
        "rope.dimension_count": 64,
        "rope.freq_base": 1e6,
    }
    return Recent("deepseek2", layers, width, 154880, False, keys, layer_parts)


RECENT_SHAPES = {
    "qwen35-0.8b": qwen35(24, 1024, 3584, (8, 2, 16)),
    "qwen35-9b": qwen35(32, 4096, 12288, (16, 4, 32)),
    "qwen35-35b-a3b": qwen35(40, 2048, 512, (16, 2, 32), experts=256),
    "gemma4-e2b": gemma4_small(),
    "gemma4-26b-a4b": gemma4_experts(30, 2816, 128),
    "gpt-oss-20b": gpt_oss(24, 2880, 32),
    "glm-4.7-flash": glm_flash(47, 2048, 64),
    # These keep the real sizes of the heads.
    "qwen35-tiny": qwen35(4, 256, 512, (4, 2, 16))._replace(vocabulary=512),
    "qwen35moe-tiny": qwen35(4, 256, 256, (8, 1, 32), experts=16)._replace(vocabulary=512),
    "gemma4-tiny": gemma4_experts(6, 256, 12)._replace(vocabulary=512),
    "gpt-oss-tiny": gpt_oss(2, 320, 8)._replace(vocabulary=512),
    "glm-flash-tiny": glm_flash(2, 256, 8)._replace(vocabulary=512),
}
