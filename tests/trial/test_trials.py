"""On described machines, the host must choose what an expert would, whatever the plugins claim."""

import json
import re
import shutil
from pathlib import Path

import pytest
from helpers import CPU, MOCK, MODELS, SOURCE, build_library, error_of, run, run_json

MATMUL = int(
    re.search(r"BP_OP_MATMUL = (\d+)", (SOURCE / "host/include/backplane/ops.h").read_text())[1]
)
RECORDS = Path("cache/backplane/trials")


def device(claims, has, **settings):
    """Each speed is GB read and billions of multiply-adds, in a second."""
    stated = {"memory_rate": claims[0] * 10**9, "compute_rate": claims[1] * 10**9}
    return {"memory": "8 GiB", **stated, "true_gb": has[0], "true_g": has[1], **settings}


def graphics(claims, has):
    return device(claims, has, kind="integrated", shares_memory=1, bus=2)


# The claims are about what the plugins would state. The true speeds are only plausible.
PROCESSOR = device((60, 380), (45, 400), kind="cpu", shares_memory=1, bus=0)
GEFORCE = {
    "cuda": device((1008, 27000), (880, 70000)),
    "opencl": device((1024, 8000), (700, 20000)),
    "vulkan": device((1280, 51000), (800, 50000)),
}
RADEON = {
    "hip": device((120, 2500), (700, 12000)),
    "opencl": device((384, 3000), (500, 6000)),
}
WEAK_GRAPHICS = {"vulkan": graphics((32, 1280), (18, 150))}
STRONG_GRAPHICS = {"vulkan": graphics((32, 128), (110, 4000))}
FAIR_GRAPHICS = {"opencl": graphics((32, 128), (40, 1200))}

