"""`list` shows what the cache holds, and `remove` deletes only what is named."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import error_of, run, run_json
from mock_hub import FIRST, REPOSITORY, SECOND, checksum, hub_fixture  # noqa: F401

SHARDS = {f"Q8_0/m-Q8_0-0000{i}-of-00002.gguf": bytes([i]) * 50 for i in (1, 2)}


def listed():
    return {model["name"]: model["bytes"] for model in run_json("list")["models"]}


def pull(*suffixes):
    for suffix in suffixes:
        run("pull", f"hf:me/tiny{suffix}")


def remove(suffix=""):
    return run_json("remove", f"hf:me/tiny{suffix}")["freed_bytes"]


def assert_cache_is_sound():
    """As huggingface_hub's scan demands."""
    assert all(path.exists() for path in REPOSITORY.rglob("*"))
    for ref in (REPOSITORY / "refs").rglob("*"):
        assert ref.is_dir() or (REPOSITORY / "snapshots" / ref.read_text()).is_dir()


def test_an_empty_cache():
    assert listed() == {} and run("list").stdout == ""
    assert "isn't in" in error_of("remove", "hf:me/tiny")
    assert "remove takes hf:" in error_of("remove", "home", status=2)


def test_a_folder_is_listed_and_removed(hub):
    path = run_json("pull", "hf:me/tiny")["path"]
    size = sum(len(hub.files[name]) for name in os.listdir(path))
    for neighbour in ("models--me--tiny-2", "datasets--me--tiny"):
        shutil.copytree(REPOSITORY, REPOSITORY.with_name(neighbour), symlinks=True)
    assert run_json("list")["models"][0] == {"name": "hf:me/tiny", "path": path, "bytes": size}
    assert run("list").stdout.split()[0] == "hf:me/tiny"

    hub.requests.clear()
    assert remove() == size and not REPOSITORY.exists() and not hub.requests
    assert listed() == {"hf:me/tiny-2": size} and Path("home/hub/datasets--me--tiny").exists()


def test_each_listed_name_removes_only_its_own_model(hub):
    hub.files.update({"m-Q4_0.gguf": b"four", "copy.gguf": b"four", **SHARDS})
    hub.publish({"m-Q4_0.gguf": b"newer"}, "refs/pr/1")
    suffixes = ["", ":Q4_0", "/copy.gguf", ":Q8_0", "@refs/pr/1", "@refs/pr/1:Q4_0"]
    pull(*suffixes)
    everything = listed()
    assert len(everything) == len(suffixes) and everything[f"hf:me/tiny/{min(SHARDS)}"] == 100

    for name in everything:
        run("remove", name)
        assert listed() == {other: size for other, size in everything.items() if other != name}
        assert_cache_is_sound()
        pull(name.removeprefix("hf:me/tiny"))


def test_a_type_must_fit_one_model(hub):
    hub.files = {"a-Q4_0.gguf": b"a", "b-Q4_0.gguf": b"b", **SHARDS}
    pull("/a-Q4_0.gguf", "/b-Q4_0.gguf", ":Q8_0")
    assert "a-Q4_0.gguf, b-Q4_0.gguf" in error_of("remove", "hf:me/tiny:Q4_0")
    assert "isn't in" in error_of("remove", "hf:me/tiny:Q5_0")
    assert remove(":q8_0") == 100 and len(listed()) == 2
    assert remove() == 2 and not REPOSITORY.exists()


@pytest.mark.parametrize("revision", ["v1", FIRST])
@pytest.mark.parametrize("order", [1, -1])
def test_two_names_of_one_commit(hub, monkeypatch, revision, order):
    hub.refs["v1"] = FIRST
    first, second = ["", f"@{revision}"][::order]
    pull(first, second)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert remove(first) == 0
    pull(second)
    assert remove(second) > 0 and not REPOSITORY.exists()


def test_superseded_commits_go_with_their_branch(hub):
    pull("")
    hub.publish({"model.safetensors": b"newer"})
    pull("")
    assert list(listed()) == ["hf:me/tiny", f"hf:me/tiny@{FIRST}"]
    remove()
    assert not REPOSITORY.exists()


def test_an_unfinished_download_is_listed_and_removed(hub):
    hub.files = {"a.gguf": b"a", "b.gguf": bytes(5000)}
    hub.cuts = [1000]
    hub.fail(404, 1, lambda request: request.start)
    error_of("pull", "hf:me/tiny/b.gguf")
    pull("/a.gguf")
    assert remove("/a.gguf") == 1 and listed() == {"hf:me/tiny": 1000}
    assert remove() == 1000 and listed() == {}


def test_links_out_of_the_cache_are_not_followed(hub):
    pull("")
    Path("mine").mkdir()
    Path("mine/notes").write_text("precious")
    for link in (f"snapshots/{FIRST}/file", "blobs/file"):
        (REPOSITORY / link).symlink_to(Path("mine/notes").absolute())
    for link in (f"snapshots/{FIRST}/folder", f"snapshots/{SECOND}", "folder"):
        (REPOSITORY / link).symlink_to(Path("mine").absolute())
    remove(f"@{SECOND}")
    remove()
    assert Path("mine/notes").read_text() == "precious" and not REPOSITORY.exists()


def test_bytes_that_repositories_share_go_with_the_last(hub):
    hub.files = {"m.gguf": b"shared"}
    pull("")
    stored = Path("home/hub/blobs/ab") / ("ab" * 32)
    stored.parent.mkdir(parents=True)
    blob = REPOSITORY / "blobs" / checksum("m.gguf", b"shared")
    blob.rename(stored)
    blob.symlink_to(f"../../blobs/ab/{stored.name}")
    shutil.copytree(REPOSITORY, REPOSITORY.with_name("models--me--fork"), symlinks=True)

    remove()
    assert listed() == {"hf:me/fork/m.gguf": 6}
    run("remove", "hf:me/fork")
    assert not stored.exists()
