"""`doctor` names the package for a GPU that no plugin serves."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import BUILD, CPU, PROGRAM, WITH_MOCK, build_library, environment, run, run_json

NVIDIA = "pci:v000010DEd00002330sv000010DEsd000016C1bc03sc02i00"
AMD = "pci:v00001002d0000744Csv00001DA2sd0000471Ebc03sc00i00"
ONLY_CPU = ["--set", f"host.plugin_path={CPU}"]


@pytest.fixture(scope="module")
def fake_sysfs(tmp_path_factory):
    path = tmp_path_factory.mktemp("sysfs") / "fake.so"
    build_library(path, "tests/cli/fake_sysfs.c")
    return path


@pytest.fixture
def plug_in(fake_sysfs, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(fake_sysfs))
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:verify_asan_link_order=0")

    def add(address, modalias):
        bus = "pci" if modalias.startswith("pci") else "platform"
        os.makedirs(f"sys/bus/{bus}/devices/{address}")
        Path(f"sys/bus/{bus}/devices/{address}/modalias").write_text(modalias + "\n")

    return add


def unserved(*options):
    return run_json("doctor", *options)["unserved_gpus"]


def test_each_gpu_gets_its_packages_and_other_devices_none(plug_in):
    plug_in("0000:01:00.0", NVIDIA)
    plug_in("0000:01:00.1", "pci:v000010DEd000022BAsv000010DEsd000016C1bc04sc03i00")  # its audio
    plug_in("0000:02:00.0", "pci:v00001A03d00002000sv00001A03sd00002000bc03sc00i00")  # a BMC
    plug_in("0000:03:00.0", AMD)
    plug_in("fb000000.gpu", "of:NgpuT(null)Crockchip,rk3588-maliCarm,mali-valhall-csf")
    found = {gpu["address"]: [x["plugin"] for x in gpu["advice"]] for gpu in unserved(*ONLY_CPU)}
    assert found == {
        "0000:01:00.0": ["cuda", "vulkan"],
        "0000:03:00.0": ["vulkan", "hip"],
        "fb000000.gpu": ["vulkan", "opencl"],
    }
    text = run("doctor", *ONLY_CPU).stdout
    assert "NVIDIA GPU at 0000:01:00.0\n           install the package backplane-cuda\n" in text


def test_a_served_gpu_gets_no_advice(plug_in):
    plug_in("0000:0a:00.0", NVIDIA)  # the mock's address
    assert "no plugin serves" not in run("doctor", *WITH_MOCK).stdout
    plug_in("0000:0b:00.0", NVIDIA)
    assert [gpu["address"] for gpu in unserved(*WITH_MOCK)] == ["0000:0b:00.0"]
    assert len(unserved(*WITH_MOCK, "--set", "plugin.mock.machine=elsewhere")) == 2


def test_an_installed_plugin_is_explained_instead(plug_in):
    plug_in("0000:01:00.0", NVIDIA)
    Path("cuda.so").touch()
    ((cuda, vulkan),) = (x["advice"] for x in unserved("--set", f"host.plugin_path=.:{CPU}"))
    assert cuda["installed"] and "disabled by host.disable" in cuda["text"]
    assert not vulkan["installed"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Card]\nmatch = pci:v000010DE*\ncuda = emerge it\n", "Card at 0000:01:00.0"),
        ("\ufeff[Card]\r\n match = pci:*\r\n cuda = " + "x" * 300, "x" * 300),
        ("[Card]\nnonsense\n", "packages.ini:2: expected"),
        (None, "packages.ini can't be read"),
    ],
)
def test_a_distribution_edits_the_text(plug_in, text, words):
    plug_in("0000:01:00.0", NVIDIA)
    os.makedirs("lib/backplane")
    for library in (BUILD / "lib/.libs").glob("*.so.1"):
        shutil.copy(library, "lib")
    if text:
        Path("lib/backplane/packages.ini").write_text(text)
    moved = {**environment(), "LD_LIBRARY_PATH": os.path.abspath("lib")}
    command = [PROGRAM, "doctor", *ONLY_CPU]
    assert words in subprocess.check_output(command, env=moved, text=True, stderr=subprocess.STDOUT)
