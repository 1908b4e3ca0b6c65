"""Each kind of bad plugin file gets its own reason, and never stops the others."""

import json
import os
import shutil
import subprocess
import unicodedata
from pathlib import Path

import pytest
from helpers import (
    BUILD,
    CPU,
    MOCK,
    MODELS,
    WITH_MOCK,
    build_altered,
    environment,
    error_of,
    run,
    run_json,
)

HERE = ["--set", f"host.plugin_path=.:{CPU}"]


def build_plain(name):
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", name], input=b"int x;", check=True)


def without_its_dependency():
    build_plain("libgone.so")
    build_altered("", "-Wl,--no-as-needed", "-L.", "-lgone")
    os.remove("libgone.so")


def write(data):
    return lambda: Path("bad.so").write_bytes(data)


GOOD = MOCK.read_bytes()
BAD_FILES = {
    "empty": (write(b""), "is empty"),
    "cut-in-header": (write(GOOD[:30]), "cut short (30 bytes"),
    "cut-in-code": (write(GOOD[:5000]), "cut short (5000 bytes"),
    "cut-at-end": (write(GOOD[:-1]), "cut short"),
    "text": (write(b"INPUT(-lfoo)\n"), "not a Linux shared library"),
    "other-processor": (write(GOOD[:18] + b"\x15\x00" + GOOD[20:]), "another kind of processor"),
    "dangling": (lambda: os.symlink("/nowhere/x.so", "bad.so"), "dangling link to /nowhere/x.so"),
    "folder": (lambda: os.mkdir("bad.so"), "not a regular file"),
    "pipe": (lambda: os.mkfifo("bad.so"), "not a regular file"),
    "other-library": (lambda: build_plain("bad.so"), "doesn't export bp_plugin_v1"),
    "dependency": (without_its_dependency, "needs the library libgone.so"),
    "symbol": (lambda: build_altered("void lost(void); lost()"), "undefined symbol: lost"),
    "no-table": (lambda: build_altered("table = 0"), "returned no table"),
    "version": (lambda: build_altered("table->abi_major = 2"), "ABI version 2."),
    "null-slot": (lambda: build_altered("table->compute = 0"), "slot 'compute'"),
    "tiny-table": (lambda: build_altered("table->size = 64"), "64 bytes, too few"),
    "tiny-tensors": (lambda: build_altered("table->tensor_size = 64"), "sizes of nodes and"),
    "name": (lambda: build_altered('table->name = "A b"'), "its name must be"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_gets_its_reason(kind):
    make, reason = BAD_FILES[kind]
    make()
    bad, good = run_json("doctor", *HERE)["plugins"]
    assert (bad["status"], good["status"]) == ("failed", "loaded")
    assert reason in bad["reason"]
    assert reason in run("doctor", *HERE).stdout
    assert run_json("run", MODELS / "gpt2", "-p", "a", "-n", 1, *HERE)["devices"] == ["cpu:0"]


@pytest.mark.parametrize(
    "statement",
    [
        "table->size -= sizeof(void *); memset(&table->extension, 0xff, sizeof(void *))",
        "table->size = sizeof longer; table->abi_minor = 9; table->node_size += 32",
    ],
    ids=["shorter", "longer"],
)
def test_a_table_of_another_length_runs_a_model(statement):
    build_altered(statement)
    assert run_json("run", MODELS / "gpt2", "-p", "a", "-n", 2, *HERE)["devices"] == ["altered:0"]


def test_a_plugin_never_gets_fields_that_it_does_not_know():
    build_altered("table->node_size = 48")
    result = run("run", MODELS / "gpt2", "-p", "a", "-n", 1, *HERE)
    assert (
        "layer_norm runs on cpu:0, because altered:0 declined it: its plugin is too old"
        in result.stderr
    )


def test_a_disabled_file_is_never_opened():
    build_altered("__builtin_trap()")
    assert (
        run_json("doctor", *HERE, "--set", "host.disable=bad")["plugins"][0]["status"] == "skipped"
    )


def test_the_first_of_two_plugins_with_one_name_wins():
    shutil.copy(CPU, "another.so")
    plugins = run_json("doctor", *HERE)["plugins"]
    assert [p["status"] for p in plugins] == ["loaded", "skipped"]
    assert "another.so has the same name" in plugins[1]["reason"]


def test_a_required_plugin_must_load():
    assert "'cuda9'" in error_of("run", MODELS / "gpt2", "--set", "host.require=cuda9")
    none = [*WITH_MOCK, "--set", "plugin.mock.devices=0", "--set", "host.require=mock"]
    result = run("doctor", *none, status=1)
    assert "no devices, because the mock was told to have none" in result.stdout
    assert "didn't load" in result.stderr


def test_the_working_directory_is_never_searched():
    shutil.copy(MOCK, "mock.so")
    assert run_json("doctor", "--set", "host.plugin_path=::", status=1)["plugins"] == []


def plugins_in(path, status=0):
    result = run("doctor", "--json", "--set", f"host.plugin_path={path}", status=status)
    plugins = json.loads(result.stdout)["plugins"]
    return [plugin["name"] for plugin in plugins if plugin["status"] == "loaded"], result.stderr


@pytest.fixture
def folder():
    os.mkdir("mine")
    shutil.copy(MOCK, "mine")
    return "mine"


@pytest.mark.parametrize("path", ["mine", "mine:@default", "mine/mock.so:@default"])
def test_a_folder_adds_to_the_usual_plugins(folder, path):
    names, log = plugins_in(path)
    assert names[0] == "mock" and "cpu" in names
    assert "warning" not in log


def test_folders_that_serve_the_cpu_are_the_whole_set(folder):
    shutil.copy(CPU, folder)
    plugins = run_json("doctor", "--set", f"host.plugin_path={folder}")["plugins"]
    assert [plugin["name"] for plugin in plugins] == ["cpu", "mock"]


def test_files_are_the_whole_set_and_a_lost_cpu_is_reported():
    names, log = plugins_in(MOCK)
    assert names == ["mock"]
    assert "there is no CPU device" in log and "@default" in log
    assert run("devices", "--set", f"host.plugin_path={MOCK}", "--device", "mock").stderr == ""


def test_a_missing_folder_is_reported():
    result = run("devices", "--set", "host.plugin_path=typo")
    assert "typo: cannot list this folder" in result.stderr and "cpu:0" in result.stdout


def test_doctor_lists_each_plugin_once(folder):
    os.symlink(folder, "link")
    result = run("doctor", "--set", f"host.plugin_path=mine:link:mine/mock.so:{CPU}:{CPU}")
    for name in ("mock.so", "cpu.so"):
        assert (result.stdout + result.stderr).count(name) == 1


@pytest.mark.parametrize(("name", "is_wrong"), [("mok", 1), ("mock.so", 1), ("abacus", 0)])
def test_a_mistyped_name_in_disable_is_reported(name, is_wrong):
    log = run("devices", *WITH_MOCK, "--set", f"host.disable={name}").stderr
    assert log.count("no plugin's name") == is_wrong


def test_a_moved_installation_finds_its_plugins(tmp_path):
    libraries = tmp_path / "moved/lib"
    shutil.copytree(BUILD / "lib/.libs", libraries)
    moved = {**environment(), "LD_LIBRARY_PATH": str(libraries)}
    output = subprocess.check_output([BUILD / ".libs/backplane", "doctor"], env=moved, text=True)
    assert f"loaded     {libraries}/backplane/plugins-1/cpu.so" in output


@pytest.mark.parametrize(
    ("name", "used"),
    [
        ("auto", ["mock:0", "mock:1", "cpu:0"]),
        ("MOCK", ["mock:0", "mock:1"]),
        ("mock:1,cpu", ["mock:1", "cpu:0"]),
        ("GPU-a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1", ["mock:1"]),
        ("00000000:0A:00.0", ["mock:0"]),
        ("0b:00.0", ["mock:1"]),
    ],
)
def test_devices_go_by_any_of_their_names(name, used):
    devices = run_json("devices", *WITH_MOCK, "--set", "plugin.mock.devices=2", "--device", name)[
        "devices"
    ]
    assert [d["name"] for d in devices if d["used_by_default"]] == used


def test_a_software_device_is_used_only_when_named():
    software = [*WITH_MOCK, "--set", "plugin.mock.kind=software"]
    options = ["run", MODELS / "gpt2", "-p", "a", "-n", 1, *software]
    assert run_json(*options)["devices"] == ["cpu:0"]
    assert run_json(*options, "--device", "mock")["devices"] == ["mock:0"]
    assert "no device 'mock:7' (found: mock:0, cpu:0)" in error_of(*options, "--device", "mock:7")


def test_a_plugins_name_means_its_real_cards():
    mixed = [*WITH_MOCK, "--set", "plugin.mock.devices=3", "--set", "plugin.mock.software=1"]

    def used(names):
        devices = run_json("devices", *mixed, "--device", names)["devices"]
        return [device["name"] for device in devices if device["used_by_default"]]

    assert used("mock") == ["mock:1", "mock:2"]
    assert used("mock:0") == ["mock:0"]
    assert used("mock,mock:0") == ["mock:0", "mock:1", "mock:2"]

    placed = ["--device", "mock:0,mock:1", "--set", "placement.*=mock"]
    result = run_json("run", MODELS / "gpt2", "-p", "a", "-n", 1, *mixed, *placed)
    assert "mock:1" in result["devices"] and "mock:0" not in result["devices"]


def test_devices_shows_a_memory_cap():
    capped = [*WITH_MOCK, "--set", "device.mock.memory=300 MiB"]
    devices = run_json("devices", *capped)["devices"]
    assert [device["memory_cap_bytes"] for device in devices] == [300 << 20, 0]
    assert run("devices", *capped).stdout.count("memory capped at 300.0 MiB") == 1


@pytest.mark.parametrize("command", ["devices", "doctor", "config"])
@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_control_characters_never_reach_the_terminal(command, form):
    escapes = "\x1b]0T\x07\x9b31m\x7f"
    Path(f"a{escapes}.so").write_text("x")
    build_altered(r'table->description = "\033]0T\007\302\233"')
    settings = Path(f"b{escapes}.ini")
    settings.write_text(
        f"[host]\nx{escapes} = 1\n[placement]\na{escapes} = cpu\n"
        f"[plugin.altered]\ndescription = {escapes}\n"
    )

    result = run(command, *form, *HERE, "--config", settings, "-v")
    shown = result.stdout + result.stderr
    assert "0T" in result.stdout
    assert not [c for c in shown if c != "\n" and unicodedata.category(c) == "Cc"]
