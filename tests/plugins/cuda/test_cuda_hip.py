"""Loading and error paths of the CUDA and HIP plugins, over a stub driver."""

import importlib.util
import json
import re
import subprocess
import sys

import pytest
from helpers import (
    MODELS,
    SOURCE,
    build_library,
    error_of,
    needs,
    run,
    run_json,
    soak,
)
from stub_drivers import build_hip_over_cuda, cuda_plugin, describe_cards, hip_plugin

pytestmark = pytest.mark.xdist_group("stub drivers")


@pytest.fixture(scope="module")
def cuda(tmp_path_factory):
    return cuda_plugin(tmp_path_factory.mktemp("cuda"))


@pytest.fixture(scope="module")
def hip(tmp_path_factory):
    return hip_plugin(tmp_path_factory.mktemp("hip"))


# The quick tier does without AMD's headers.
@pytest.fixture(scope="module", params=["cuda", pytest.param("hip", marks=pytest.mark.slow)])
def plugin(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def stub_folder(plugin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    build_library(folder / "libcuda.so.1", "tests/plugins/cuda/cuda_stub.c")
    if plugin.name == "hip":
        build_hip_over_cuda(folder)
    return folder


@pytest.fixture(autouse=True)
def fail(stub_folder, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_folder))
    monkeypatch.setenv("HIP_OVER_CUDA_KERNELS", __file__)

    def choose(call, code):
        monkeypatch.setenv("STUB_FAILS", call)
        monkeypatch.setenv("STUB_CODE", str(code))

    return choose


def generation(plugin):
    return ["run", MODELS / "llama-q6_k.gguf", "-p", "a", "-n", 4, "--ignore-eos", *plugin.options]


def assert_goes_on_without(plugin, reason):
    assert reason in run("doctor", *plugin.options).stdout
    assert run_json(*generation(plugin))["devices"] == ["cpu:0"]


def test_cards_are_listed_and_take_a_whole_model(plugin):
    first, second, _ = run_json("devices", *plugin.options)["devices"]
    assert (first["pci_address"], second["uuid"]) == ("0000:01:00.0", "02" * 16)
    assert run_json(*generation(plugin))["devices"] == [f"{plugin.name}:0"]
    assert run_json(*generation(plugin), "--device", "02:00.0")["devices"] == [f"{plugin.name}:1"]


def test_a_driver_that_cannot_be_loaded(plugin, monkeypatch, tmp_path):
    for name in ["libcuda.so.1"] + [f"libamdhip64.so.{version}" for version in (5, 6, 7)]:
        (tmp_path / name).write_bytes(b"")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert_goes_on_without(plugin, "no devices, because the driver isn't installed")


def test_an_old_driver(plugin, monkeypatch, tmp_path):
    if plugin.name == "cuda":
        monkeypatch.setenv("STUB_VERSION", "11040")
        assert_goes_on_without(plugin, "it runs CUDA 11.4, but the kernels were built with CUDA")
    else:
        build_library(tmp_path / "libamdhip64.so.7")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
        assert_goes_on_without(plugin, "the driver is too old: libamdhip64.so.7 lacks hipInit")


def test_no_card(plugin, fail):
    fail("init", 100)
    assert_goes_on_without(
        plugin, f"starting the driver: stubbed failure ({plugin.name.upper()} error 100)"
    )


def test_no_code_for_the_card(plugin, fail):
    fail("load_module", 209)
    assert_goes_on_without(
        plugin, f"but the card needs {'66' if plugin.name == 'cuda' else 'gfx990'};"
    )


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ("allocate", 2),
        ("upload", 700),
        ("launch", 719),
        ("instantiate", 2),
        ("replay", 700),
        ("await_event", 700),
    ],
)
def test_a_failing_call_is_survived_or_an_error(plugin, fail, call, code):
    fail(call, code)
    message = f"{call}: stubbed failure ({plugin.name.upper()} error {code})"
    result = run(*generation(plugin), "--json", status=int(call == "instantiate"))
    assert message in result.stderr
    if code != 2:
        assert message in error_of(*generation(plugin), "--json", "--set", "host.strict=yes")


