"""The CUDA plugin's loading and error paths, over a stub driver."""

import subprocess

import pytest
from helpers import BUILD, CPU, MODELS, SOURCE, error_of, run, run_json

PLUGIN = BUILD / "plugins/.libs/cuda.so"
OPTIONS = ["--config", "/dev/null", "--set", f"host.plugin_path={PLUGIN}:{CPU}"]
GENERATE = ["run", MODELS / "llama-q6_k.gguf", "-p", "a", "-n", 4, "--ignore-eos", *OPTIONS]

pytestmark = pytest.mark.skipif(not PLUGIN.exists(), reason="the CUDA plugin wasn't built")


@pytest.fixture(scope="module")
def stub_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    sources = [SOURCE / "tests/plugins/cuda_stub.c", SOURCE / "support/util.c"]
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{SOURCE}", f"-I{SOURCE}/host/include"]
    subprocess.run(["cc", *flags, *sources, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture(autouse=True)
def fail(stub_folder, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_folder))

    def choose(call, code):
        monkeypatch.setenv("STUB_FAILS", call)
        monkeypatch.setenv("STUB_CODE", str(code))

    return choose


def assert_goes_on_without(reason):
    assert reason in run("doctor", *OPTIONS).stdout
    assert run_json(*GENERATE)["devices"] == ["cpu:0"]


def test_cards_are_listed_and_take_a_whole_model():
    first, second, _ = run_json("devices", *OPTIONS)["devices"]
    assert (first["pci_address"], second["uuid"]) == ("0000:01:00.0", "02" * 16)
    assert run_json(*GENERATE)["devices"] == ["cuda:0"]
    assert run_json(*GENERATE, "--device", "02:00.0")["devices"] == ["cuda:1"]


def test_a_driver_that_cannot_be_loaded(monkeypatch, tmp_path):
    (tmp_path / "libcuda.so.1").write_bytes(b"")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert_goes_on_without("no devices, because the driver isn't installed")


def test_an_old_driver(monkeypatch):
    monkeypatch.setenv("STUB_VERSION", "11040")
    assert_goes_on_without("it runs CUDA 11.4, but the kernels were built with CUDA")


def test_no_card(fail):
    fail("init", 100)
    assert_goes_on_without("starting the driver: stubbed failure (CUDA error 100)")


def test_no_code_for_the_card(fail):
    fail("load_module", 209)
    assert_goes_on_without("but the card needs 66")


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
def test_a_failing_call_is_an_error(fail, call, code):
    fail(call, code)
    assert f"{call}: stubbed failure (CUDA error {code})" in error_of(*GENERATE, "--json")


def test_graphs_can_be_turned_off(fail):
    fail("begin_capture", 1)
    assert len(run_json(*GENERATE, "--set", "plugin.cuda.graphs=no")["ids"]) == 4
