"""The GGUF keys and tensors of the families before those of recent_shapes.py."""

from collections.abc import Iterator

from recent_shapes import SMALL, Part, Recent, Setting, gated, head_keys, matrix, norm


def bias(name: str, size: int) -> Part:
    return Part(f"{name}.bias", (size,), values=SMALL)


def dense(
    architecture: str,
    sizes: tuple[int, int, int, int],
    heads: tuple[int, int, int],
    more_keys: dict[str, Setting] | None = None,
) -> Recent:
    """`sizes` are the layers, the two widths and the vocabulary; `heads` are as for head_keys."""
    layers, width, ffn, vocabulary = sizes
    queries, kv = heads[0] * heads[2], heads[1] * heads[2]

    def layer_parts(_: int) -> Iterator[Part]:
        yield from (norm("attn_norm", width), norm("ffn_norm", width))
        yield matrix("attn_output", queries, width)
        if architecture == "phi3":
            yield matrix("attn_qkv", width, queries + 2 * kv)
            yield matrix("ffn_up", width, 2 * ffn)
            yield matrix("ffn_down", ffn, width, kind="sensitive")
            return

        yield from (matrix("attn_q", width, queries), matrix("attn_k", width, kv))
        yield matrix("attn_v", width, kv, kind="sensitive")
        yield from gated("", width, ffn)
        if architecture == "qwen2":
            yield from (bias("attn_q", queries), bias("attn_k", kv), bias("attn_v", kv))
        if architecture in ("qwen3", "gemma3"):
            yield from (norm("attn_q_norm", heads[2]), norm("attn_k_norm", heads[2]))
        if architecture == "gemma3":
            yield from (norm("post_attention_norm", width), norm("post_ffw_norm", width))

    keys = head_keys(*heads) | {"feed_forward_length": ffn, "rope.freq_base": 1e6}
    is_tied = architecture in ("qwen3", "gemma3", "smollm3")
    keys |= more_keys or {}
    return Recent(architecture, layers, width, vocabulary, is_tied, keys, layer_parts)


def gpt2(layers: int, width: int, length: int) -> Recent:
    def layer_parts(_: int) -> Iterator[Part]:
        for name in ("attn_norm", "ffn_norm"):
            yield from (norm(name, width), bias(name, width))
        for name, inputs, outputs in (
            ("attn_qkv", width, 3 * width),
            ("attn_output", width, width),
            ("ffn_up", width, 4 * width),
            ("ffn_down", 4 * width, width),
        ):
            yield from (matrix(name, inputs, outputs), bias(name, outputs))

    keys: dict[str, Setting] = {
        "context_length": length,
        "feed_forward_length": 4 * width,
        "attention.head_count": width // 64,
        "attention.layer_norm_epsilon": 1e-5,
    }
    others = (matrix("position_embd", width, length, kind="f32"), bias("output_norm", width))
    return Recent("gpt2", layers, width, 50257, True, keys, layer_parts, others)


def mamba(layers: int, width: int) -> Recent:
    inner, rank, state = 2 * width, width // 16, 16

    def layer_parts(_: int) -> Iterator[Part]:
        yield norm("attn_norm", width)
        yield from (matrix("ssm_in", width, 2 * inner), matrix("ssm_out", inner, width))
        yield from (matrix("ssm_conv1d", 4, inner, kind="f32"), bias("ssm_conv1d", inner))
        yield matrix("ssm_x", inner, rank + 2 * state)
        yield from (matrix("ssm_dt", rank, inner), bias("ssm_dt", inner))
        yield from (Part("ssm_a", (state, inner), values=(-1, -0.01)), Part("ssm_d", (inner,)))

    keys: dict[str, Setting] = {
        "feed_forward_length": 0,
        "attention.head_count": 0,
        "ssm.conv_kernel": 4,
        "ssm.inner_size": inner,
        "ssm.state_size": state,
        "ssm.time_step_rank": rank,
    }
    return Recent("mamba", layers, width, 50280, True, keys, layer_parts)


EARLIER_SHAPES = {
    "qwen2-7b": dense("qwen2", (28, 3584, 18944, 152064), (28, 4, 128)),
    "qwen3-4b": dense("qwen3", (36, 2560, 9728, 151936), (32, 8, 128)),
    "smollm3-3b": dense("smollm3", (36, 2048, 11008, 128256), (16, 4, 128)),
    # llama.cpp wants particular tokens of any model with phi3 in its name.
    "phi-mini": dense("phi3", (32, 3072, 8192, 32064), (32, 32, 96)),
    "gemma3-4b": dense(
        "gemma3", (34, 2560, 10240, 262144), (8, 4, 256), {"attention.sliding_window": 1024}
    ),
    # The published model has only 1,024 positions.
    "gpt2-large": gpt2(36, 1280, 16384),
    "mamba-2.8b": mamba(64, 2560),
}