def test_graphs_can_be_turned_off_and_are_dropped_if_they_fail(plugin, fail):
    fail("begin_capture", 1)
    for setting, warnings in [("no", 0), ("yes", 1)]:
        result = run(
            *generation(plugin), "--json", "--set", f"plugin.{plugin.name}.graphs={setting}"
        )
        assert len(json.loads(result.stdout)["ids"]) == 4
        assert result.stderr.count("going on without graphs") == warnings


def test_tokens_capture_nothing_anew_and_no_prompt_needs_more_scratch(plugin):
    counters = soak(plugin.name, 100, 100, 255, plugin=plugin.file)
    assert counters["live_graphs"] == 1 and counters["replays"] > 100


@pytest.mark.slow
def test_a_card_that_two_plugins_reach_is_used_once(plugin, cuda, hip, monkeypatch):
    describe_cards(monkeypatch, clock_khz=1000000, major=9, minor=0)  # CUDA then claims more.
    devices = run_json("devices", *hip.options[:-1], f"{hip.options[-1]}:{cuda.file}")["devices"]
    used = [device["name"] for device in devices if device["used_by_default"]]
    assert sorted(used) == ["cpu:0", "cuda:0", "cuda:1"]

    # Only beside HIP's stand-in does that plugin find the stub's cards.
    duplicates = sum("the same card as cuda" in device["reason"] for device in devices)
    assert duplicates == (2 if plugin.name == "hip" else 0)


only_cuda = pytest.mark.parametrize("plugin", ["cuda"], indirect=True)


@only_cuda
def test_only_a_card_in_use_keeps_its_context(plugin, monkeypatch):
    describe_cards(monkeypatch)
    log = run(*generation(plugin), "--json", "--device", "cuda:1").stderr
    events = re.findall(r"stub: (re\w+ \d|launched)", log)
    assert events[:4] == ["retained 0", "retained 1", "released 0", "launched"]
    assert events.count("retained 1") == 1 and events[-1] == "released 1"


@pytest.mark.slow
@only_cuda
def test_a_card_that_computes_nothing_fails_its_trial_with_each_set_of_kernels(plugin, monkeypatch):
    describe_cards(monkeypatch, major=9, minor=0)
    unmeasured = ["--set", "device.cuda.memory=100 MiB"]
    result = run(*generation(plugin), "--json", "-v", *unmeasured, "--set", "host.trials=auto")
    assert json.loads(result.stdout)["devices"] == ["cpu:0"]

    sets = ["", " (the kernels of older cards)", " (no tensor cores)", " (plain kernels)"]
    assert re.findall(r"checking cuda:0, Stub card(.*)", result.stderr)[::2] == sets
    assert "warning: cuda:0 failed its trial (self_attention/5: " in result.stderr
    assert result.stderr.count("stub: retained") == result.stderr.count("stub: released")


@only_cuda
@pytest.mark.parametrize(
    ("name", "has_tensor_cores"),
    [
        ("NVIDIA GeForce GTX 1660 SUPER", False),
        ("NVIDIA T1000 8GB", False),
        ("NVIDIA GeForce RTX 2060", True),
        ("Tesla T4", True),
    ],
)
def test_turing_takes_tensor_cores_only_where_there_are_some(
    plugin, monkeypatch, name, has_tensor_cores
):
    describe_cards(monkeypatch, major=7, minor=5)
    monkeypatch.setenv("STUB_NAME", name)
    prompt = ["--ids", ",".join(["5"] * 40), "-n", 1, "--json"]
    log = run("run", MODELS / "llama-q6_k.gguf", *prompt, *plugin.options).stderr
    assert ("launched kernel_code_tiles" in log) != has_tensor_cores
    assert ("carved kernel_flash" in log) == has_tensor_cores