MACHINES = {
    "geforce": (GEFORCE, ["cuda:0", "cpu:0"]),
    "radeon": (RADEON, ["hip:0", "cpu:0"]),
    "radeon with matrices": (
        {**RADEON, "vulkan": device((960, 3800), (780, 24000))},
        ["vulkan:0", "cpu:0"],
    ),
    "weak graphics": (WEAK_GRAPHICS, ["cpu:0"]),
    "fair graphics": (FAIR_GRAPHICS, ["opencl:0", "cpu:0"]),
    "strong graphics": (STRONG_GRAPHICS, ["vulkan:0", "cpu:0"]),
    "a card beside fair graphics": (
        {"cuda": GEFORCE["cuda"], **FAIR_GRAPHICS},
        ["cuda:0", "cpu:0"],
    ),
    "a card beside strong graphics": (
        {"cuda": GEFORCE["cuda"], **STRONG_GRAPHICS},
        ["cuda:0", "vulkan:0", "cpu:0"],
    ),
    "two cards": (
        {"cuda": device((360, 9000), (300, 10000), bus=1), "hip": RADEON["hip"]},
        ["hip:0", "cuda:0", "cpu:0"],
    ),
    "twin cards": (
        {name: {**GEFORCE[name], "devices": 2} for name in ("cuda", "vulkan")},
        ["cuda:0", "cuda:1", "cpu:0"],
    ),
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("described")
    wrapped = f'-DMOCK_PATH="{MOCK}"'
    build_library(folder / "described.so", "tests/support/plugins/described.c", flags=[wrapped])
    build_library(folder / "clock.so", "tests/trial/still_clock.c")
    return folder


@pytest.fixture(autouse=True)
def describe(libraries, monkeypatch):
    """Makes the program's machine one with those plugins and PROCESSOR."""
    monkeypatch.setenv("LD_PRELOAD", str(libraries / "clock.so"))
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:verify_asan_link_order=0")

    def write(plugins):
        Path("plugins").mkdir()
        lines = ["[host]", "plugin_path = plugins"]
        for name, settings in {**plugins, "cpu": PROCESSOR}.items():
            shutil.copy(libraries / "described.so", f"plugins/{name}.so")
            lines += [f"[plugin.{name}]", *(f"{key} = {value}" for key, value in settings.items())]
        Path("tests.ini").write_text("\n".join(lines))

    return write


class Start:
    """One start of the program."""

    def __init__(self, *options):
        result = run("devices", "--json", "-v", *options)
        self.log = result.stderr
        self.devices = {entry["name"]: entry for entry in json.loads(result.stdout)["devices"]}
        self.used = {name for name, entry in self.devices.items() if entry["used_by_default"]}
        self.measured = re.findall(r"measuring (\S+),", self.log)
        self.checked = re.findall(r"checking (\S+),", self.log)
        self.rested = {f"{name}:{i}" for name, i in re.findall(r"(\w+): rested (\d)", self.log)}
        self.opened_nothing = "opened" not in self.log


def spoiled(card, **settings):
    return {**card, "spoil": MATMUL, "wrong_sets": 1, **settings}


@pytest.mark.parametrize("machine", MACHINES)
def test_the_choice_is_an_experts(describe, machine):
    plugins, wanted = MACHINES[machine]
    describe(plugins)
    first = Start()
    assert first.used == set(wanted)
    assert sorted(first.checked) == sorted(wanted[:-1])
    assert first.rested == first.devices.keys() - first.used
    assert "warning" not in first.log

    second = Start()
    assert second.opened_nothing and second.devices == first.devices


@pytest.mark.slow
def test_every_case_runs_and_the_planner_goes_by_true_rates(describe):
    slower, faster = MACHINES["two cards"][0].values()
    describe({"cuda": slower, "hip": {**faster, "most_rows": 9999}})
    assert run_json("run", MODELS / "gpt2", "--ids", 5, "-n", 1)["devices"] == ["hip:0"]

    card = Start().devices["hip:0"]
    assert card["measured"] and card["trial"].endswith("passed 16 cases")
    assert card["bytes_per_second"] == pytest.approx(700e9, rel=1e-3)
    assert card["multiply_adds_per_second"] == pytest.approx(12e12, rel=1e-3)


def test_only_what_can_change_the_choice_is_measured(describe):
    describe(MACHINES["twin cards"][0])
    assert Start("--device", "cpu").opened_nothing
    assert Start("--set", "host.trials=no").opened_nothing
    assert "opened" not in run("config", "-v").stderr
    assert not RECORDS.exists()
    assert Start().measured == ["cuda:0", "vulkan:0"]


def test_a_machine_with_only_a_cpu_has_no_trial():
    result = run("devices", "--json", "--set", f"host.plugin_path={CPU}")
    assert not json.loads(result.stdout)["devices"][0]["measured"]
    assert not Path("cache").exists()


def test_a_card_that_is_named_by_its_address_takes_its_fastest_route(describe):
    describe(GEFORCE)
    assert Start("--device", "0a:00.0").used == {"cuda:0"}


def test_slow_graphics_serve_when_asked_for(describe):
    describe(WEAK_GRAPHICS)
    assert "slower than the CPU" in Start().devices["vulkan:0"]["reason"]
    assert Start("--device", "vulkan").used == {"vulkan:0"}
    assert Start("--set", "placement.*=vulkan").used == {"vulkan:0", "cpu:0"}


def test_a_new_driver_plugin_or_setting_brings_a_new_trial(describe, monkeypatch):
    describe({"cuda": GEFORCE["cuda"]})
    Start()
    assert Start("--set", "host.trials=again").checked == ["cuda:0"]
    assert Start("--set", "plugin.cuda.pack=no").checked == ["cuda:0"]

    monkeypatch.setenv("DESCRIBED_DRIVER", "driver 2")
    assert Start().checked == ["cuda:0"]
    with Path("plugins/cuda.so").open("ab") as plugin:
        plugin.write(b"\0")
    assert Start().checked == ["cuda:0"]
    assert Start().opened_nothing


@pytest.mark.parametrize("damage", ["cut", "changed", "folder", "no cache"])
def test_a_damaged_or_unwritable_cache_changes_nothing(describe, damage):
    describe({"cuda": GEFORCE["cuda"]})
    whole = Start()

    (record,) = RECORDS.glob("*.bin")
    data = record.read_bytes()
    if damage == "cut":
        record.write_bytes(data[:-9])
    elif damage == "changed":
        record.write_bytes(data[:-170] + b"\x07" * 170)
    elif damage == "folder":
        record.unlink()
        record.mkdir()
    else:
        shutil.rmtree("cache")
        Path("cache").write_text("")

    again = Start()
    assert again.checked == ["cuda:0"] and again.devices == whole.devices
    assert "warning" not in again.log


def test_wrong_kernels_give_way_to_simpler_ones(describe):
    describe({"vulkan": spoiled(GEFORCE["vulkan"], kernel_sets=3)})
    for start in (Start(), Start()):
        card = start.devices["vulkan:0"]
        assert card["used_by_default"] and card["description"] == "less 1 kernel sets"
        assert card["multiply_adds_per_second"] == pytest.approx(12.5e12, rel=1e-3)
        assert re.search(r"warning: vulkan:0 failed its trial \(\w+/\d+: .*simpler", start.log)
    assert start.opened_nothing


@pytest.mark.parametrize("kernel_sets", [1, 2], ids=["refused", "slowed"])
def test_a_wrong_route_leaves_the_card_to_the_next(describe, kernel_sets):
    describe({**GEFORCE, "cuda": spoiled(GEFORCE["cuda"], kernel_sets=kernel_sets)})
    first, second = Start(), Start()
    assert first.used == second.used == {"vulkan:0", "cpu:0"}
    assert first.checked == ["cuda:0", "cuda:0", "vulkan:0"]
    assert "warning: cuda:0 failed its trial" in first.log and "warning" not in second.log
    assert "should be" in second.devices["cuda:0"]["trial"]


def test_a_wrong_card_is_refused_with_a_reason_and_a_way_back(describe):
    describe({"cuda": spoiled(GEFORCE["cuda"])})
    for start in (Start(), Start()):
        assert start.used == {"cpu:0"} and "so it isn't used" in start.log

    for demand in ("host.devices=cuda", "host.strict=yes", "host.require=cuda"):
        message = error_of("run", MODELS / "gpt2", "--set", demand).splitlines()[-1]
        assert "failed its trial" in message and "host.trials=again" in message

    case = re.search(r"trial \((\w+/\d+):", message)[1]
    assert "should be" in run("check", "--device", "cuda", "--case", case, status=1).stdout
    assert "cuda:0" in Start("--set", "device.cuda.deny_ops=matmul").used


@pytest.mark.parametrize("trouble", ["BUSY", "FULL"])
def test_a_card_that_is_busy_or_full_is_kept_and_tried_later(describe, monkeypatch, trouble):
    describe({"cuda": GEFORCE["cuda"]})
    monkeypatch.setenv(f"DESCRIBED_{trouble}", "cuda")
    for _ in range(4):
        card = Start().devices["cuda:0"]
        assert card["used_by_default"] and card["trial"].startswith("put off")

    monkeypatch.delenv(f"DESCRIBED_{trouble}")
    assert Start().checked == ["cuda:0"]


def test_one_failure_is_no_verdict(describe, monkeypatch):
    describe({"cuda": GEFORCE["cuda"]})
    monkeypatch.setenv("DESCRIBED_STUMBLE", "cuda")
    start = Start()
    assert start.measured == ["cuda:0", "cuda:0"]
    assert "cuda:0" in start.used and "warning" not in start.log


def test_a_kernel_that_the_plugin_replaces_is_no_fault(describe, monkeypatch):
    describe({"cuda": GEFORCE["cuda"]})
    monkeypatch.setenv("DESCRIBED_REFUSAL", "cuda")
    card = Start().devices["cuda:0"]
    assert card["used_by_default"] and card["measured"] and "passed" in card["trial"]


def test_a_driver_that_keeps_crashing_is_left_alone(describe, monkeypatch):
    describe(GEFORCE)
    monkeypatch.setenv("DESCRIBED_CRASH", "opencl")
    for _ in range(3):
        run("devices", status=-9)

    start = Start()
    assert start.used == {"cuda:0", "cpu:0"}
    assert "crashed or was stopped" in start.devices["opencl:0"]["reason"]


def test_a_report_has_drivers_trials_and_changed_settings(describe):
    describe({"cuda": GEFORCE["cuda"]})
    text = run("doctor", "--report", "--set", "host.plan_cache=5").stdout
    for words in ["driver 1", "at 0000:0a:00.0", "reads 880 GB/s", "host.plan_cache = 5 (--set)"]:
        assert words in text
    assert "host.strict" not in text and "driver 1" not in run("doctor").stdout

    report = run_json("doctor", "--report")
    assert report["system"]["kernel"] in text and report["system"]["kernel"]
    assert "default" not in {entry["origin"] for entry in report["settings"]}
