"""Whatever in a model's settings or tensors changes the result is honoured, or refused by name."""

import json
import math
import shutil
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, gguf_value, write_folder
from helpers import MODELS, distance, error_of, fixture, logits_of, run, run_json, split_rows
from tiny_families import LONGROPE, PROMPT, YARN
from tiny_models import llama_gguf
from variants import (
    ABSENT,
    FULL,
    PROMPT_LENGTH,
    SLIDING,
    STRIDE,
    VARIANTS,
    noise,
    original,
    variant,
    with_tensors,
)

JUDGED = fixture("variants.json")
KEYS, TENSORS = llama_gguf("f32")


def exact_logits(model, *options):
    return logits_of(model, PROMPT[:PROMPT_LENGTH], "--precision", "f32", *options)


def saved_gguf(settings=None, tensors=TENSORS):
    keys = {f"llama.{key}": value for key, value in (settings or {}).items()}
    Path("m.gguf").write_bytes(gguf_bytes({**KEYS, **keys}, tensors))
    return "m.gguf"


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_and_its_gguf_match_transformers(name):
    folder = write_folder("m", *variant(*VARIANTS[name]))
    run("quantize", folder, "m.gguf", "f32")

    wanted = split_rows(JUDGED[name], 1)[0]
    assert distance(exact_logits(folder)[::STRIDE], wanted) < 2e-5
    assert distance(exact_logits("m.gguf", "-b", 4, "-c", 64)[::STRIDE], wanted) < 2e-5


@pytest.mark.parametrize(
    "settings",
    [
        {"rope_theta": "5000", "rms_norm_eps": "1e-5", "num_key_value_heads": "2"},
        {"rope_scaling": {**YARN, "factor": "4.0"}},
        {"rope_scaling": {**YARN, "rope_type": None, "type": "yarn"}},
        {"time_step_limit": [0.0, float("inf")], "note": "NaN, Infinity", "loss": float("nan")},
        {"quantization_config": None, "architectures": ["Qwen2ForCausalLM"], "is_causal": True},
    ],
    ids=str,
)
def test_another_spelling_gives_the_same_logits(settings):
    folder = write_folder("m", *variant("qwen2", settings))
    assert exact_logits(folder) == exact_logits(MODELS / "qwen2")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it(encoding):
    config, tokenizer, tensors = original("qwen2")
    folder = write_folder("m", config, tokenizer, tensors)
    text = json.dumps(config, indent=2).replace("\n", "\r\n")
    (folder / "config.json").write_bytes(text.encode(encoding))

    assert exact_logits(folder) == exact_logits(MODELS / "qwen2")


def test_a_head_that_copies_the_tied_embedding_is_converted_once():
    embedding = original("qwen3")[2]["model.embed_tokens.weight"]
    folder = write_folder("m", *variant("qwen3", {}, with_tensors({"lm_head.weight": embedding})))
    run("quantize", folder, "m.gguf", "f32")

    assert "output.weight" not in [t["name"] for t in run_json("inspect", "m.gguf")["tensors"]]
    for model in (folder, "m.gguf"):
        assert distance(exact_logits(model), exact_logits(MODELS / "qwen3")) < 2e-5


