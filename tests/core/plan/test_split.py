"""Choosing devices, fitting a model on them, and explaining that."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import CPU, MOCK, MODELS, WITH_MOCK, build_altered, error_of, run, run_json

LLAMA, EXPERTS = MODELS / "llama-f32.gguf", MODELS / "qwen3moe"
SHORT = ["-c", 32, "-b", 8]
GENERATE = ["--ids", "5,6,7", "-n", 12, "--temp", 0, "--precision", "f32", *SHORT]
STREAMING = ["plugin.cpu.threads=1", "plugin.cpu.level=plain", "plugin.mock.link_latency=1"]


def sets(*settings):
    return [*WITH_MOCK, *(word for setting in settings for word in ("--set", setting))]


def on_cpu(model=LLAMA):
    return run_json("run", model, *GENERATE)["ids"]


@pytest.fixture
def twin(isolated):
    """A second plugin, whose devices are the mock's unless a test says otherwise."""
    build_altered("")
    return f"host.plugin_path={MOCK}:bad.so:{CPU}"


def used(*options):
    return [device["name"] for device in run_json("plan", LLAMA, *options)["devices"]]


def test_a_card_is_used_by_its_best_route(twin):
    both = [twin, "plugin.mock.devices=2", "plugin.altered.devices=2"]
    assert used(*sets(*both)) == ["mock:0", "mock:1", "cpu:0"]
    faster = sets(*both, "plugin.altered.compute_rate=9", "plugin.altered.ids=uuid")
    assert used(*faster) == ["altered:0", "altered:1", "cpu:0"]
    assert used(*faster, "--device", "mock:0,altered:0") == ["mock:0"]
    assert used(*faster, "--device", "a1" * 16) == ["altered:1"]


def test_cards_are_not_merged_within_a_plugin_or_on_a_zero_id(twin):
    assert len(used(*sets("plugin.mock.devices=2", "plugin.mock.ids=same"))) == 3
    assert len(used(*sets(twin, "plugin.mock.ids=zero", "plugin.altered.ids=zero"))) == 3


@pytest.mark.parametrize(("call", "warning"), [(3, "turning to altered:0"), (40, "was lost")])
def test_the_next_route_takes_over_under_the_same_budget(twin, call, warning):
    failing = [f"plugin.mock.fail_call={call}", "plugin.mock.fail_status=5"]
    options = sets(twin, *failing, "device.mock:0.memory=300 KiB")
    result = run("run", LLAMA, *GENERATE, "--json", *options)
    assert warning in result.stderr and json.loads(result.stdout)["ids"] == on_cpu()
    assert json.loads(result.stdout)["devices"][-2:] == ["altered:0", "cpu:0"]


def test_a_discrete_card_goes_before_a_larger_integrated_one(twin):
    integrated = ["kind=integrated", "memory=64 GiB", "ids=zero", "compute_rate=99"]
    options = sets(twin, *(f"plugin.mock.{setting}" for setting in integrated))
    assert used(*options) == ["altered:0", "mock:0", "cpu:0"]


def test_memory_shared_with_the_host_is_counted_once(twin):
    def plan(shared):
        each = ["kind=integrated", "ids=zero", "memory=400 KiB", f"shares_memory={shared}"]
        settings = [f"plugin.{name}.{key}" for name in ("mock", "altered") for key in each]
        alone = f"host.plugin_path={MOCK}:bad.so"
        return run("plan", LLAMA, *SHORT, *sets(alone, *settings), status=shared)

    assert "altered:0" in plan(0).stdout and "doesn't fit" in plan(1).stderr


def test_no_more_devices_are_used_than_are_needed():
    plan = run_json(
        "plan", LLAMA, *SHORT, *sets("plugin.mock.devices=3", "device.mock.memory=400 KiB")
    )
    assert [bool(device["planned_bytes"]) for device in plan["devices"]] == [
        True,
        True,
        False,
        False,
    ]
    assert [part["device"] for part in plan["decode"]] == ["mock:0", "mock:1"]


def running(*options, model=LLAMA):
    """The devices that the plan gives any work."""
    plan = run_json("plan", model, *SHORT, *options)
    return {part["device"] for part in plan["decode"] + plan["prompt"]}


SOFTWARE = ["plugin.mock.kind=software", "plugin.mock.shares_memory=1"]


@pytest.mark.parametrize(
    "slowness", ["compute_rate=1000000000", "memory_rate=100000000", "link_latency=50000000"]
)
@pytest.mark.parametrize("devices", ["mock,cpu", "cpu,mock", "auto"])
def test_a_slower_device_gets_no_work(slowness, devices):
    kind = [] if devices == "auto" else SOFTWARE
    options = [*sets(*kind, f"plugin.mock.{slowness}"), "--device", devices]
    assert running(*options) == {"cpu:0"}


