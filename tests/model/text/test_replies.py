"""Which tokens end a reply, and which show in it, with a model that always says the same."""

import json
import shutil
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes
from helpers import MODELS, run, run_json
from tiny_models import PROMPT, llama_gguf

NORMAL, CONTROL, ADDED, UNUSED, BYTE = 1, 3, 4, 5, 6
WIDTH = 32
TEMPLATE = "{% for m in messages %}<start_of_turn>{{ m.content }}{% endfor %}<start_of_turn>"


def f32(shape, values):
    return Tensor("f32", shape, floats("f32", values))


def write_parrot(reply, unsaid=()):
    """Each token alone decides the next. Both lists hold pairs of a spelling and a type."""
    entries = [("<unk>", 2), ("<s>", CONTROL), ("<start_of_turn>", NORMAL), *reply, *unsaid]
    entries += [("</s>", CONTROL), *((f"<0x{byte:02X}>", BYTE) for byte in range(256))]
    count = len(entries)
    own_axis = [float(axis == min(id, WIDTH - 1)) for id in range(count) for axis in range(WIDTH)]
    previous_axis = [float(axis == id - 1 < 20) for id in range(count) for axis in range(WIDTH)]

    tensors = {
        "token_embd": f32((count, WIDTH), own_axis),
        "output": f32((count, WIDTH), previous_axis),
    }
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = f32((WIDTH,), [1.0] * WIDTH)
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        tensors[f"blk.0.{name}"] = f32((WIDTH, WIDTH), [0.0] * WIDTH**2)

    keys = {
        "general.architecture": "llama",
        "llama.block_count": 1,
        "llama.context_length": 256,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [spelling for spelling, _ in entries],
        "tokenizer.ggml.token_type": [kind for _, kind in entries],
        "tokenizer.ggml.eos_token_id": count - 257,
        "tokenizer.ggml.add_space_prefix": False,
        "tokenizer.chat_template": TEMPLATE,
    }
    weights = {f"{name}.weight": tensor for name, tensor in tensors.items()}
    Path("m.gguf").write_bytes(gguf_bytes(keys, weights))


def answer():
    reply = run_json("run", "m.gguf", "--chat", "-p", "a", "-n", 12, "--temp", 0)
    assert reply["stop"] == "end"
    return reply["text"]


@pytest.mark.parametrize("kind", [NORMAL, CONTROL, ADDED, UNUSED])
@pytest.mark.parametrize("spelling", ["<end_of_turn>", "<|im_end|>", "<｜end▁of▁sentence｜>"])
def test_an_end_of_turn_ends_the_reply_however_it_is_typed(spelling, kind):
    write_parrot([("▁Yes", NORMAL), (spelling, kind), ("more", NORMAL)])
    assert answer() == "Yes"
    assert run_json("tokenize", "m.gguf", "-p", spelling, "--no-bos")["ids"] == [4]


def test_a_plain_continuation_keeps_its_space():
    write_parrot([("▁Yes", NORMAL)])
    assert run_json("run", "m.gguf", "-p", "<start_of_turn>", "--temp", 0)["text"] == " Yes"


def test_only_markers_of_reasoning_and_calls_show():
    markers = ["[THINK]", "[/THINK]", "<|channel|>", "[TOOL_CALLS]", "[INST]", "<pad>"]
    write_parrot([(marker, CONTROL) for marker in markers])
    assert answer() == "[THINK][/THINK]<|channel|>[TOOL_CALLS]"


def test_end_closes_only_the_reasoning_where_return_ends_the_turn():
    reply = [("Hm", NORMAL), ("<|end|>", CONTROL), ("Four", NORMAL)]
    write_parrot(reply)
    assert answer() == "Hm"
    write_parrot(reply, unsaid=[("<|return|>", CONTROL)])
    assert answer() == "Hm<|end|>Four"


def test_a_marker_is_a_token_again_in_a_reply_but_not_in_a_question():
    write_parrot([("[THINK]", CONTROL), ("[INST]", CONTROL)])
    for role, wanted in {"assistant": {3}, "user": set()}.items():
        Path("m.json").write_text(json.dumps([{"role": role, "content": "[THINK][INST]"}]))
        ids = run_json("chat", "m.gguf", "--messages", "m.json", "--render")["prompt_ids"]
        assert {3, 4} & set(ids) == wanted


def test_generation_config_overrides_the_end_in_config():
    folder = Path(shutil.copytree(MODELS / "llama", "m"))
    command = ["--ids", ",".join(map(str, PROMPT)), "-n", 2, "--temp", 0]
    first, second = run_json("run", folder, *command)["ids"]
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({**config, "eos_token_id": first}))
    assert run_json("run", folder, *command)["ids"] == [first]

    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, second]}))
    run("quantize", folder, "m.gguf", "f32")
    for model in (folder, "m.gguf"):
        reply = run_json("run", model, *command)
        assert (reply["ids"], reply["stop"]) == ([first, second], "end")


def test_a_gguf_may_list_its_ends_as_ollama_does():
    keys, tensors = llama_gguf("f32")
    command = ["run", "m.gguf", "--ids", ",".join(map(str, PROMPT)), "-n", 3, "--temp", 0]
    Path("m.gguf").write_bytes(gguf_bytes(keys, tensors))
    first = run_json(*command)["ids"][0]

    keys = {**keys, "tokenizer.ggml.eos_token_ids": [2, first]}
    Path("m.gguf").write_bytes(gguf_bytes(keys, tensors))
    reply = run_json(*command)
    assert (reply["ids"], reply["stop"]) == ([first], "end")
