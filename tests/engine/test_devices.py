"""Mixed batches through other plugins than the CPU's. test_batches.c does the work."""

import pytest
from helpers import BUILD, CPU, built_plugin, run, use_lavapipe, use_pocl, with_plugin

pytestmark = pytest.mark.slow(seconds=15)


def devices_of_a_mixed_batch(model, plugin, *settings):
    with_plugin(plugin)
    path = f"host.plugin_path={built_plugin(plugin)}:{CPU}"
    report = run(model, path, *settings, program=BUILD / "tests/.libs/batches").stdout
    return {line.split()[-1] for line in report.splitlines() if line.startswith("# computed on")}


@pytest.fixture
def lavapipe(monkeypatch):
    use_lavapipe(monkeypatch)
    monkeypatch.setenv("ASAN_OPTIONS", "exitcode=99:detect_leaks=0")


@pytest.mark.parametrize("model", ["llama", "gemma3", "mamba"])
@pytest.mark.repetitive
def test_through_vulkan(lavapipe, model):
    assert devices_of_a_mixed_batch(model, "vulkan", "host.devices=vulkan") == {"vulkan:0"}


def test_across_vulkan_and_the_cpu(lavapipe):
    split = ["host.devices=vulkan,cpu", "placement.blk.1.*=vulkan"]
    assert devices_of_a_mixed_batch("llama", "vulkan", *split) == {"vulkan:0", "cpu:0"}


def test_through_opencl(monkeypatch, tmp_path):
    use_pocl(monkeypatch, tmp_path)
    assert devices_of_a_mixed_batch("llama", "opencl", "host.devices=opencl") == {"opencl:0"}
