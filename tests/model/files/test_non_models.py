"""What isn't a model is called what it is, and a model is found among other files."""

import os
import shutil
import struct
from pathlib import Path

import formats
import pytest
from formats import Tensor, gguf_bytes
from helpers import MODELS, error_of, logits_of, run_json
from tiny_models import llama_gguf

KEYS, TENSORS = llama_gguf("f16")
VECTOR = {"x.weight": Tensor("f32", (8,), bytes(32))}
PROJECTOR = gguf_bytes({"general.architecture": "clip"}, VECTOR)


def folder_of(files):
    Path("m").mkdir()
    for name, content in files.items():
        Path("m", name).write_bytes(content)
    return "m"


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({"general.architecture": "clip"}, "vision projector"),
        ({"general.architecture": "llama", "general.type": "adapter"}, "adapter (LoRA)"),
        ({"general.type": "imatrix"}, "importance matrix"),
        ({"general.architecture": "controlvector"}, "control vector"),
    ],
)
@pytest.mark.parametrize("prompt", [["-p", "a"], ["--ids", 1]], ids=["text", "ids"])
def test_a_gguf_of_another_kind(keys, verdict, prompt):
    Path("m.gguf").write_bytes(gguf_bytes(keys, VECTOR))
    assert verdict in error_of("run", "m.gguf", *prompt)
    assert len(run_json("inspect", "m.gguf")["tensors"]) == 1


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("adapter_model.safetensors", "adapter (LoRA)"),
        ("model.onnx", "ONNX"),
        ("openvino_model.xml", "OpenVINO"),
        ("model.bin", "CTranslate2"),
        ("pytorch_model-00001-of-00002.bin", "PyTorch checkpoint"),
        ("consolidated.safetensors", "Mistral's own layout"),
        ("model_index.json", "Diffusers"),
    ],
)
def test_another_runtimes_files(name, verdict):
    folder = folder_of({name: b"12345678"})
    assert verdict in error_of("run", folder, "-p", "a")
    assert verdict in error_of("run", f"m/{name}", "-p", "a")

    shutil.copy(MODELS / "llama/config.json", folder)
    assert verdict in error_of("run", folder, "-p", "a")


def test_an_adapter_beside_the_weights_is_not_ignored():
    folder = Path(shutil.copytree(MODELS / "llama", "m"))
    (folder / "adapter_config.json").write_text("{}")
    assert "also holds an adapter" in error_of("run", folder, "-p", "a")


def test_a_gguf_is_found_beside_a_stub_config_and_a_projector():
    files = {"config.json": b'{"model_type": "llama"}', "mmproj-f16.gguf": PROJECTOR}
    folder = folder_of({**files, "model.gguf": gguf_bytes(KEYS, TENSORS)})
    assert logits_of(folder, [1, 2]) == logits_of(MODELS / "llama-f16.gguf", [1, 2])


def test_the_config_may_name_the_file_of_weights():
    folder = Path(shutil.copytree(MODELS / "llama", "m"))
    (folder / "model.safetensors").rename(folder / "tuned.safetensors")
    shutil.copy(MODELS / "gpt2/model.safetensors", folder)
    config = folder / "config.json"
    config.write_text('{"transformers_weights": "tuned.safetensors", ' + config.read_text()[1:])

    assert logits_of(folder, [1, 2]) == logits_of(MODELS / "llama", [1, 2])


def test_an_unknown_type_is_named_by_its_number(monkeypatch):
    monkeypatch.setitem(formats.TYPES, "future", (157, 1, 1))
    output = TENSORS["output.weight"]._replace(type="future")
    Path("m.gguf").write_bytes(gguf_bytes(KEYS, {**TENSORS, "output.weight": output}))
    assert "the type number 157" in error_of("run", "m.gguf", "-p", "a")


def test_a_config_past_the_limit_is_refused_by_its_size():
    folder = folder_of({"config.json": b"{"})
    os.truncate("m/config.json", 1 << 40)
    assert "the limit is 256.0 MiB" in error_of("inspect", folder)


def test_a_gguf_header_past_the_limit_is_refused_by_its_size():
    name = struct.pack("<Q", 1) + b"k"
    endless_strings = struct.pack("<IIQ", 9, 8, 1 << 36)
    Path("m.gguf").write_bytes(b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + name + endless_strings)
    os.truncate("m.gguf", 1 << 40)
    assert "passes the limit of 256.0 MiB" in error_of("inspect", "m.gguf")