def test_a_slower_device_runs_what_the_user_gives_it():
    options = sets(*SOFTWARE, "plugin.mock.compute_rate=1000000000")
    assert running(*options, "--device", "mock") == {"mock:0"}

    both = [*options, "--device", "mock,cpu"]
    assert running(*both, "--set", "placement.blk.1.*=mock") == {"mock:0", "cpu:0"}
    assert "faster than the devices listed before it" in run("plan", LLAMA, *both).stdout
    assert run_json("run", LLAMA, *GENERATE, *both)["devices"] == ["cpu:0"]


def test_a_slower_device_takes_only_what_the_faster_cannot_hold():
    slow = ["plugin.mock.compute_rate=1000000", "plugin.cpu.threads=1"]
    options = sets(*slow, "device.cpu.memory=450 KiB")

    plan = run_json("plan", LLAMA, *SHORT, *options)
    card, cpu = (device["weight_bytes"] for device in plan["devices"])
    assert 0 < card < cpu
    assert run_json("run", LLAMA, *GENERATE, *options)["ids"] == on_cpu()


def test_what_a_card_cannot_hold_goes_to_the_next_fastest(twin):
    slow = ["plugin.altered.kind=software", "plugin.altered.compute_rate=1000000000"]
    options = sets(twin, *slow, "plugin.altered.ids=zero", "device.mock.memory=300 KiB")
    assert running(*options, "--device", "mock,altered,cpu") == {"mock:0", "cpu:0"}


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [(100, 105, "mock:0"), (100, 200, "altered:0"), (0, 10**6, "mock:0"), (1, 0, "mock:0")],
)
def test_the_list_decides_unless_stated_speeds_clearly_differ(twin, first, second, chosen):
    rates = [
        f"plugin.mock.compute_rate={first * 10**9}",
        f"plugin.altered.compute_rate={second * 10**9}",
    ]
    options = sets(twin, *rates, "plugin.altered.ids=zero")
    assert running(*options, "--device", "mock,altered") == {chosen}


@pytest.mark.parametrize("memory", ["1 GiB", "20 KiB"])
def test_a_tied_output_reaches_a_device_that_only_does_products(memory):
    tied = MODELS / "gemma3"
    ops = set(run_json("plan", tied, *SHORT)["decode"][0]["ops"]) - {"matmul"}
    options = sets(f"device.mock.deny_ops={','.join(ops)}", f"device.mock.memory={memory}")

    parts = run_json("plan", tied, *SHORT, *options)["decode"]
    users = [part["device"] for part in parts if "token_embd.weight" in part["tensors"]]
    assert users[0] == "cpu:0"
    assert users[-1] == ("mock:0" if memory == "1 GiB" else "cpu:0")
    assert run_json("run", tied, *GENERATE, *options)["ids"] == on_cpu(tied)


def test_dense_weights_go_to_the_card_before_experts():
    """The card has room for them and for streaming a prompt's experts, but for no more."""
    options = sets("device.mock.memory=230 KiB", *STREAMING)
    plan = run_json("plan", EXPERTS, *SHORT, *options)
    assert 200_000 < plan["devices"][0]["planned_bytes"] <= 230 * 1024
    assert not any(part["streamed_bytes"] for part in plan["decode"])
    assert plan["devices"][1]["cache_bytes"] == 0
    assert [part["device"] for part in plan["decode"]].count("mock:0") == 2, "one for each layer"
    assert all("rarely read" in p["reason"] for p in plan["decode"] if p["device"] == "cpu:0")
    assert run_json("run", EXPERTS, *GENERATE, *options)["ids"] == on_cpu(EXPERTS)


def test_what_does_not_fit_says_what_would():
    options = [*sets("device.mock.memory=700 KiB"), "--device", "mock", "-b", 8]
    message = error_of("run", LLAMA, "--ids", 1, "-c", 4096, *options)
    assert "need 1.5 MiB" in message and "mock:0 has 700.0 KiB" in message
    length = int(re.search(r"a context of (\d+) would fit", message)[1])
    run("run", LLAMA, "--ids", 1, "-n", 1, "-c", length, *options)
    assert f"of {length} would fit" in error_of("plan", LLAMA, "-c", length + 16, *options)
    assert "no context would fit" in error_of(
        "plan", LLAMA, *options, "--set", "device.mock.memory=99 KiB"
    )


def test_placement_keeps_tensors_on_a_device():
    Path("p.ini").write_text("[placement]\nblk.* = cpu\nBLK.1.* = mock:0\n")
    plan = run_json("plan", LLAMA, *SHORT, *WITH_MOCK, "--config", "p.ini")
    assert [part["device"] for part in plan["decode"]] == ["mock:0", "cpu:0", "mock:0"]
    assert "[placement]" in plan["decode"][1]["reason"]
    assert run_json("run", LLAMA, *GENERATE, *WITH_MOCK, "--config", "p.ini")["ids"] == on_cpu()
    assert "blk.* = cpu" in run("config", *WITH_MOCK, "--config", "p.ini").stdout
    assert "'blk.9.*' in [placement] matches no" in error_of(
        "plan", LLAMA, *sets("placement.blk.9.*=cpu")
    )
    assert "'cuda', which isn't" in error_of("plan", LLAMA, *sets("placement.blk.*=cuda"))
    assert "doesn't fit" in error_of(
        "plan", LLAMA, *sets("placement.*=mock", "device.mock.memory=99 KiB")
    )