def test_gemma3_runs_beside_its_image_encoder():
    encoder = {
        "vision_tower.vision_model.post_layernorm.weight": noise(8),
        "multi_modal_projector.mm_soft_emb_norm.weight": noise(8),
    }
    folder = write_folder("m", *variant("gemma3", {}, with_tensors(encoder)))
    assert exact_logits(folder) == exact_logits(MODELS / "gemma3")


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("qwen2", {"is_causal": False}, "is_causal"),
        ("qwen2", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("qwen2", {"architectures": ["Qwen2ForTokenClassification"]}, "ForTokenClassification"),
        ("qwen2", {"quantization": {"bits": 4, "group_size": 64}}, "MLX"),
        ("qwen2", {"per_layer_config": {"1": {"sliding_window": 4}}}, "per_layer_config"),
        ("qwen2", {"model_type": ABSENT}, "no model_type"),
        ("qwen2", {"rope_theta": "a lot"}, "rope_theta is the text 'a lot'"),
        ("qwen2", {"rope_theta": float("inf")}, "rope_theta is Infinity"),
        ("qwen2", {"rope_theta": 0}, "rope_theta must be above 0"),
        ("qwen2", {"rms_norm_eps": float("nan")}, "rms_norm_eps is NaN"),
        ("qwen2", {"rms_norm_eps": [1e-5]}, "rms_norm_eps must be a number"),
        ("qwen2", {"tie_word_embeddings": "false"}, "tie_word_embeddings is the text"),
        ("qwen2", {"rope_scaling": "yarn"}, "rope_scaling must be an object"),
        ("qwen2", {"rope_scaling": {"type": "linear"}}, "factor is missing"),
        ("qwen2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen2", {"rope_theta": ABSENT, "rope_parameters": {"rope_theta": 1e6}}, "would be lost"),
        ("mistral", {"layer_types": [FULL]}, "layer_types must list 2"),
        ("mistral", {"layer_types": [FULL, "chunked_attention"]}, "'chunked_attention'"),
        ("gemma3", {"sliding_window": None}, "sliding_window is null"),
        ("gemma3", {"rope_parameters": {SLIDING: YARN}}, "'yarn' isn't supported for sliding"),
        ("phi", {"rope_scaling": {**LONGROPE, "long_factor": [1] * 5 + [0]}}, "long_factor"),
        ("llama-biased", {"attention_bias": False}, "self_attn.q_proj.bias"),
        ("llama-biased", {"num_hidden_layers": 1}, "nothing uses the tensor model.layers.1."),
        ("mamba", {"use_conv_bias": False}, "conv1d.bias"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "gelu"}, "'gelu'"),
    ],
    ids=str,
)
def test_a_folder_is_refused_by_the_name_of_its_setting(name, settings, cause):
    folder = write_folder("m", *variant(name, settings))
    assert cause in error_of("run", folder, "--ids", 1)
    assert cause in error_of("quantize", folder, "m.gguf", "f16")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"attention.causal": False}, "attention.causal"),
        ({"pooling_type": 3}, "an embedding model"),
        ({"expert_count": 8}, "expert_used_count is missing"),
        ({"logit_scale": 0.5}, "logit_scale"),
        ({"attention.max_alibi_bias": 8.0}, "ALiBi"),
        ({"rope.freq_base": float("nan")}, "rope.freq_base is NaN"),
        ({"rope.freq_base": "high"}, "rope.freq_base is the text"),
        ({"attention.head_count_kv": [2, 1]}, "differs between layers"),
        ({"attention.sliding_window": 4, "attention.sliding_window_pattern": [True]}, "pattern"),
    ],
    ids=str,
)
def test_a_gguf_is_refused_by_the_name_of_its_setting(settings, cause):
    assert cause in error_of("run", saved_gguf(settings), "--ids", 1)


def test_a_gguf_with_a_setting_twice_is_refused():
    path = Path(saved_gguf({"rope.freq_basE": 100.0}))
    path.write_bytes(path.read_bytes().replace(b"freq_basE", b"freq_base"))
    assert "llama.rope.freq_base appears twice" in error_of("run", path, "--ids", 1)


def test_a_gguf_with_an_unused_tensor_is_refused():
    model = saved_gguf(tensors={**TENSORS, "blk.0.attn_q_norm.weight": noise(16)})
    assert "nothing uses the tensor blk.0.attn_q_norm.weight" in error_of("run", model, "--ids", 1)


def test_a_gguf_scales_scores_as_its_queries_would():
    doubled = dict(TENSORS)
    for name in ("blk.0.attn_q.weight", "blk.1.attn_q.weight"):
        values = split_rows(TENSORS[name].data, 1)[0]
        doubled[name] = TENSORS[name]._replace(data=floats("f32", [2 * x for x in values]))

    wanted = exact_logits(saved_gguf(tensors=doubled))
    assert distance(exact_logits(saved_gguf({"attention.scale": 0.5})), wanted) < 2e-5


