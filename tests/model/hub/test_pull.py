"""What a name means, which files are fetched for it, and when the cache will do."""

import json
import os
import shutil
from pathlib import Path

import pytest
from formats import Tensor, gguf_bytes
from helpers import MODELS, error_of, run, run_json
from mock_hub import FIRST, REPOSITORY, SECOND, checksum, hub_fixture  # noqa: F401
from tiny_models import llama_gguf

GGUF = (MODELS / "llama-f16.gguf").read_bytes()
SNAPSHOT = REPOSITORY / "snapshots" / FIRST
ESSENTIALS = ["config.json", "model.safetensors", "tokenizer.json"]
TEMPLATE = b"<{{ messages[0].content }}>"


def pulled(name):
    return Path(run_json("pull", name)["path"])


def generate(name="hf:me/tiny", *options, status=0):
    return run("run", name, "-p", "a", "-n", 1, *options, status=status)


def test_the_cache_has_the_hub_layout_and_needs_no_network(hub):
    assert pulled("hf:me/tiny") == SNAPSHOT.absolute()
    assert (REPOSITORY / "refs/main").read_text() == FIRST
    assert sorted(os.listdir(SNAPSHOT)) == ESSENTIALS
    blob = checksum("model.safetensors", hub.files["model.safetensors"])
    assert os.readlink(SNAPSHOT / "model.safetensors") == f"../../blobs/{blob}"
    assert (REPOSITORY / ".no_exist" / FIRST / "chat_template.jinja").exists()

    hub.requests.clear()
    assert "warning" not in generate().stderr and not hub.requests
    assert run("pull", "hf:me/tiny").stdout == f"{SNAPSHOT.absolute()}\n" and not hub.fetched()

    hub.go_down()
    assert "using the cached copy" in run("pull", "hf:me/tiny").stderr
    assert "HTTP 503" in error_of("pull", "hf:me/other")


@pytest.mark.parametrize("links", [True, False])
def test_another_tools_cache_is_completed_at_its_own_commit(hub, links):
    hub.files["chat_template.jinja"] = TEMPLATE
    hub.leave_in_cache(ESSENTIALS, links)
    hub.publish({"model.safetensors": b"newer"})
    generate("hf:me/tiny", "--chat")
    assert hub.fetched() == ["chat_template.jinja"]
    assert (REPOSITORY / "refs/main").read_text() == FIRST

    hub.requests.clear()
    generate()
    assert not hub.requests


@pytest.mark.parametrize("links", [True, False])
def test_a_cache_without_notes_serves_offline(hub, monkeypatch, links):
    """Backplane's first release left none."""
    hub.leave_in_cache(ESSENTIALS, links)
    hub.go_down()
    assert "may lack some files" in generate().stderr and len(hub.requests) == 1
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "warning" not in generate().stderr and len(hub.requests) == 1


def test_a_file_known_to_be_missing_is_not_done_without(hub):
    hub.files["tokenizer_config.json"] = b"{}"
    hub.leave_in_cache(ESSENTIALS)
    hub.fail(500, 99, lambda request: request.file, Retry_After=0)
    assert "tokenizer_config.json" in generate(status=1).stderr


def test_without_symbolic_links(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_SYMLINKS", "1")
    for _ in range(2):
        assert not any(path.is_symlink() for path in pulled("hf:me/tiny").iterdir())
    assert sorted(hub.fetched()) == ESSENTIALS and not os.listdir(REPOSITORY / "blobs")


DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "gone": lambda path: path.resolve().unlink(),
}