def test_a_larger_batch_is_chosen_when_weights_stream():
    slow_link = [*STREAMING, "plugin.mock.link_rate=300000000"]
    options = [LLAMA, "-c", 4096, *sets(*slow_link)]
    assert run_json("plan", *options)["batch"] == 512
    plan = run_json("plan", *options, "--set", "placement.*.ffn_[gud]*=cpu")
    assert plan["batch"] > 512 and any(part["streamed_bytes"] for part in plan["prompt"])
    assert not any(part["streamed_bytes"] for part in plan["decode"])


def test_plan_explains_and_draws():
    options = [LLAMA, *SHORT, *sets("device.mock.memory=300 KiB", "device.mock.deny_ops=swiglu")]
    text = run("plan", *options).stdout
    for words in ("300.0 KiB", "tokens a second", "copied", "declined swiglu"):
        assert words in text
    assert "have no room" in run("plan", *options[:-2]).stdout
    assert len(text.splitlines()) < 25
    drawing = run("plan", *options, "--dot").stdout
    assert drawing.startswith("digraph") and "decode0 -> decode1" in drawing
    assert drawing.count("{") == drawing.count("}")


def test_plan_names_ops_and_tensors():
    options = [LLAMA, *SHORT, *sets("placement.blk.1.ffn_down.*=cpu")]
    part = run_json("plan", *options)["decode"][1]
    assert (part["ops"][0], part["tensors"]) == ("matmul", ["blk.1.ffn_down.weight"])

    for form in ([], ["--dot"]):
        text = run("plan", *options, *form).stdout
        assert "get_rows, rms_norm, matmul" in text and "; token_embd.weight to blk.1." in text
    assert re.search(r"\d+ matmul blk.0.attn_q.weight\n", run("plan", *options, "-v").stdout)


RENAMING = r"""
#include <backplane/plugin.h>
static bp_status (*describe)(bp_instance *, uint32_t, bp_device_info *, bp_error *);
static bp_status misname(bp_instance *instance, uint32_t i, bp_device_info *info, bp_error *error) {
    bp_status status = describe(instance, i, info, error);
    snprintf(info->name, sizeof info->name, "x\033[2J\302\233\r\177\":0");
    return status;
}
"""


@pytest.mark.parametrize("form", [[], ["-v"], ["--dot"], ["--json"]])
def test_plan_spells_out_a_plugins_control_characters(form):
    Path("renaming.h").write_text(RENAMING)
    build_altered(
        "describe = table->device_info; table->device_info = misname", "-includerenaming.h"
    )
    text = run("plan", LLAMA, *SHORT, *sets("host.plugin_path=bad.so"), *form).stdout
    assert "[2J" in text and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)


def test_a_trace_never_replaces_the_model():
    shutil.copy(LLAMA, "model.gguf")
    Path("link").symlink_to("model.gguf")
    assert "overwrite" in error_of("run", "model.gguf", *GENERATE, "--trace", "link")
    assert Path("model.gguf").read_bytes() == LLAMA.read_bytes()


def test_a_trace_has_every_queue():
    options = sets(*STREAMING, "placement.*.ffn_[gud]*=cpu", "plugin.mock.delay_us=300")
    ids = ",".join(map(str, range(100)))
    run("run", LLAMA, "--ids", ids, "-n", 2, "--trace", "t.json", *options)
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    queues = {}
    for event in (e for e in events if e["ph"] == "X"):
        queues.setdefault((names[event["pid"]], event["tid"]), []).append(event)
    assert set(queues) == {("mock:0", 0), ("mock:0", 1), ("cpu:0", 0)}
    for spans in queues.values():
        for one, other in zip(spans, spans[1:], strict=False):
            assert one["ts"] + one["dur"] <= other["ts"] + 0.01
    assert "nowhere/t" in error_of("run", LLAMA, "--ids", 1, "--trace", "nowhere/t")


@pytest.mark.parametrize("model", ["llama-q4_k.gguf", "gemma3", "mamba", "qwen3moe"])
def test_verify_passes_sound_devices(model):
    options = ["run", MODELS / model, "--ids", "5,6,7", "-n", 4, "--temp", 0, *SHORT]
    result = run(*options, "--verify", "--json", *sets("device.mock.memory=150 KiB"))
    assert "match the reference" in result.stderr
    assert (
        json.loads(result.stdout)["ids"]
        == run_json(*options, *sets("device.mock.memory=150 KiB"))["ids"]
    )


def test_verify_finds_the_first_wrong_node_and_its_advice_works():
    faulty = ["run", LLAMA, *GENERATE, "--verify", *sets("plugin.mock.spoil=20")]
    message = error_of(*faulty)
    assert "mock:0 computes node 15 (swiglu) wrongly" in message
    Path("fix.ini").write_text("\n".join(message.splitlines()[-2:]))
    assert run_json(*faulty, "--config", "fix.ini")["ids"] == on_cpu()