def joined(tensors, suffix):
    tensors = dict(tensors)
    for layer in (0, 1):
        parts = [tensors.pop(f"blk.{layer}.attn_{key}.{suffix}") for key in "qkv"]
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        data = b"".join(part.data for part in parts)
        tensors[f"blk.{layer}.attn_qkv.{suffix}"] = Tensor(parts[0].type, shape, data)
    return tensors


def test_a_gguf_may_join_its_projections_and_their_biases():
    sizes = {"q": 64, "k": 32, "v": 32}
    biases = {f"blk.{i}.attn_{key}.bias": noise(n) for i in (0, 1) for key, n in sizes.items()}
    apart = {**TENSORS, **biases}
    wanted = exact_logits(saved_gguf(tensors=apart))
    assert distance(wanted, exact_logits(saved_gguf())) > 1e-3

    for tensors in (joined(apart, "weight"), joined(joined(apart, "weight"), "bias")):
        assert distance(exact_logits(saved_gguf(tensors=tensors)), wanted) < 2e-5


def test_a_gguf_keeps_the_magnitude_that_its_folder_gave_yarn():
    def logits_with(key, value):
        yarn = {"type": "yarn", "factor": 4.0, "original_context_length": 32, key: value}
        return exact_logits(saved_gguf({f"rope.scaling.{k}": v for k, v in yarn.items()}))

    usual = 1 + 0.1 * math.log(4)
    plain, weakened = logits_with("attn_factor", 1.0), logits_with("attn_factor", 0.7 / usual)
    assert distance(weakened, plain) > 1e-3
    assert distance(logits_with("yarn_attn_factor", 0.7), weakened) < 2e-5
    assert logits_with("yarn_attn_factor", 1 / usual) == plain


def test_a_gguf_may_name_its_base_as_ollama_does():
    keys = {key: value for key, value in KEYS.items() if key != "llama.rope.freq_base"}
    Path("o.gguf").write_bytes(gguf_bytes({**keys, "llama.rope.global.freq_base": 70.0}, TENSORS))
    assert exact_logits("o.gguf") == exact_logits(saved_gguf({"rope.freq_base": 70.0}))


def first_token(model):
    (token,) = run_json("run", model, "--ids", "1,2", "-n", 1, "--temp", 0)["ids"]
    return token


def test_suppressed_tokens_are_never_picked_from_a_folder_or_its_gguf():
    shutil.copytree(MODELS / "qwen2", "m")
    logits = logits_of("m", [1, 2])
    ranked = sorted(range(len(logits)), key=lambda token: -logits[token])
    assert first_token("m") == ranked[0]

    settings = Path("m/generation_config.json")
    settings.write_text(json.dumps({"suppress_tokens": [*ranked[:2], -1, 10**6]}))
    run("quantize", "m", "m.gguf", "f32")
    assert first_token("m") == first_token("m.gguf") == ranked[2]

    settings.write_text(json.dumps({"suppress_tokens": ["<s>"]}))
    assert "suppress_tokens must be a list" in error_of("run", "m", "--ids", 1)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("qwen2-window-in-later-layers", "attention.sliding_window"),
        ("smollm3-other-layers-without-rope", "attention.rope_pattern"),
        ("yarn-untruncated", "yarn_truncate"),
        ("yarn-untruncated", "yarn_beta_fast"),
        ("gemma3-factors-in-full-layers", "rope_freqs.weight"),
        ("mamba-bias", "ssm_in.bias"),
        ("llama-longrope", None),
        ("yarn-attention-factor", None),
        ("gemma3-default-pattern", None),
    ],
)
def test_quantize_names_what_llama_cpp_would_misread(name, key):
    folder = write_folder("m", *variant(*VARIANTS[name]))
    notes = run("quantize", folder, "m.gguf", "f32").stderr
    assert key in notes if key else "llama.cpp" not in notes


def test_a_converted_llama_names_its_longrope_for_llama_cpp():
    folder = write_folder("m", *variant(*VARIANTS["llama-longrope"]))
    run("quantize", folder, "m.gguf", "f32")

    kind, text = gguf_value("longrope")
    entry = b"llama.rope.scaling.type" + kind.to_bytes(4, "little") + text
    assert entry in Path("m.gguf").read_bytes()