@pytest.mark.parametrize("name", ESSENTIALS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_any_command_repairs_a_file_that_cannot_be_read(hub, name, damage):
    pulled("hf:me/tiny")
    DAMAGE[damage](SNAPSHOT / name)
    hub.requests.clear()
    generate()
    assert hub.fetched() == [name] and (SNAPSHOT / name).read_bytes() == hub.files[name]


def test_only_pull_undoes_an_edit_and_never_passes_one(hub):
    pulled("hf:me/tiny")
    (SNAPSHOT / "config.json").write_bytes(hub.files["config.json"] + b"\n")
    (SNAPSHOT / "tokenizer.json").unlink()
    generate()
    assert (SNAPSHOT / "config.json").read_bytes() != hub.files["config.json"]

    hub.go_down()
    assert "doesn't match its checksum" in error_of("pull", "hf:me/tiny")
    hub.fail(503, 0)
    assert "config.json is damaged" in run("pull", "hf:me/tiny").stderr
    assert (SNAPSHOT / "config.json").read_bytes() == hub.files["config.json"]


def use_shards(hub, shard="weights-1.safetensors"):
    weights = hub.files.pop("model.safetensors")
    header = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")])
    index = {"weight_map": {name: shard for name in header if name != "__metadata__"}}
    hub.files[shard] = weights
    hub.files["model.safetensors.index.json"] = json.dumps(index).encode()


def test_the_index_names_the_shards(hub):
    use_shards(hub)
    hub.files["model-00001-of-00009.safetensors"] = b"from an older upload"
    generate()
    assert [name for name in hub.fetched() if name.endswith("tensors")] == ["weights-1.safetensors"]


def test_one_file_of_weights_goes_before_an_index(hub):
    weights = hub.files["model.safetensors"]
    use_shards(hub)
    hub.files.update({"model.safetensors": weights, "model.fp16.safetensors": b"a variant"})
    generate()
    assert sorted(hub.fetched()) == ESSENTIALS


@pytest.mark.parametrize("cached", [[], ["config.json", "model.safetensors.index.json"]])
def test_text_needs_no_safetensors(hub, cached):
    use_shards(hub)
    hub.files["chat_template.jinja"] = TEMPLATE
    hub.leave_in_cache(cached)
    ids = run_json("tokenize", "hf:me/tiny", "-p", "a b")
    assert ids == run_json("tokenize", MODELS / "llama", "-p", "a b")
    assert not hub.starts()

    hub.requests.clear()
    Path("talk.json").write_text('[{"role": "user", "content": "hi"}]')
    assert "<hi>" in run("chat", "hf:me/tiny", "--messages", "talk.json", "--render").stdout
    assert not hub.requests
    generate()


def long_gguf(keys=(), kind="f16"):
    metadata, tensors = llama_gguf("f16")
    padding = Tensor(kind, (4096, 256), bytes(2 << 20))
    return gguf_bytes({**metadata, **dict(keys)}, {**tensors, "padding": padding})


def held_bytes():
    return sum(path.stat().st_size for path in (REPOSITORY / "blobs").iterdir())


def test_text_needs_only_the_start_of_a_gguf_file(hub):
    hub.files = {"m-00001-of-00002.gguf": long_gguf(), "m-00002-of-00002.gguf": b"more"}
    for _ in range(2):
        ids = run_json("tokenize", "hf:me/tiny", "-p", "a b")
        assert ids == run_json("tokenize", MODELS / "llama-f16.gguf", "-p", "a b")
    held = held_bytes()
    assert hub.starts() == [0] and held < 1 << 18

    pulled("hf:me/tiny")
    assert hub.starts() == [0, held, 0]


@pytest.mark.parametrize(
    ("keys", "kind", "cause"),
    [({"general.architecture": "novel"}, "f16", "novel"), ({}, "q8_k", "q8_k")],
)
def test_an_unfit_gguf_file_is_refused_by_its_start(hub, keys, kind, cause):
    hub.files = {"m.gguf": long_gguf(keys, kind)}
    assert cause in generate(status=1).stderr and held_bytes() < 1 << 18


@pytest.mark.parametrize("command", [("run", "-p", "a"), ("bench",), ("quantize", "o", "q8_0")])
def test_an_unknown_architecture_is_refused_before_its_weights(hub, command):
    hub.files["config.json"] = b'{"model_type": "novel"}'
    assert "novel" in error_of(command[0], "hf:me/tiny", *command[1:]) and not hub.starts()
    assert (pulled("hf:me/tiny") / "model.safetensors").exists()


def test_missing_text_parts_are_refused_before_the_weights(hub):
    assert "template" in generate("hf:me/tiny", "--chat", status=1).stderr
    shutil.rmtree(REPOSITORY)
    hub.files["tokenizer.model"] = hub.files.pop("tokenizer.json")
    assert "has no tokenizer.json" in generate(status=1).stderr and not hub.starts()


def test_inspect_needs_no_tokenizer(hub):
    run("inspect", "hf:me/tiny")
    assert "tokenizer.json" not in hub.fetched()
    generate()


def test_what_is_no_model_is_named(hub):
    for name, cause in (("adapter_config.json", "adapter"), ("pytorch_model.bin", "PyTorch")):
        hub.files = {name: b"{}"}
        assert cause in error_of("pull", "hf:me/tiny")
    assert not hub.fetched()


def test_gguf_files(hub):
    hub.files = {"only one.gguf": GGUF, "mmproj-f16.gguf": b"x", "config.json": b"{}"}
    generate()
    assert set(hub.fetched()) == {"only one.gguf", "mmproj-f16.gguf"}
    assert pulled("hf:me/tiny") == SNAPSHOT.absolute()

    hub.files.update({f"big/m-0000{i}-of-00002.gguf": bytes([i]) for i in (1, 2)})
    assert "big/m-00001-of-00002.gguf, only one.gguf" in error_of("pull", "hf:me/tiny")
    path = pulled("hf:me/tiny/big/m-00002-of-00002.gguf")
    assert sorted(shard.read_bytes() for shard in path.parent.iterdir()) == [b"\1", b"\2"]
    assert "has no file q9.gguf" in error_of("pull", "hf:me/tiny/q9.gguf")


def test_one_projector_comes_and_goes_with_gguf_models(hub):
    names = ["m-Q4_0.gguf", "m-Q8_0.gguf", "mmproj-BF16.gguf", "mmproj-F16.gguf", "mmproj-F32.gguf"]
    hub.files = {name: name.encode() for name in names}
    pulled("hf:me/tiny:Q4_0"), pulled("hf:me/tiny:Q8_0")
    assert hub.fetched() == ["mmproj-F16.gguf", "m-Q4_0.gguf", "m-Q8_0.gguf"]

    run("remove", "hf:me/tiny:Q4_0")
    assert sorted(os.listdir(SNAPSHOT)) == ["m-Q8_0.gguf", "mmproj-F16.gguf"]
    run("remove", "hf:me/tiny:Q8_0")
    assert not SNAPSHOT.exists()


def test_a_folder_comes_with_its_processor_and_its_modules(hub):
    wanted = ["preprocessor_config.json", "modules.json", "sentence_bert_config.json"]
    wanted += ["1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors"]
    others = ["onnx/config.json", "2_Dense/pytorch_model.bin", "1_a/b/config.json"]
    hub.files |= {name: f'{{"a": "{name}"}}'.encode() for name in wanted + others}
    pulled("hf:me/tiny")
    assert sorted(hub.fetched()) == sorted(ESSENTIALS + wanted)


def test_an_older_copy_of_a_model_that_sees_gets_its_processor(hub):
    config = json.loads(hub.files["config.json"]) | {"vision_config": {}}
    hub.files |= {"config.json": json.dumps(config).encode(), "preprocessor_config.json": b"{}"}
    generate()
    (SNAPSHOT / "preprocessor_config.json").unlink()
    generate()
    assert (SNAPSHOT / "preprocessor_config.json").exists()


def test_a_cached_gguf_file_does_not_stand_in_for_the_safetensors(hub):
    hub.files["m-F16.gguf"] = GGUF
    pulled("hf:me/tiny:F16")
    assert run_json("inspect", "hf:me/tiny")["format"] == "safetensors"


def test_types(hub):
    names = ["m-BF16.gguf", "m.f16.gguf", "m-Q2_K.gguf", "m-Q2_K_L.gguf", "m-IQ4_NL.gguf"]
    names += ["Q8_0/m-Q8_0-00001-of-00001.gguf", "mmproj-F16.gguf", "a-Q4_0.gguf", "b-Q4_0.gguf"]
    hub.files = {name: name.encode() for name in names}
    for kind, index in {"bf16": 0, "F16": 1, "Q2_K": 2, "q2_k_l": 3, "Q8_0": 5}.items():
        assert pulled(f"hf:me/tiny:{kind}").read_text() == names[index]
    assert "a-Q4_0.gguf, b-Q4_0.gguf" in error_of("pull", "hf:me/tiny:Q4_0")
    assert "m-IQ4_NL.gguf" in error_of("pull", "hf:me/tiny:Q4_NL")

    hub.files = {f"{'Long-Name-' * 5}Q{i}_K.gguf": b"x" for i in range(10, 50)}
    assert ", ".join(f"Q{i}_K" for i in range(10, 50)) in error_of("pull", "hf:me/tiny")


def test_a_plain_type_comes_before_its_dynamic_mix(hub):
    hub.files = {f"m-{kind}.gguf": kind.encode() for kind in ("Q4_K_M", "UD-Q4_K_M", "UD-IQ4_XS")}
    assert pulled("hf:me/tiny:Q4_K_M").read_text() == "Q4_K_M"
    assert pulled("hf:me/tiny:ud-q4_k_m").read_text() == "UD-Q4_K_M"
    assert pulled("hf:me/tiny:IQ4_XS").read_text() == "UD-IQ4_XS"


@pytest.mark.parametrize(
    "suffix",
    [
        "@v2:F16",
        ":F16@v2",
        "@v2/m-F16.gguf",
        "/m-F16.gguf@v2",
        f"@{SECOND}:F16",
        "@refs/pr/7/m-F16.gguf",
        "@team/v2.0:F16",
        "@team%2Fv2.0/m-F16.gguf",
    ],
)
def test_revisions(hub, monkeypatch, suffix):
    hub.files = {"m-F16.gguf": b"older"}
    for revision in ("v2", "refs/pr/7", "team/v2.0"):
        hub.publish({"m-F16.gguf": GGUF}, revision)
    assert pulled(f"hf:me/tiny{suffix}").read_bytes() == GGUF

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    generate(f"hf:me/tiny{suffix}")
    assert "HF_HUB_OFFLINE" in error_of("pull", "hf:me/tiny:F16")


def test_a_newer_commit_hides_no_cached_model(hub):
    hub.files = {"a.gguf": GGUF, "b.gguf": GGUF + bytes(32)}
    hub.leave_in_cache(["a.gguf"])
    hub.publish({})
    assert pulled("hf:me/tiny/b.gguf").parent.name == SECOND
    hub.requests.clear()
    assert "warning" not in generate("hf:me/tiny/a.gguf").stderr and not hub.requests


def test_a_snapshot_of_unknown_origin_is_a_last_resort(hub):
    hub.leave_in_cache(ESSENTIALS)
    (REPOSITORY / "refs/main").unlink()
    hub.publish({})
    hub.go_down()
    assert f"cached commit {FIRST}" in generate().stderr
    hub.fail(503, 0)
    generate()
    assert (REPOSITORY / "refs/main").read_text() == SECOND and not hub.fetched()


def test_bad_names(hub):
    names = ["me", "/tiny", "me/ti ny", "me/tiny/../../x", "../tiny", "me--you/tiny", "me/tiny:"]
    for name in [*names, "me/tiny@", "me/tiny@../x", "me/tiny@a%2F..%2F.."]:
        assert "isn't a model's name" in error_of("pull", f"hf:{name}")
    assert not hub.requests
    assert "HTTP 404" in error_of("pull", "hf:me/other")
    assert "no such branch" in error_of("pull", "hf:me/tiny@v9")


@pytest.mark.parametrize("name", ["../../up", "/root", "\x1b]0;title\x07", "\x9b31m"])
def test_unsafe_names_from_the_server(hub, name):
    use_shards(hub, f"{name}.safetensors")
    said = error_of("pull", "hf:me/tiny")
    hub.files = {f"{name}.gguf": GGUF}
    said += error_of("pull", "hf:me/tiny")
    assert said.count("unsafe name") == 2 and name not in said and not hub.starts()


@pytest.mark.parametrize(
    ("variables", "cache"),
    [
        ({}, "cache/huggingface/hub"),
        ({"XDG_CACHE_HOME": ""}, "user/.cache/huggingface/hub"),
        ({"HF_HOME": "~/my models"}, "user/my models/hub"),
        ({"HF_HOME": "$HOME/${PART}s/$UNSET", "PART": "model"}, "user/models/$UNSET/hub"),
        ({"HF_HOME": "a", "HUGGINGFACE_HUB_CACHE": "b"}, "b"),
        ({"HF_HUB_CACHE": "~/c", "HUGGINGFACE_HUB_CACHE": "b"}, "user/c"),
    ],
)
def test_where_the_cache_is(monkeypatch, variables, cache):
    monkeypatch.delenv("HF_HOME")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert pulled("hf:me/tiny/config.json").absolute().parents[3] == Path(cache).absolute()


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({}, "Bearer saved"),
        ({"HF_TOKEN_PATH": "~/token"}, "Bearer " + "long" * 500),
        ({"HUGGING_FACE_HUB_TOKEN": "older"}, "Bearer older"),
        ({"HF_TOKEN": " given\r\n", "HUGGING_FACE_HUB_TOKEN": "older"}, "Bearer given"),
        ({"HF_TOKEN": "given", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "True"}, None),
    ],
    ids=range(5),
)
def test_which_token_is_sent(hub, monkeypatch, variables, sent):
    for folder, text in (("home", b"saved\n"), ("user", ("long" * 500).encode("utf-16"))):
        Path(folder).mkdir()
        Path(folder, "token").write_bytes(text)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    pulled("hf:me/tiny/config.json")
    assert {request.authorization for request in hub.requests} == {sent}


@pytest.mark.parametrize("name", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline(hub, monkeypatch, name):
    monkeypatch.setenv(name, "Yes")
    assert name in generate(status=1).stderr and not hub.requests
    monkeypatch.setenv(name, "false")
    generate()
