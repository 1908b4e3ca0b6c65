"""The library's examples, built and run as docs/library.md says."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import photo
import pytest
from helpers import (
    MODELS,
    SOURCE,
    fixture,
    needs,
    run,
    run_json,
    split_rows,
    use_lavapipe,
    use_pocl,
    with_plugin,
)
from installation import Installation, commands_of


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    installed = Installation(folder / "root")
    needs(installed.shell("pkg-config --exists stb && echo yes || true").stdout, "stb_image")
    build = commands_of(SOURCE / "docs/library.md")[0]
    installed.shell(f"cd '{folder}'\n{build}", CFLAGS="-O2 -std=c11 -Wall -Wextra -Werror")

    def start(command, status=0):
        program = f"'{folder}/examples/'{command}"
        return installed.shell(program, status, LD_LIBRARY_PATH=installed.lib)

    return start


@pytest.fixture
def weights():
    pulled = run("pull", "hf:timm/resnet18.a1_in1k", status=(0, 1))
    needs(pulled.returncode == 0, f"ResNet-18 from huggingface.co ({pulled.stderr})")
    os.symlink(f"{pulled.stdout.strip()}/model.safetensors", "weights")


def test_generate_gives_the_programs_text(built):
    wanted = run("run", MODELS / "gpt2", "-p", "Once upon", "-n", 32, "--temp", 0).stdout
    assert wanted.strip()
    assert built(f"generate '{MODELS}/gpt2' 'Once upon'").stdout.rstrip() == wanted.rstrip()
    assert "nothing.gguf" in built("generate nothing.gguf a", status=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "scale", "margin"),
    [("cpu", 1, 0), ("cpu", 2, 30), ("vulkan", 1, 0), ("opencl", 1, 0)],
)
def test_classify_matches_pytorch(built, weights, device, scale, margin, monkeypatch, tmp_path):
    with_plugin(device)
    if device == "opencl":
        use_pocl(monkeypatch, tmp_path)
    if device == "vulkan":
        use_lavapipe(monkeypatch)
    Path("tests.ini").write_text(f"[host]\ndevices = {device}\ndisable = cuda, hip\n")
    Path("photo.ppm").write_bytes(photo.as_ppm(scale, margin))
    result = built("classify weights photo.ppm 1000")
    assert result.stderr.split()[1:] == ["nodes", "ran", "on", f"{device}:0"]
    logits = {int(line.split()[0]): float(line.split()[1]) for line in result.stdout.splitlines()}
    (wanted,) = split_rows(fixture("resnet.json")["logits"], 1)
    assert max(abs(logits[i] - wanted[i]) for i in range(1000)) < 1e-4
    assert next(iter(logits)) == wanted.index(max(wanted))


def test_classify_names_a_bad_file(built):
    Path("photo.ppm").write_bytes(photo.as_ppm())
    shutil.copy(MODELS / "gpt2/model.safetensors", "other")
    for arguments, words in [
        ("gone photo.ppm", "gone: No such file"),
        ("photo.ppm photo.ppm", "photo.ppm isn't a safetensors file"),
        ("other other", "other: unknown image type"),
        ("other photo.ppm", "lack ResNet-18's conv1.weight"),
    ]:
        assert words in built(f"classify {arguments}", status=1).stderr


def test_chat_gives_the_programs_replies(built):
    shutil.copytree(MODELS / "llama", "m")
    config = json.loads(Path("m/config.json").read_text())
    Path("m/config.json").write_text(json.dumps({**config, "max_position_embeddings": 1024}))
    turn = "{{ m.role }}: {{ m.content }}{{ eos_token }}"
    Path("m/chat_template.jinja").write_text(f"{{% for m in messages %}}{turn}{{% endfor %}}")
    lines = run("chat", "m", "-n", 64, "--temp", 0, "--json", stdin=b"the\ncache\n").stdout
    replies = [json.loads(line)["text"] for line in lines.split("\n")[:-1]]
    assert all(replies)
    assert built("chat m the cache").stdout.split() == "\n".join(replies).split()
    assert "no chat template" in built(f"chat '{MODELS}/gpt2' a", status=1).stderr


def test_threads_give_the_programs_tokens(built):
    texts = ["the cache", "a model", "token", "12 2024"]
    wanted = [run_json("run", MODELS / "gpt2", "-p", t, "-n", 1, "--temp", 0)["ids"] for t in texts]
    lines = built(f"threads '{MODELS}/gpt2' {shlex.join(texts)}").stdout.split()
    assert [[int(line)] for line in lines] == wanted


def test_batch_gives_the_programs_texts(built):
    texts = ["the cache", "a model", "the cache is"]
    alone = [run_json("run", MODELS / "gpt2", "-p", t, "-n", 24, "--temp", 0) for t in texts]
    output = built(f"batch '{MODELS}/gpt2' {shlex.join(texts)}").stdout
    for text, reply in zip(texts, alone, strict=True):
        assert re.sub("\r\n?", "\n", f"{text}{reply['text']} [") in output
