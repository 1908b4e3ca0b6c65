"""What `quantize` writes means what its input meant, and the input survives."""

import json
import os
import struct
from pathlib import Path

import pytest
from formats import Tensor, floats, gguf_bytes, write_folder
from helpers import distance, error_of, logits_of, run, run_json
from tiny_models import PROMPT, llama_folder, llama_gguf

TALK = {
    "messages": [{"role": "user", "content": "Hi <s> there"}],
    "tools": [{"type": "function", "function": {"name": "look"}}],
}
SAMPLING = {"do_sample": True, "temperature": 1.7, "top_k": 9, "top_p": 0.9}


def behaviour(model):
    """All that a user can see of a model, apart from its logits."""
    Path("talk.json").write_text(json.dumps(TALK))
    Path("plain.json").write_text(json.dumps(TALK["messages"]))
    options = ["-p", "a b", "-n", 12, "--seed", 3, "--precision", "f32"]
    return {
        "ids": run_json("tokenize", model, "-p", " Hello,  <s>wörld\n12345"),
        "with tools": run_json("chat", model, "--messages", "talk.json", "--render"),
        "without": run_json("chat", model, "--messages", "plain.json", "--render"),
        "sampled": run_json("run", model, *options)["ids"],
    }


def exact_logits(model):
    return logits_of(model, PROMPT[:20], "--precision", "f32")


def assert_same_meaning(model, converted):
    assert behaviour(converted) == behaviour(model)
    assert distance(exact_logits(converted), exact_logits(model)) < 2e-5


def chat_folder(changes=(), shards=1):
    config, tokenizer, tensors = llama_folder()
    folder = write_folder("m", {**config, **dict(changes)}, tokenizer, tensors, shards)
    (folder / "generation_config.json").write_text(json.dumps(SAMPLING))
    (folder / "tokenizer_config.json").write_text('{"bos_token": "<s>", "eos_token": "</s>"}')
    (folder / "chat_template.jinja").write_text("{{ bos_token }}[{{ messages[0].content }}]")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("{{ tools | tojson }}")
    return folder


@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": True},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 90.0}, "rope_scaling": None},
        {"model_type": "mistral", "sliding_window": 5, "rope_scaling": None},
    ],
    ids=["stored-head", "rope", "window"],
)
def test_a_folder_and_then_its_gguf_file(changes):
    folder = chat_folder(changes, shards=3)
    run("quantize", folder, "first.gguf", "f32")
    assert_same_meaning(folder, "first.gguf")

    run("quantize", "first.gguf", "second.gguf", "f32")
    assert Path("second.gguf").read_bytes() == Path("first.gguf").read_bytes()


def metadata(model):
    return run_json("inspect", model)["metadata"]


def test_sampling_defaults_and_end_tokens():
    folder = chat_folder()
    free = behaviour(folder)["sampled"]
    ends = {**SAMPLING, "eos_token_id": [2, 399, free[3]]}
    (folder / "generation_config.json").write_text(json.dumps(ends))
    run("quantize", folder, "m.gguf", "f32")
    assert_same_meaning(folder, "m.gguf")
    assert len(behaviour("m.gguf")["sampled"]) <= 4 < len(free)

    keys = metadata("m.gguf")
    assert [float(keys[f"general.sampling.{key}"]) for key in ("temp", "top_k")] == [1.7, 9]


def write_shards():
    keys, tensors = llama_gguf("f16")
    keys |= {"tokenizer.chat_template": "<{{ messages[0].content }}>", "general.alignment": 64}
    keys |= {"general.sampling.temp": 1.7, "odd.wide": (10, struct.pack("<Q", 1 << 40))}
    keys |= {"odd.nested": [[1, 2], [3]], "odd.empty": (9, struct.pack("<IQ", 6, 0))}
    names = [f"m-0000{i}-of-00002.gguf" for i in (1, 2)]
    for i, name in enumerate(names):
        split = {"split.no": i, "split.count": 2, "split.tensors.count": len(tensors)}
        part = dict(list(tensors.items())[i::2])
        Path(name).write_bytes(gguf_bytes({**({} if i else keys), **split}, part))
    return names


def test_shards_become_one_file_with_every_key():
    shard = write_shards()[1]
    run("quantize", shard, "m.gguf", "f32")
    assert_same_meaning(shard, "m.gguf")

    before, after = metadata(shard), metadata("m.gguf")
    assert {key for key in before if before[key] != after.get(key)} == {
        "general.alignment",
        "split.no",
        "split.count",
        "split.tensors.count",
    }
    assert "named like one of 3 shards" in error_of(
        "quantize", shard, "o-00001-of-00003.gguf", "f16"
    )


def test_no_input_is_overwritten_under_any_name():
    folder, shards = chat_folder(shards=2), write_shards()
    inputs = [(folder, path) for path in folder.rglob("*.*")]
    inputs += [(shards[0], Path(shard)) for shard in shards]
    for number, (model, path) in enumerate(inputs):
        before = path.read_bytes()
        os.link(path, f"hard{number}")
        os.symlink(path, f"soft{number}")
        for name in (f"m/../{path}", f"hard{number}", f"soft{number}"):
            assert "name another file" in error_of("quantize", model, name, "q8_0")
        assert path.read_bytes() == before


def filled(value):
    tensor = Tensor("f32", (2, 256), floats("f32", [value, -value / 2] * 256))
    Path("in.gguf").write_bytes(gguf_bytes({}, {"a.weight": tensor}))
    return "in.gguf"


@pytest.mark.parametrize(
    ("kind", "fits", "overflows"),
    [("f16", 65519, 65520), ("bf16", 3.39e38, 3.4e38), ("q8_0", 8e6, 9e6), ("q4_k", 1e6, 1e16)],
)
def test_a_value_that_its_type_cannot_hold_is_refused(kind, fits, overflows):
    run("quantize", filled(fits), "o.gguf", kind, "--pure")
    run("quantize", "o.gguf", "f.gguf", "f32")
    assert struct.unpack("<f", Path("f.gguf").read_bytes()[-8:-4])[0] == pytest.approx(fits, 0.02)
    assert f"too large for {kind}" in error_of("quantize", filled(overflows), "o", kind, "--pure")

    for value in (float("inf"), float("nan")):
        assert "NaN or infinite" in error_of("quantize", filled(value), "o", kind)


@pytest.mark.parametrize("kind", ["f16", "q8_0", "q6_k"])
def test_a_tensor_that_vanishes_is_named(kind):
    assert "a.weight (1e-09 at most)" in run("quantize", filled(1e-9), "o", kind).stderr
    for value in (0, 0.01):
        assert "warning" not in run("quantize", filled(value), "o", kind).stderr


def test_a_sampling_step_that_the_file_leaves_out_is_named():
    folder = chat_folder()
    (folder / "generation_config.json").write_text('{"bad_words_ids": [[5, 6]]}')
    assert "bad_words_ids" in run("quantize", folder, "m.gguf", "f32").stderr