@only_cuda
@pytest.mark.parametrize(
    ("name", "choice", "takes_integers"),
    [
        ("NVIDIA GeForce RTX 3090", "auto", True),
        ("NVIDIA GeForce RTX 3090", "no", False),
        ("NVIDIA A10", "auto", False),
        ("NVIDIA A10", "yes", True),
    ],
)
def test_a_geforce_reads_prompts_as_integers(plugin, monkeypatch, name, choice, takes_integers):
    describe_cards(monkeypatch, major=8, minor=6)
    monkeypatch.setenv("STUB_ARCHITECTURE", "86")
    monkeypatch.setenv("STUB_NAME", name)
    prompt = [
        "--ids",
        ",".join(["5"] * 40),
        "-n",
        1,
        "--set",
        f"plugin.cuda.integer_tiles={choice}",
    ]
    log = run("run", MODELS / "llama-q6_k.gguf", *prompt, "--json", *plugin.options).stderr
    assert ("launched kernel_integer_tiles" in log) == takes_integers
    assert ("launched kernel_matrix_tiles" in log) != takes_integers


def kernels_launched(plugin, model, tokens):
    prompt = ["--ids", ",".join(["5"] * tokens), "-n", 1, "-c", 256, "--json"]
    log = run("run", model, *prompt, *plugin.options).stderr
    return set(re.findall(r"launched kernel_(\w+)", log))


@only_cuda
@pytest.mark.parametrize(("tokens", "size"), [(40, 64), (120, 128), (250, 256)])
def test_a_tile_suits_the_prompt(plugin, monkeypatch, tokens, size):
    describe_cards(monkeypatch, major=8, minor=0, processors=1)
    monkeypatch.setenv("STUB_ARCHITECTURE", "80")
    launched = kernels_launched(plugin, MODELS / "llama-q6_k.gguf", tokens)
    assert {name for name in launched if "matrix_tiles" in name} == {f"matrix_tiles_{size}"}


@pytest.mark.slow
@only_cuda
def test_on_hopper_one_tokens_experts_are_chosen_by_their_products(plugin, monkeypatch, tmp_path):
    needs(importlib.util.find_spec("numpy"), "NumPy")
    describe_cards(monkeypatch, major=9, minor=0)
    monkeypatch.setenv("STUB_ARCHITECTURE", "90")
    model = tmp_path / "experts.gguf"
    maker = SOURCE / "tests/bench/make_model.py"
    subprocess.run([sys.executable, maker, "qwen3moe-tiny", "q4_k_m", model], check=True)

    launched = kernels_launched(plugin, model, 1)
    assert "stream_K_TYPES" in launched
    assert not launched & {"short_top_k", "stream_DENSE_K_TYPES"}
    assert "short_top_k" in kernels_launched(plugin, model, 40)
    assert "stream_DENSE_K_TYPES" in kernels_launched(plugin, MODELS / "llama-q6_k.gguf", 1)


@only_cuda
@pytest.mark.parametrize(("kib", "percent"), [(100, 74), (164, 50), (228, 50)])
def test_flash_attention_has_shared_memory_for_two_groups(plugin, monkeypatch, kib, percent):
    describe_cards(monkeypatch, shared_bytes=kib * 1024)
    shares = dict(
        re.findall(r"carved kernel_(\w+) (\d+)", run(*generation(plugin), "--json").stderr)
    )
    assert (shares["flash_F16_128"], shares["matvec_codes"]) == (str(percent), "50")


@pytest.mark.slow
@pytest.mark.parametrize("plugin", ["hip"], indirect=True)
@pytest.mark.parametrize(
    ("target", "mhz", "bus_bits", "gb"),
    [("gfx1100", 1250, 384, 960), ("gfx906", 1000, 4096, 1024), ("gfx942", 1300, 8192, 5324.8)],
)
def test_a_radeons_bandwidth_follows_its_memory(plugin, monkeypatch, target, mhz, bus_bits, gb):
    describe_cards(monkeypatch, clock_khz=1000 * mhz, bus_bits=bus_bits, integrated=0)
    monkeypatch.setenv("HIP_OVER_CUDA_TARGET", target)
    assert run_json("devices", *plugin.options)["devices"][0]["bytes_per_second"] == gb * 1e9
